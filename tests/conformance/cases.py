"""Conformance cases: each draws small graphs, on which graphcheck and TensorFlow must agree.

To cover an op, add a function to a file in families/, then run `python scripts/record_conformance.py FAMILY`:

    @case("Sum", "Mean")  # called once for each op; `@scenario(*ops)` takes only `d`, and builds one graph for all
    def reduction(d, op):
        x = d.tensor(d.shape(least_rank=1), d.dtype_for(op))  # a fed input; plain values become constants
        return d.op(op, x, [0], keep_dims=d.flag())  # a node, a list of tensors, or `d.traced(function, *arrays)`

`d` is a `Draft` (draft.py): a GraphBuilder that also draws. A draw may be invalid, and then both sides must refuse it.
Options: `rule=` one of the rules below, `shapes=False` where a shape rule may know less than TensorFlow's (it must
still be right), and `weight=` to scale the number of draws. `pytest tests/conformance -k Sum` runs one op.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np

from graphcheck.ir import is_float


def exact(got, expected):
    if is_float(got.dtype):
        got, expected = got.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(got, expected)


def close(ulps=16, *, each=False):
    """Floats agree to within ulps of the largest element (or of 1), or with `each` of every element itself."""

    def rule(got, expected):
        if not is_float(got.dtype) and got.dtype.kind != "c":
            exact(got, expected)
            return
        limits = ml_dtypes.finfo(got.dtype)
        wide = np.complex128 if got.dtype.kind == "c" else np.float64
        got, expected = got.astype(wide), expected.astype(wide)
        scale = float(limits.tiny) if each else np.abs(expected[np.isfinite(expected)]).max(initial=1)
        # A 16-bit float has so few digits that the usual allowance would let anything through.
        error = float(limits.eps) * (ulps if limits.bits > 16 else min(ulps, 8))
        np.testing.assert_allclose(got, expected, rtol=error, atol=scale * (1 if each else error))

    return rule


_CLOSE = close()


def within(codes):
    """Integers differ by at most `codes`, and floats are close."""

    def rule(got, expected):
        if got.dtype.kind in "iu":
            np.testing.assert_allclose(got.astype(np.int64), expected.astype(np.int64), rtol=0, atol=codes)
        else:
            _CLOSE(got, expected)

    return rule


def any_values(got, expected):
    """For random ops: only types and shapes are compared."""


@dataclass(frozen=True)
class Case:
    family: str
    name: str
    ops: tuple[str, ...]
    build: Callable
    rule: Callable = _CLOSE
    shapes: bool = True
    weight: float = 1

    def __str__(self):
        return f"{self.family}-{self.name}"


_cases = []


def _family(function):
    return function.__module__.rpartition(".")[2]


def case(*ops, **options):
    def register(function):
        for op in ops:
            name = f"{function.__name__}-{op}"
            _cases.append(Case(_family(function), name, (op,), lambda d, op=op: function(d, op), **options))
        return function

    return register


def scenario(*ops, **options):
    def register(function):
        _cases.append(Case(_family(function), function.__name__, ops, function, **options))
        return function

    return register


@cache
def all_cases():
    for path in sorted(Path(__file__).with_name("families").glob("*.py")):
        importlib.import_module(f"tests.conformance.families.{path.stem}")
    return tuple(_cases)
