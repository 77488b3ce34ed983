"""Inputs that a program is first called on, to find out what it does."""

import inspect
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from graphcheck.errors import GraphcheckError
from graphcheck.ir import FLOATS, DType
from graphcheck.live import structures
from graphcheck.live.program import Calling, End
from graphcheck.verify.interface import codes
from graphcheck.verify.interface.ends import quoted
from graphcheck.verify.samples.data import Place, Record

_MADE_UP_SIZES = (2, 32, 32, 3)


def with_examples(end: End) -> End:
    """With two. The second has other values than the first, as far as those are sure to be allowed."""
    dtype, rng = end.dtype or DType.float32, np.random.default_rng(0)
    sizes = [size if size is not None else _MADE_UP_SIZES[min(at, 3)] for at, size in enumerate(end.shape or ())]
    blank = np.full(sizes, b"a", object) if dtype is DType.string else np.ones(sizes, dtype.numpy)
    first = end.examples[0] if end.examples else blank
    if dtype not in FLOATS or len(end.examples) == 2:
        return replace(end, examples=tuple(codes.cast(each, dtype) for each in (*end.examples, first, first)[:2]))
    first = first if end.examples and first.any() else np.asarray(rng.normal(size=first.shape))
    return replace(end, examples=(codes.cast(first, dtype), codes.cast(np.asarray(first * 0.75), dtype)))


def ends_in(record: Record) -> Iterator[End]:
    """Of the user's data, whose first rows serve as the example."""
    for at, (key, stored) in enumerate(record.arrays.items()):
        if not (isinstance(key, Place) and key.of_output):
            rows = tuple(min(size, 2) for size in stored.shape[:1]) + stored.shape[1:]
            value, name = stored.read(0, math.prod(rows)).reshape(rows), key if isinstance(key, str) else ""
            dtype = DType.float32 if value.dtype == np.float64 else DType.of(value.dtype)
            yield End(name or f"input_{at}", dtype, rows and (None, *rows[1:]), examples=(value,))


def calling_like(example: Any, signature: inspect.Signature, offered: int) -> Calling:
    """As exporters take it: a tuple of arguments, a dict of those by name, or the only one.

    One exporter makes inputs of Python's numbers too, which shows in how many the export has `offered`.
    """
    args = example if type(example) is tuple else (example,)
    try:
        bound = signature.bind(**example) if isinstance(example, Mapping) else signature.bind(*args)
    except TypeError as error:
        names = quoted(signature.parameters)
        raise GraphcheckError(f"the example does not fit the arguments {names}: {error}") from None
    given = [leaf for _, leaf in structures.leaves(bound.arguments)]
    if not (tensors := sum(map(structures.is_tensor, given))):
        raise GraphcheckError("the example holds no tensor; give the arguments of one call")
    takes_numbers = tensors + sum(isinstance(each, int | float) for each in given) == offered

    def end(path: structures.Path, leaf: object) -> object:
        if not (structures.is_tensor(leaf) or (takes_numbers and isinstance(leaf, int | float))):
            return leaf
        value = np.array(structures.as_numpy(leaf))
        is_gathered = signature.parameters[str(path[0])].kind is inspect.Parameter.VAR_KEYWORD
        return End(structures.spelt(path[is_gathered:]), DType.of(value.dtype), value.shape, examples=(value,))

    bound.arguments = structures.mapped(bound.arguments, end)
    return Calling(bound.args, bound.kwargs)
