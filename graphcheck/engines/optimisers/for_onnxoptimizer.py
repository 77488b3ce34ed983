"""onnxoptimizer, which runs a list of passes once each."""

from collections.abc import Collection
from functools import cache

import onnx
import onnxoptimizer

from graphcheck.engines.optimisers.tracing import Optimised


def passes() -> list[str]:
    return [name for name in onnxoptimizer.get_fuse_and_elimination_passes() if name != "nop"]


def optimise(content: bytes, without: Collection[str], traced: bool) -> Optimised:
    chosen = [name for name in passes() if name not in without]
    return Optimised(onnxoptimizer.optimize(onnx.ModelProto.FromString(content), chosen).SerializeToString())


def explain(content: bytes, without: Collection[str], optimised: Optimised) -> list[str]:
    """Halves the list to find where the model changes."""
    model, chosen = onnx.ModelProto.FromString(content), [name for name in passes() if name not in without]

    @cache
    def after(count: int) -> bytes:
        return bytes(onnxoptimizer.optimize(model, chosen[:count]).SerializeToString())

    def between(start: int, end: int) -> list[str]:
        if after(start) == after(end):
            return []
        middle = (start + end) // 2
        return chosen[start:end] if middle == start else between(start, middle) + between(middle, end)

    return between(0, len(chosen))
