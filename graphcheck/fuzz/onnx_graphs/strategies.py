"""Hypothesis strategies for ONNX models. Each motif comes from bytes of its own, so shrinking can drop it."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import onnx
from hypothesis import strategies as st

from graphcheck.errors import GraphcheckError
from graphcheck.fuzz.onnx_graphs.dice import Dice
from graphcheck.fuzz.onnx_graphs.draft import Tensor
from graphcheck.fuzz.onnx_graphs.models import EVERYTHING, THROWS, Scope, draw, varied_model
from graphcheck.ir import Array

_BYTES = st.binary(min_size=THROWS, max_size=THROWS)


def models(
    opsets: Collection[int] | None, dtypes: Collection[Any] | None, max_motifs: int, free_sizes: bool
) -> st.SearchStrategy[onnx.ModelProto]:
    types = [np.dtype(each).name for each in EVERYTHING.dtypes]
    named = types if dtypes is None else [getattr(each, "__name__", str(each)) for each in dtypes]
    scope = Scope(_among(opsets, EVERYTHING.opsets, "opsets"), _among(named, types, "dtypes"), free_sizes)
    if not isinstance(max_motifs, int) or max_motifs < 1:
        raise GraphcheckError(f"max_motifs must be a whole number of at least 1, not {max_motifs!r}")
    parts = st.lists(_BYTES, min_size=1, max_size=max_motifs)
    return st.builds(draw, _BYTES, parts, st.just(scope)).map(lambda drawn: drawn.model)


def _among(chosen: Collection[Any] | None, known: Collection[Any], what: str) -> list[Any]:
    if chosen is not None and not (isinstance(chosen, Collection) and chosen and set(chosen) <= set(known)):
        raise GraphcheckError(f"{what} must be a list of some of {', '.join(map(str, sorted(set(known))))}")
    return list(known if chosen is None else chosen)


def variations(model: onnx.ModelProto) -> st.SearchStrategy[onnx.ModelProto]:
    return _BYTES.map(partial(varied_model, model))


def inputs(model: onnx.ModelProto, bound: float) -> st.SearchStrategy[dict[str, Array]]:
    defaults = {each.name for each in model.graph.initializer}
    tensors = {each.name: Tensor.of(each.name, each.type) for each in model.graph.input if each.name not in defaults}
    for name in (name for name, each in tensors.items() if each is None or each.dtype.kind not in "fiub"):
        raise GraphcheckError(f"the input {name!r} is no tensor of numbers or flags with a known rank")

    def feeds(throws: bytes) -> dict[str, Array]:
        dice, drawn = Dice(throws), {}
        free = dice.size(1, 3)
        for each in filter(None, tensors.values()):
            shape = [size if isinstance(size, int) else free for size in each.shape]
            drawn[each.name] = dice.values(shape, each.dtype, 0 if each.dtype.kind == "u" else -bound, bound)
        return drawn

    return st.binary(min_size=4, max_size=4).map(feeds)
