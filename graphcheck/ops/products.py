"""Matrix products, which all go through BLAS."""

import re
import string
from collections.abc import Sequence

import numpy as np

from graphcheck.ir import Array, Computed, Dims, DType, Shape
from graphcheck.ops.operands import (
    at_least_single,
    dims_of_least_rank,
    dims_of_rank,
    first_known,
    outline,
    rounding_once,
)
from graphcheck.ops.parts import multiply
from graphcheck.ops.registry import op, require
from graphcheck.ops.static import Static, broadcast_dims, merge_shapes, merge_size


def _product_dims(a: Dims, b: Dims, turn_a: bool, turn_b: bool) -> Dims:
    rows, inner_a = a[:-3:-1] if turn_a else a[-2:]
    inner_b, columns = b[:-3:-1] if turn_b else b[-2:]
    merge_size(inner_a, inner_b)
    return rows, columns


def _mat_mul_shape(a: Static, b: Static, *, transpose_a: bool, transpose_b: bool) -> Shape:
    return _product_dims(dims_of_rank(a, 2), dims_of_rank(b, 2), transpose_a, transpose_b)


@op("MatMul", shape=_mat_mul_shape)
@rounding_once
def mat_mul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Computed:
    require(a.ndim == b.ndim == 2, "both inputs must be matrices")
    return multiply(a.T if transpose_a else a, b.T if transpose_b else b)


def adjoint_if(x: Array, wanted: bool) -> Array:
    if not wanted:
        return x
    return x.mT.conj() if x.dtype.kind == "c" else x.mT


def _batch_shape(a: Static, b: Static, *, adj_x: bool, adj_y: bool) -> Shape:
    left, right = dims_of_least_rank(a, 2), dims_of_least_rank(b, 2)
    return (*broadcast_dims(left[:-2], right[:-2]), *_product_dims(left, right, adj_x, adj_y))


@op("BatchMatMulV2", shape=_batch_shape)
@rounding_once
def batch_mat_mul_v2(a: Array, b: Array, *, adj_x: bool, adj_y: bool) -> Computed:
    require(min(a.ndim, b.ndim) >= 2, "both inputs must have rank 2 or more")
    a, b = adjoint_if(a, adj_x), adjoint_if(b, adj_y)
    if b.ndim == 2 and a.size:
        # One large product is much faster than many small ones.
        return multiply(a.reshape(-1, a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[1])
    return multiply(a, b)


def _same_batch_shape(a: Static, b: Static, *, adj_x: bool, adj_y: bool) -> Shape:
    rank = first_known(*(None if x.shape is None else len(dims_of_least_rank(x, 2)) for x in (a, b)))
    left, right = dims_of_rank(a, rank), dims_of_rank(b, rank)
    return (*(merge_shapes(left[:-2], right[:-2]) or ()), *_product_dims(left, right, adj_x, adj_y))


@op("BatchMatMul", shape=_same_batch_shape)
def batch_mat_mul(a: Array, b: Array, *, adj_x: bool, adj_y: bool) -> Computed:
    merge_shapes(a.shape[:-2], b.shape[:-2])
    return batch_mat_mul_v2(a, b, adj_x=adj_x, adj_y=adj_y)


@op("BatchMatMulV3", shape=_batch_shape)
def batch_mat_mul_v3(a: Array, b: Array, *, adj_x: bool, adj_y: bool, Tout: DType) -> Computed:
    a, b = a.astype(Tout.numpy, copy=False), b.astype(Tout.numpy, copy=False)
    return batch_mat_mul_v2(a, b, adj_x=adj_x, adj_y=adj_y)


def _terms(equation: str, count: int) -> tuple[list[str], str]:
    """The labels of each input and of the output, with one dot for an ellipsis."""
    sides = equation.replace(" ", "").replace("...", ".").split("->")
    require(len(sides) == 2, f"the equation {equation!r} must have one '->'")
    inputs = sides[0].split(",")
    require(len(inputs) == count <= 2, f"the equation {equation!r} must name the {count} inputs, two at most")
    require(set(sides[1]) <= {".", *sides[0]}, f"the equation {equation!r} has an output label that no input has")
    return inputs, sides[1]


def _einsum_shape(*operands: Static, equation: str) -> Shape:
    inputs, output = _terms(equation, len(operands))
    sizes: dict[str, int | None] = {}
    batches: list[Dims] = [()]
    for term, operand in zip(inputs, operands, strict=True):
        before, dot, after = term.partition(".")
        dims = dims_of_least_rank(operand, len(term) - 1) if dot else dims_of_rank(operand, len(term))
        end = len(dims) - len(after)
        batches.append(dims[len(before) : end])
        for label, size in zip(before + after, dims[: len(before)] + dims[end:], strict=True):
            sizes[label] = merge_size(sizes.get(label), size)
    batch = broadcast_dims(*batches)
    require("." in output or not batch, "the output has no ellipsis to hold the inputs' other axes")
    return tuple(size for label in output for size in (batch if label == "." else [sizes[label]]))


def _in_letters(equation: str) -> str:
    """TensorFlow takes any character as a label, and NumPy only letters."""
    labels: Sequence[str] = list(dict.fromkeys(re.sub(r"->|[., ]", "", equation)))
    return equation.translate(str.maketrans(dict(zip(labels, string.ascii_letters, strict=False))))


@op("Einsum", shape=_einsum_shape)
def einsum(*operands: Array, equation: str) -> Array:
    shape = _einsum_shape(*map(outline, operands), equation=equation)
    inputs, output = _in_letters(equation).split("->")
    once = re.sub(r"(\w)(?=.*\1)", "", output)
    product = np.asarray(np.einsum(f"{inputs}->{once}", *map(at_least_single, operands), optimize=True))
    if once == output:
        return product.astype(operands[0].dtype, copy=False)
    # A label that the output repeats puts the values on a diagonal, of which einsum gives a writable view.
    result = np.zeros(np.array(shape), operands[0].dtype)
    np.einsum(f"{output}->{once}", result)[...] = product
    return result


@op("Cross", shape=lambda a, b: merge_shapes(a.shape, b.shape))
@rounding_once
def cross(a: Array, b: Array) -> Array:
    require(a.shape == b.shape and a.shape[-1:] == (3,), "the inputs must have one shape, ending in 3")
    return np.cross(a, b)
