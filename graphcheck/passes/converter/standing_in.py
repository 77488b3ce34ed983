"""When one tensor may stand in for another: its shape, and what is recorded about its values."""

from graphcheck.ir import Shape
from graphcheck.passes.rewriter import Rewriter

BROADCASTING = frozenset(
    {"Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "FloorDiv", "FloorMod", "Minimum", "Maximum"}
    | {"Less", "LessEqual", "Greater", "GreaterEqual", "lite.Add", "lite.Sub", "lite.Mul", "lite.Div"}
)
"""The binary operators that the converter's passes know."""


def survives_broadcast(shape: Shape, other: Shape) -> bool:
    """Whether a tensor of `shape` is sure to keep it when broadcast with one of `other`."""
    if other == ():
        return True
    if shape is None or other is None or len(other) > len(shape):
        return False
    pairs = zip(reversed(shape), reversed(other), strict=False)
    return all(theirs == 1 or ours not in (None, 1) for ours, theirs in pairs)


def carry_over(source: str, target: str, rw: Rewriter) -> None:
    """`target` holds elements of `source`, so it takes over its range and quantization, unless it has its own."""
    old, new = rw.annotation(source), rw.annotation(target)
    rw.require(old.quantization is None or old.quantization.axis is None, f"{source} is quantized along an axis")
    lacking = [name for name in ("range", "storage", "quantization") if getattr(new, name) is None]
    if fields := {name: getattr(old, name) for name in lacking if getattr(old, name) is not None}:
        rw.annotate(target, **fields)


def passed_on(tensor: str, rw: Rewriter) -> str:
    """`tensor`, as the replacement of a root that hands it on unchanged."""
    own, roots = rw.annotation(tensor), rw.annotation(rw.root.name)
    rw.require(own.quantization == roots.quantization, "its input and its output are quantized differently")
    # Quantizing clamps a tensor to its range, which other readers have not asked for.
    if own.range is None and roots.range and rw.reader_count(tensor) == 1 and not rw.is_fetched(tensor):
        rw.annotate(tensor, range=roots.range, storage=roots.storage)
    return tensor
