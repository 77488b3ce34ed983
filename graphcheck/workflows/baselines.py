"""Baselines: a small record of what a case's model gives, and of the case's figures, to hold later runs to.

The outputs are those of the model itself. The case shows the rewritten one to be equivalent to it, and a model's
own rounding noise says how far its outputs may move on another CPU.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from graphcheck import files
from graphcheck.engines.model import Model, Values
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array
from graphcheck.records import record
from graphcheck.report.entries import Entry
from graphcheck.report.tables import LOSSY
from graphcheck.verify.interface.choosing import choose_ends
from graphcheck.verify.noise.floats import rounding_tolerance
from graphcheck.verify.options import Options
from graphcheck.workflows.checksums import Checksum
from graphcheck.workflows.excerpts import FEW, MANY, Excerpt, digest_of
from graphcheck.workflows.running import main_feeds

VERSION = 2
"""Version 1 has no checksums, and longer excerpts."""

_SAMPLES = 2
_INPUT_SLACK = 1e-4
_OPENING = re.compile(r'\s*$|<<<<<<<|\{\s*"version": \d+\s*\}|\{.*"recipe":\s*"[0-9a-f]{8}"', re.DOTALL)
_WORSE: Mapping[str, Callable[[float, float], bool]] = {
    "nodes": lambda old, new: new > old,
    "bytes": lambda old, new: new > old * 1.01,
    # Another CPU rounds some codes the other way, which moves these two a little.
    "error": lambda old, new: new > old * 1.25,
    "top1": lambda old, new: new < old - 0.01,
}


class StaleBaseline(GraphcheckError):
    """It cannot be compared with this run."""


class Output(NamedTuple):
    excerpt: Excerpt
    checksum: Checksum | None

    def move_in(self, array: Array) -> str:
        return self.excerpt.move_in(array) or (self.checksum.move_in(array) if self.checksum else "")


@record
class Baseline:
    recipe: str
    """A digest of what the case asks for."""
    figures: Mapping[str, float]
    inputs: list[Excerpt]
    outputs: list[Output]
    layers: Mapping[str, str]
    """A digest of each layer's op, attributes and weights, which serves to name the one that changed."""


@record
class Measured:
    """What a run of the case gave. Tensors are by their name and the number of their sample."""

    recipe: str
    figures: Mapping[str, float]
    inputs: Mapping[tuple[str, int], Array]
    outputs: Mapping[tuple[str, int], Array]
    layers: Mapping[str, str]
    tolerances: Callable[[], Mapping[tuple[str, int], Array]]
    """Of the outputs. They take several more runs, and only recording needs them."""


def measure(model: Model, options: Options, entry: Entry, recipe: object, *, unfitted: bool = False) -> Measured:
    ends, feeds = choose_ends(model, options), main_feeds(model, options, _SAMPLES, unfitted=unfitted)
    return Measured(
        digest_of([recipe]),
        _figures(entry, has_data=bool(options.data)),
        _numbered(feeds),
        _numbered(model.run(each, ends.outputs) for each in feeds),
        dict(_layers(model, ends.inputs, ends.outputs)),
        lambda: _numbered(rounding_tolerance(model, each, ends.outputs) for each in feeds),
    )


def _numbered(samples: Iterable[Values]) -> dict[tuple[str, int], Array]:
    return {(name, sample): array for sample, values in enumerate(samples) for name, array in values.items()}


def baseline_of(run: Measured) -> Baseline:
    inputs, outputs, tolerances = [], [], run.tolerances()
    for key, array in run.inputs.items():
        slack = _INPUT_SLACK * np.abs(array) if array.dtype.kind in "fc" else None
        inputs.append(Excerpt.of(*key, array, slack, FEW))
    for key, array in run.outputs.items():
        excerpt = Excerpt.of(*key, array, tolerances.get(key), MANY if array.size <= MANY else FEW)
        outputs.append(Output(excerpt, Checksum.of(array, tolerances.get(key))))
    return Baseline(run.recipe, run.figures, inputs, outputs, run.layers)


def _figures(entry: Entry, *, has_data: bool) -> dict[str, float]:
    """Rounding errors differ from CPU to CPU, and top-1 agreement on noise is itself noise, so neither is kept."""
    figures: dict[str, float] = asdict(entry.after) if entry.after else {}
    results = [each.result for each in (entry, *entry.steps) if each.result]
    if entry.result and entry.result.accuracy and any(result.fidelity in LOSSY for result in results):
        accuracy = entry.result.accuracy
        figures["error"] = float(f"{max(each.error for each in accuracy):.3g}")
        if has_data and (agreements := [each.top1 for each in accuracy if each.top1 is not None]):
            figures["top1"] = round(min(agreements), 4)
    return {name: value for name, value in figures.items() if math.isfinite(value)}


def _layers(model: Model, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Operations on constants alone, such as the read of a weight, count as part of the layer that uses them."""
    varying, digests = set(inputs), dict[str, str]()
    for operation in model.operations(inputs, outputs):
        fixed = [digests.get(name) or model.static(name).value for name in operation.inputs if name not in varying]
        attrs = sorted((name, repr(value)) for name, value in operation.attrs.items() if not name.startswith("_"))
        digest = digest_of([operation.op, attrs, *fixed])
        if varying.isdisjoint(operation.inputs):
            digests |= dict.fromkeys(operation.outputs, digest)
        else:
            varying.update(operation.outputs)
            yield operation.name, digest


def as_recorded(old: Baseline, new: Measured, options: Options, again: Callable[..., Measured]) -> Measured:
    """Graphcheck 0.1 ran a large batch at once, took unused shapes for outputs, and knew less of inputs' needs."""
    if any(_key(each) in new.inputs and each.size > new.inputs[_key(each)].size for each in old.inputs):
        new = again(options := replace(options, data=replace(options.data, by_rows=False)))
    with suppress(GraphcheckError):
        outputs = list(dict.fromkeys(each.excerpt.tensor for each in old.outputs))
        is_first_version = not any(each.checksum for each in old.outputs)
        if is_first_version and not options.outputs and not {name for name, _ in new.outputs} >= set(outputs):
            new = again(options := replace(options, outputs=outputs))
        if _has_other_inputs(old, new):
            new = again(options, unfitted=True)
    return new


def has_an_error_on_noise(old: Baseline) -> bool:
    """Whether its error, unless there was data, is that on the main samples of graphcheck 0.1."""
    return "error" in old.figures and all(each.checksum is None for each in old.outputs)


def _has_other_inputs(old: Baseline, new: Measured) -> bool:
    inputs = {_key(each): each for each in old.inputs}
    return inputs.keys() != new.inputs.keys() or any(inputs[key].move_in(new.inputs[key]) for key in inputs)


def differences(old: Baseline, new: Measured) -> list[str]:
    """What moved or got worse."""
    if old.recipe != new.recipe:
        raise StaleBaseline("the case has changed since it was recorded")
    changed = next((name for name, digest in new.layers.items() if old.layers.get(name) != digest), None)
    blame = f"; the first layer that changed is {changed!r}" if changed else ""
    outputs = {_key(each.excerpt): each for each in old.outputs}
    if _has_other_inputs(old, new):
        raise StaleBaseline(f"it was recorded on other inputs{blame}")
    if outputs.keys() != new.outputs.keys():
        raise StaleBaseline(f"it was recorded for other outputs{blame}")
    moves = {key[0]: how for key, each in outputs.items() if (how := each.move_in(new.outputs[key]))}
    # Another CPU changes no layer, so a tensor too noisy for its sums is still guarded against a change to the model.
    for key, (_, checksum) in outputs.items() if changed else ():
        if checksum and checksum.may_hide_a_move_in(new.outputs[key]):
            moves.setdefault(key[0], "it changed, and it is too large and too noisy to tell whether only by rounding")
    found = [f"the output {tensor!r}: {how}" for tensor, how in moves.items()]
    if moves:
        found.insert(0, f"the outputs moved from the baseline{blame or ', though no layer seems to have changed'}")
    return found + [
        f"the figure {name!r} got worse: it was {old.figures[name]:,} and is {new.figures[name]:,}"
        for name, worse in _WORSE.items()
        if name in old.figures and name in new.figures and worse(old.figures[name], new.figures[name])
    ]


def _key(excerpt: Excerpt) -> tuple[str, int]:
    return excerpt.tensor, excerpt.sample


def write_baseline(baseline: Baseline, path: str) -> None:
    """Over an earlier one, even if a merge has damaged it, but over no other file."""
    if files.identity(path) and not _OPENING.match(files.read_text(path, errors="replace")):
        raise GraphcheckError(f"{path}: not written, since that file is not a baseline; move it, or rename the case")
    outputs = [{**asdict(excerpt), "checksum": checksum and asdict(checksum)} for excerpt, checksum in baseline.outputs]
    files.write_file(path, json.dumps({"version": VERSION, **asdict(baseline), "outputs": outputs}, indent=1) + "\n")


def read_baseline(path: str) -> Baseline:
    if not files.expand(path).exists():
        raise StaleBaseline("it does not exist yet")
    try:
        document = json.loads(files.read_text(path))
        if (version := document["version"]) not in (1, VERSION):
            raise StaleBaseline(f"it is of version {version!r}, and this graphcheck reads 1 and {VERSION}")
        inputs = [Excerpt(**each) for each in document["inputs"]]
        outputs = [_read_output(each, version) for each in document["outputs"]]
        figures = {name: value + 0 for name, value in document["figures"].items()}
        return Baseline(document["recipe"], figures, inputs, outputs, dict(document["layers"]))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise StaleBaseline("it is damaged") from None


def _read_output(fields: dict[str, Any], version: int) -> Output:
    checksum = None if version == 1 else Checksum(**fields.pop("checksum"))
    excerpt = Excerpt(**fields)
    if checksum and not checksum.covers(excerpt.size):
        raise ValueError("the checksum has lost sums")
    return Output(excerpt, checksum)
