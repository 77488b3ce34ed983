"""Telling what a chain of reshapes and transposes does, by sending numbered elements through it."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from graphcheck.ir import Array, Node
from graphcheck.ops.inference import KERNEL_FAULTS
from graphcheck.ops.registry import OPS

LAYOUT_OPS = ("Identity", "Reshape", "Transpose", "ExpandDims", "Squeeze")


def numbered(shape: Sequence[int]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def sent_through(array: Array, chain: Iterable[Node], constant: Callable[[str], Array | None]) -> Array | None:
    """`array` as the first operand of each node in turn. None if another operand varies, or the array does not fit."""
    for node in chain:
        kernel, others = OPS[node.op].kernel, [constant(tensor) for tensor in node.inputs[1:]]
        if any(each is None for each in others):
            return None
        try:
            array = np.asarray(kernel.function(array, *others, **kernel.select(node.all_attrs)))
        except KERNEL_FAULTS:
            return None
    return array


def comes_out_as(expected: Array, array: Array, chain: Iterable[Node], constant: Callable[[str], Array | None]) -> bool:
    result = sent_through(array, chain, constant)
    return result is not None and np.array_equal(result, expected)
