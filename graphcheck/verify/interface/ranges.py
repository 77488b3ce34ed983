"""The range that a model declares for an input by quantizing it."""

from collections.abc import Callable, Sequence

import numpy as np

from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.layout import Layout
from graphcheck.engines.model import Held, Values
from graphcheck.errors import GraphcheckError
from graphcheck.ir import FLOATS, Quantization
from graphcheck.verify.interface.codes import input_quantization
from graphcheck.verify.interface.flow import Flow, Use
from graphcheck.verify.interface.meaning import Reading
from graphcheck.verify.policy import POLICY
from graphcheck.verify.samples.domains import Calibrated


def declared_domain(flow: Flow, name: str, feeds: Callable[[], Values], *, own: bool) -> Calibrated | None:
    """`own` says that the model is BEFORE. `feeds` are only asked for if a range takes a run to read."""
    if quantization := input_quantization(flow.model, name):
        return Calibrated(*_ends(quantization))
    if flow.model.static(name).dtype not in FLOATS:
        return None
    conversions = _conversions(flow, name)
    spans = [
        sorted(map(use.input_for, ends))
        for use in conversions
        if (ends := _fixed_range(flow.layout, use.operation.outputs[0], feeds))
    ]
    if not spans:
        return None
    # The narrowest, as a later conversion can only clip further.
    low, high = max(span[0] for span in spans), min(span[1] for span in spans)
    # A tiny range on one of several paths says more of that path than of the input.
    doubtful = high - low < 2 * POLICY.least_range and _is_read_unrounded(flow, name, conversions)
    return Calibrated(low, high, clamps=own) if low < high and not doubtful else None


def _conversions(flow: Flow, name: str) -> list[Use]:
    return [use for use in flow.uses(name) if use.operation.role is Role.CONVERT and not use.port]


def sharing(flow: Flow, name: str, feeds: Callable[[], Values], *, unrolled: bool) -> tuple[list[str], float]:
    """The tensors that hold later turns of a loop in an input's range, and the input that is zero on that range.

    If a loop may have been `unrolled`, those are the others with the very same range.
    """
    layout, handed_on = flow.layout, {use.operation.name for use in flow.uses(name) if flow.step(use)}
    for use in _conversions(flow, name):
        if ends := _fixed_range(layout, own := use.operation.outputs[0], feeds):
            others = (each.outputs[0] for each in flow.operations if each.outputs and each.name not in handed_on)
            copies = (each for each in others if unrolled and _fixed_range(layout, each, feeds) == ends)
            return [own] if layout.has_turns(own) else list(copies), use.input_for(0)
    return [], 0.0


def _is_read_unrounded(flow: Flow, name: str, conversions: Sequence[Use]) -> bool:
    rounding = (use.operation.outputs[0] for use in conversions if flow.layout.encoding(use.operation.outputs[0]))
    behind = {use.operation.name for tensor in rounding for use in flow.uses(tensor)}
    computing = (use for use in flow.uses(name) if not flow.step(use) and Fact.READS_SHAPE not in use.facts)
    return any(use.operation.name not in behind for use in computing)


def suits(declared: Calibrated, reading: Reading, feeds: Callable[[], Values] | None) -> bool:
    """Whether a range that only AFTER declares agrees with what BEFORE shows of its own.

    It has to cover a fair part of each range that BEFORE gives the input. With BEFORE's `feeds`, it also must not be
    one that BEFORE gives a later tensor, since then it was moved and never measured.
    """
    spans = ((min(declared.high, high) - max(declared.low, low), high - low) for low, high in reading.own_ranges())
    if any(shared < POLICY.least_range * whole for shared, whole in spans):
        return False
    layout, step = reading.flow.layout, (declared.high - declared.low) / 200
    later = (_fixed_range(layout, each.outputs[0], feeds) for each in layout.operations if feeds and each.outputs)
    return not any(np.allclose(ends, (declared.low, declared.high), rtol=0, atol=step) for ends in later if ends)


def _fixed_range(model: Layout, tensor: str, feeds: Callable[[], Values]) -> tuple[float, float] | None:
    encoding = model.encoding(tensor)
    if encoding is None or encoding.dynamic or encoding.held is Held.UNTIL_READ:
        return None
    values = {name: value for name in encoding.needs if (value := model.static(name).value) is not None}
    try:
        if missing := [name for name in encoding.needs if name not in values]:
            values |= model.run(feeds(), missing)
        return _ends(encoding.read({tensor: np.zeros(()), **values}))
    except (GraphcheckError, KeyError, IndexError, ValueError):
        return None  # The model fails, which its own runs report; or a branch is not taken; or each block has a range.


def _ends(quantization: Quantization) -> tuple[float, float]:
    low, high = quantization.limits(abs(quantization.axis or 0) + 1)
    return float(low.max()), float(high.min())
