"""Finds the outputs that are fed back on the next call, such as a decoder's cache or a streaming model's state."""

import re
from collections.abc import Sequence

from graphcheck.engines.facts import Role
from graphcheck.ir import FLOATS, split_name
from graphcheck.verify.interface.flow import Flow

_OLD = frozenset({"past", "prev", "previous", "old", "in", "input", "initial", "init", "cached"})
_NEW = frozenset({"present", "next", "new", "out", "output", "updated", "final", "n"})
_STATES = frozenset({"state", "states", "cache", "hidden", "cell", "memory", "key", "value", "k", "v", "kv", "h", "c"})


def fed_back(flow: Flow, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, str]:
    """For each such input, its output. There is always another input, and another output."""
    if min(len(inputs), len(outputs)) < 2:
        return {}
    entry = flow.model.entry_point
    keys = {tensor: key for key, tensor in (*entry.inputs.items(), *entry.outputs.items())} if entry else {}
    by_stem = {_stem(keys.get(name, name), _NEW): name for name in outputs}
    found = {}
    for name in (name for name in inputs if flow.static(name).dtype in FLOATS):
        stem = _stem(keys.get(name, name), _OLD)
        named = by_stem.get(stem) if not _STATES.isdisjoint(stem) else None
        output = named or _extended_to(flow, name, outputs)
        if output and output != name and _could_follow(flow, name, output):
            found[name] = output
    return found if len(set(found.values())) == len(found) < min(len(inputs), len(outputs)) else {}


def _stem(name: str, markers: frozenset[str]) -> tuple[str, ...]:
    """`past_key_values.0.key` and `present.0.key` have one, as have `state` and `stateN`, or `h` and `hn`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", split_name(name)[0]).lower().replace("key_values", "")
    words = re.findall(r"[a-z]+|\d+", re.sub(r"^([hc])[n0]$", r"\1", spaced))
    return tuple(word for word in words if word not in markers)


def _extended_to(flow: Flow, name: str, outputs: Sequence[str]) -> str | None:
    """The one output that is the input with something computed joined on, along a free axis."""
    if None not in (flow.static(name).shape or ())[1:]:
        return None
    joins = (
        each
        for each, port in flow.readers.get(name, ())
        if each.role is Role.MOVE
        and port == 0
        and 1 in each.facts.hands_on
        and flow.static(each.inputs[-1]).value is None
    )
    found = [tensor for each in joins for tensor in each.outputs if tensor in outputs]
    return found[0] if len(found) == 1 else None


def _could_follow(flow: Flow, name: str, output: str) -> bool:
    ours, theirs = flow.static(name), flow.static(output)
    if ours.shape is None or theirs.shape is None:
        return theirs.dtype in (None, ours.dtype)
    are_alike = all(None in sizes or sizes[0] == sizes[1] for sizes in zip(ours.shape, theirs.shape, strict=False))
    return theirs.dtype in (None, ours.dtype) and len(ours.shape) == len(theirs.shape) and are_alike
