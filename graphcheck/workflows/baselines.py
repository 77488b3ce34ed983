"""Baselines: a small record of what a case's model gives, and of the case's figures, to hold later runs to.

The outputs are those of the model itself. The case shows the rewritten one to be equivalent to it, and a model's
own rounding noise says how far its outputs may move on another CPU.
"""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from graphcheck import files
from graphcheck.engines.model import Model, Values
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, DType, shape_text
from graphcheck.report.entries import Entry
from graphcheck.report.tables import LOSSY
from graphcheck.verify.interface import choose_ends
from graphcheck.verify.measures import spread_out
from graphcheck.verify.noise import rounding_tolerance
from graphcheck.verify.options import Options
from graphcheck.workflows.running import main_feeds

VERSION = 1

_SAMPLES = 2
_KEPT_OF_AN_OUTPUT = 128
_KEPT_OF_AN_INPUT = 8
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


@dataclass(frozen=True)
class Excerpt:
    """Some evenly spread elements of a tensor. They are text, which holds infinities and keeps a list on one line."""

    tensor: str
    sample: int
    type: str
    values: str
    tolerances: str

    @staticmethod
    def of(tensor: str, sample: int, array: Array, tolerance: Array | None, count: int) -> "Excerpt":
        kind = f"{DType.of(array.dtype)}{shape_text(array.shape)}"
        positions = spread_out(array.size, count)
        kept = array.ravel()[positions]
        if kept.dtype.kind in "OSU":
            kept = np.array([int(_digest([item]), 16) for item in kept])
        allowed = np.zeros(len(kept)) if tolerance is None else np.ravel(tolerance)[positions]
        values = kept if kept.dtype.kind in "fciu" else kept.astype(np.float32)
        return Excerpt(tensor, sample, kind, " ".join(map(str, values)), " ".join(f"{each:.2g}" for each in allowed))

    def moved_from(self, old: "Excerpt") -> str:
        if self.type != old.type:
            return f"it was {old.type} and is {self.type}"
        was, now, allowed = (np.array(list(map(complex, t.split()))) for t in (old.values, self.values, old.tolerances))
        with np.errstate(all="ignore"):
            same = (was == now) | (np.isnan(was) & np.isnan(now))
            excess = np.where(same, 0, np.nan_to_num(np.abs(now - was) / allowed.real, nan=np.inf))
        if not (excess > 1).any():
            return ""
        at = int(excess.argmax())
        return (
            f"{(excess > 1).sum()} of {len(was)} recorded values moved; the worst was {old.values.split()[at]} "
            f"and is {self.values.split()[at]}, with a tolerance of {old.tolerances.split()[at]}"
        )


@dataclass(frozen=True)
class Baseline:
    recipe: str
    """A digest of what the case asks for."""
    figures: Mapping[str, float]
    inputs: list[Excerpt]
    outputs: list[Excerpt]
    layers: Mapping[str, str]
    """A digest of each layer's op, attributes and weights, which only serves to name the one that changed."""


def measure(model: Model, options: Options, entry: Entry, recipe: object) -> Baseline:
    ends = choose_ends(model, options)
    inputs: list[Excerpt] = []
    outputs: list[Excerpt] = []
    for sample, feeds in enumerate(main_feeds(model, options, _SAMPLES)):
        values, tolerances = model.run(feeds, ends.outputs), rounding_tolerance(model, feeds, ends.outputs)
        inputs += _input_excerpts(feeds, sample)
        outputs += [Excerpt.of(n, sample, values[n], tolerances.get(n), _KEPT_OF_AN_OUTPUT) for n in values]
    figures = _figures(entry, has_data=bool(options.data))
    return Baseline(_digest([recipe]), figures, inputs, outputs, dict(_layers(model, ends.inputs, ends.outputs)))


def _input_excerpts(feeds: Values, sample: int) -> Iterator[Excerpt]:
    for name, array in feeds.items():
        slack = _INPUT_SLACK * np.abs(array) if array.dtype.kind in "fc" else None
        yield Excerpt.of(name, sample, array, slack, _KEPT_OF_AN_INPUT)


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


def _digest(parts: Iterable[object]) -> str:
    digest = hashlib.blake2s(digest_size=4)
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(repr(part.tolist()).encode() if part.dtype.hasobject else part.tobytes())
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()


def _layers(model: Model, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Operations on constants alone, such as the read of a weight, count as part of the layer that uses them."""
    varying, digests = set(inputs), dict[str, str]()
    for operation in model.operations(inputs, outputs):
        fixed = [digests.get(name) or model.static(name).value for name in operation.inputs if name not in varying]
        attrs = sorted((name, repr(value)) for name, value in operation.attrs.items() if not name.startswith("_"))
        digest = _digest([operation.op, attrs, *fixed])
        if varying.isdisjoint(operation.inputs):
            digests |= dict.fromkeys(operation.outputs, digest)
        else:
            varying.update(operation.outputs)
            yield operation.name, digest


def differences(old: Baseline, new: Baseline) -> list[str]:
    """What moved or got worse."""
    if old.recipe != new.recipe:
        raise StaleBaseline("the case has changed since it was recorded")
    changed = next((name for name, digest in new.layers.items() if old.layers.get(name) != digest), None)
    blame = f"; the first layer that changed is {changed!r}" if changed else ""
    if _keys(old.inputs) != _keys(new.inputs) or any(map(Excerpt.moved_from, new.inputs, old.inputs)):
        raise StaleBaseline(f"it was recorded on other inputs{blame}")
    if _keys(old.outputs) != _keys(new.outputs):
        raise StaleBaseline(f"it was recorded for other outputs{blame}")
    moves = {now.tensor: how for was, now in zip(old.outputs, new.outputs, strict=True) if (how := now.moved_from(was))}
    found = [f"the output {tensor!r}: {how}" for tensor, how in moves.items()]
    if moves:
        found.insert(0, f"the outputs moved from the baseline{blame or ', though no layer seems to have changed'}")
    return found + [
        f"the figure {name!r} got worse: it was {old.figures[name]:,} and is {new.figures[name]:,}"
        for name, worse in _WORSE.items()
        if name in old.figures and name in new.figures and worse(old.figures[name], new.figures[name])
    ]


def _keys(excerpts: Iterable[Excerpt]) -> list[tuple[str, int]]:
    return [(each.tensor, each.sample) for each in excerpts]


def write_baseline(baseline: Baseline, path: str) -> None:
    """Over an earlier one, even if a merge has damaged it, but over no other file."""
    if files.identity(path) and not _OPENING.match(files.read_text(path, errors="replace")):
        raise GraphcheckError(f"{path}: not written, since that file is not a baseline; move it, or rename the case")
    files.write_file(path, json.dumps({"version": VERSION, **asdict(baseline)}, indent=1) + "\n")


def read_baseline(path: str) -> Baseline:
    if not files.expand(path).exists():
        raise StaleBaseline("it does not exist yet")
    try:
        document = json.loads(files.read_text(path))
        if document["version"] != VERSION:
            raise StaleBaseline(f"it is of version {document['version']!r}, and this graphcheck reads {VERSION}")
        inputs, outputs = ([_read_excerpt(each) for each in document[side]] for side in ("inputs", "outputs"))
        figures = {name: value + 0 for name, value in document["figures"].items()}
        return Baseline(document["recipe"], figures, inputs, outputs, dict(document["layers"]))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise StaleBaseline("it is damaged") from None


def _read_excerpt(fields: Mapping[str, Any]) -> Excerpt:
    excerpt = Excerpt(**fields)
    size = math.prod(map(int, re.findall(r"\d+", excerpt.type.partition("[")[2])))
    values, tolerances = (list(map(complex, text.split())) for text in (excerpt.values, excerpt.tolerances))
    if len(values) != len(tolerances) or len(values) not in (
        min(size, _KEPT_OF_AN_INPUT),
        min(size, _KEPT_OF_AN_OUTPUT),
    ):
        raise ValueError("the excerpt has lost values")
    return excerpt
