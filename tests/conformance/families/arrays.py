"""Ops that move elements, or make them from a description."""

import math

import numpy as np

from graphcheck.ir import DType
from tests.conformance.cases import case, exact, scenario
from tests.conformance.draft import INDICES, NUMBERS, PLAIN, WIDE_FLOATS

INT32 = [DType.int32]


def anything(d, op, shape, among=PLAIN):
    return d.tensor(shape, d.dtype_for(op, among))


@case("Shape", "Size", "Rank", "ShapeN")
def measure(d, op):
    tensors = [d.tensor(d.shape(empty=True)) for _ in range(2)]
    return d.op(
        op, tensors if op == "ShapeN" else tensors[0], **{} if op == "Rank" else {"out_type": d.choice(*INDICES)}
    )


@case("Reshape", rule=exact, weight=3)
def reshape(d, op):
    shape = d.shape(empty=True)
    cut = d.integer(0, len(shape))
    target = [*shape[cut:][::-1], math.prod(shape[:cut]) + d.rarely()]
    for _ in range(d.flag() + d.rarely()):
        target[d.integer(0, len(target) - 1)] = -1
    return d.op(op, anything(d, op, shape), d.indices(target))


@scenario("Shape", "StridedSlice", "Pack", "ConcatV2", "Cast", "Reshape", "Fill", rule=exact, weight=2)
def sizes_taken_from_another_tensor(d):
    shape = d.shape(2)
    x = d.tensor(shape)
    sizes = d.Cast(d.Shape(x, out_type="int64"), DstT="int32")
    first = d.StridedSlice(sizes, [0], [1], [1], shrink_axis_mask=1)
    rest = d.StridedSlice(sizes, [1], [0], [1], end_mask=1)
    return [d.Reshape(x, d.Pack([first, -1])), d.Fill(d.ConcatV2([rest, [2]], 0), 1.5)]


@case("ExpandDims", rule=exact)
def expand_dims(d, op):
    shape = d.shape(empty=True)
    axis = d.axis(len(shape) + 1)
    return d.op(op, anything(d, op, shape), d.indices(d.choice(axis, [axis])))


@case("Squeeze", rule=exact, weight=2)
def squeeze(d, op):
    shape = d.shape(most=2, empty=True)
    axes = [axis - len(shape) * d.flag() for axis, size in enumerate(shape) if (d.flag() if size == 1 else d.rarely())]
    return d.op(op, anything(d, op, shape), squeeze_dims=axes)


@case("Transpose", "ConjugateTranspose", rule=exact)
def transpose(d, op):
    shape = d.shape(most_rank=5, empty=True)
    order = [0] * len(shape) if d.rarely() else d.permutation(len(shape))
    # TensorFlow aborts the process on the conjugate of strings.
    x = anything(d, op, shape, PLAIN if op == "Transpose" else NUMBERS)
    return d.op(op, x, d.indices([axis - len(shape) * d.rarely() for axis in order]))


@case("InvertPermutation")
def invert_permutation(d, op):
    return d.op(op, d.indices(d.permutation(d.integer(0, 5)) + [0] * d.rarely()))


@case("BroadcastTo", "BroadcastArgs", rule=exact)
def broadcast(d, op):
    target = d.shape(empty=True)
    shape = [3 if d.rarely() else d.choice(size, 1) for size in target[d.integer(0, len(target)) :]]
    x = anything(d, op, shape, NUMBERS) if op == "BroadcastTo" else d.indices(shape, INT32)
    return d.op(op, x, d.indices(target, INT32))


@case("UnravelIndex")
def unravel_index(d, op):
    shape, dtype = d.shape(1), d.choice(*INDICES)
    return d.op(op, d.tensor(d.shape(0, 1), dtype, 0, math.prod(shape) - 1 + d.rarely()), d.indices(shape, [dtype]))


@case("Concat", "ConcatV2", rule=exact, weight=2)
def concat(d, op):
    shape, dtype = list(d.shape(1)), d.dtype_for(op)
    axis, parts = d.integer(-len(shape) * (op == "ConcatV2"), len(shape) - 1), []
    for _ in range(d.integer(2, 4)):
        shape[0 if d.rarely() else axis] = d.integer(0, 3)
        parts.append(d.tensor(shape, dtype))
    return d.op(op, d.indices(axis, INT32), parts) if op == "Concat" else d.op(op, parts, d.indices(axis))


@case("Pack", rule=exact)
def pack(d, op):
    shape, dtype = d.shape(empty=True), d.dtype_for(op)
    parts = [d.tensor((2,) if d.rarely() else shape, dtype) for _ in range(d.integer(1, 3))]
    return d.op(op, parts, axis=d.axis(len(shape) + 1))


@case("Unpack", rule=exact)
def unpack(d, op):
    shape = d.shape(1)
    axis = d.integer(-len(shape), len(shape) - 1)
    return d.op(op, anything(d, op, shape), num=shape[axis] + d.rarely(), axis=axis)


@case("Split", "SplitV", rule=exact, weight=2)
def split(d, op):
    shape, count = list(d.shape(1)), d.integer(1, 3)
    axis = d.integer(-len(shape), len(shape) - 1)
    sizes = d.integers(0, 3, count) if op == "SplitV" else [d.integer(0, 3)] * count
    shape[axis] = sum(sizes) + d.rarely()
    if op == "Split":
        return d.op(op, d.indices(axis, INT32), anything(d, op, shape), num_split=count)
    if d.flag():
        sizes[d.integer(0, count - 1)] = -1
    return d.op(op, anything(d, op, shape), d.indices(sizes), axis, num_split=count)


@case("Tile", rule=exact)
def tile(d, op):
    shape = d.shape(empty=True)
    return d.op(
        op,
        anything(d, op, shape, {*WIDE_FLOATS, *INDICES, DType.string}),
        d.indices(d.integers(0, 3, len(shape) + d.rarely())),
    )


@case("Slice", rule=exact, weight=2)
def plain_slice(d, op):
    shape, width = d.shape(empty=True), [d.choice(*INDICES)]
    begin = [d.integer(0, size) for size in shape]
    sizes = [d.integer(-1, size - start + d.rarely()) for size, start in zip(shape, begin, strict=True)]
    return d.op(op, anything(d, op, shape), d.indices(begin, width), d.indices(sizes, width))


def strided_bounds(d, count):
    width = [d.choice(*INDICES)]
    strides = [d.choice(1, 1, 1, -1, 2, -2, 3) for _ in range(count)]
    return [d.indices(each, width) for each in (d.integers(-3, 3, count), d.integers(-6, 6, count), strides)]


@case("StridedSlice", rule=exact, weight=10)
def strided_slice(d, op):
    shape = d.shape(most=5, empty=True)
    count = d.integer(1, len(shape) + 1)
    masks = {
        f"{name}_mask": d.integer(0, 2**count - 1) * d.flag() for name in ("begin", "end", "new_axis", "shrink_axis")
    }
    ellipsis = 3 if d.rarely() else d.flag() << d.integer(0, count - 1)
    return d.op(op, anything(d, op, shape), *strided_bounds(d, count), ellipsis_mask=ellipsis, **masks)


@case("TensorStridedSliceUpdate", rule=exact)
def strided_slice_update(d, op):
    shape, dtype = d.shape(2), d.dtype_for(op)
    value = d.tensor(d.choice((), shape[-1:]), dtype)
    return d.op(op, d.tensor(shape, dtype), *strided_bounds(d, 1), value, begin_mask=d.flag(), end_mask=1)


@case("Pad", "PadV2", "MirrorPad", rule=exact, weight=2)
def pad(d, op):
    shape, dtype = d.shape(least=2), d.dtype_for(op)
    paddings = d.indices(np.reshape(d.integers(-d.rarely(), 2, 2 * len(shape)), (-1, 2)))
    attrs = {"mode": d.choice("REFLECT", "SYMMETRIC")} if op == "MirrorPad" else {}
    return d.op(op, d.tensor(shape, dtype), paddings, *[d.tensor((), dtype)] * (op == "PadV2"), **attrs)


@case("Reverse", "ReverseV2", rule=exact)
def reverse(d, op):
    shape = d.shape(1)
    axes = d.tensor((len(shape),), bool) if op == "Reverse" else d.indices([d.axis(len(shape)) for _ in shape[::2]])
    return d.op(op, anything(d, op, shape), axes)


@case("ReverseSequence", rule=exact)
def reverse_sequence(d, op):
    shape = d.shape(2)
    batch, steps = d.permutation(len(shape))[:2]
    lengths = d.indices(d.integers(0, shape[steps] + d.rarely(), shape[batch]))
    return d.op(op, anything(d, op, shape), lengths, seq_dim=steps, batch_dim=batch)


@case("Roll", rule=exact)
def roll(d, op):
    shape, count = d.shape(1), d.integer(1, 3)
    axes = [d.axis(len(shape)) for _ in range(count)]
    return d.op(op, anything(d, op, shape), d.indices(d.integers(-7, 7, count)), d.indices(axes))


@case("SpaceToBatch", "SpaceToBatchND", "BatchToSpace", "BatchToSpaceND", rule=exact, weight=2)
def space_and_batch(d, op):
    general = op.endswith("ND")
    block = d.integers(1, 3, d.integer(1, 3)) if general else [d.integer(2, 3)] * 2
    cells, rest = d.integers(2, 3, len(block)), d.shape(0, 2) if general else d.shape(1, 1)
    margins = np.reshape(d.integers(0, 1, 2 * len(block)), (-1, 2))
    if op.startswith("Space"):
        shape = (d.integer(1, 2), *(np.multiply(cells, block) - margins.sum(1) + d.rarely()), *rest)
    else:
        shape = (d.integer(1, 2) * math.prod(block) + d.rarely(), *cells, *rest)
    if general:
        return d.op(op, anything(d, op, shape), d.indices(block), d.indices(margins))
    return d.op(op, anything(d, op, shape), d.indices(margins), block_size=block[0])


@case("DepthToSpace", "SpaceToDepth", rule=exact)
def space_and_depth(d, op):
    block = d.integer(2, 3)
    shape = np.multiply(d.shape(4, 4, most=2), (1, 1, 1, block**2) if op == "DepthToSpace" else (1, block, block, 1))
    return d.op(op, anything(d, op, shape + d.rarely()), block_size=block)


@case("Fill", rule=exact)
def fill(d, op):
    return d.op(op, d.indices((-1,) if d.rarely() else d.shape(empty=True)), anything(d, op, ()))


@case("Empty", rule=exact)
def empty(d, op):
    return d.op(op, d.indices(d.shape(), INT32), dtype=d.dtype_for(op, attribute="dtype"), init=True)


@case("Range", weight=3)
def count(d, op):
    dtype = d.choice(*WIDE_FLOATS, *INDICES)
    start, step = d.integer(-5, 5), d.choice(1, -1, 2, -3, 0.1, -0.25, 0.7)
    bounds = [start, start + step * d.integer(-1, 9) + d.choice(0, 0.5), step]
    return d.op(op, *(d.choice(d.const, d.const, d.feed)(np.array(each).astype(dtype.numpy)) for each in bounds))


@case("LinSpace")
def lin_space(d, op):
    dtype = d.dtype_for(op)
    return d.op(op, d.tensor((), dtype), d.tensor((), dtype), d.indices(d.integer(0, 9)))


@case("OneHot", rule=exact)
def one_hot(d, op):
    shape, dtype = d.shape(0, 3), d.dtype_for(op)
    indices, values = d.tensor(shape, d.choice("uint8", *INDICES), -1, 4), [d.tensor((), dtype) for _ in "ab"]
    return d.op(op, indices, d.indices(d.integer(0, 4), INT32), *values, axis=d.integer(-1, len(shape)))


@case("Diag", "DiagPart", "MatrixDiag", "MatrixDiagPart", rule=exact)
def main_diagonal(d, op):
    return d.op(op, anything(d, op, d.shape(1, 2) * (2 if "Part" in op else 1)))


@case("MatrixBandPart", rule=exact)
def band_part(d, op):
    return d.op(op, anything(d, op, d.shape(2)), *(d.indices(d.integer(-1, 2), INT32) for _ in "ab"))


@case(
    *("MatrixDiagV2", "MatrixDiagV3", "MatrixDiagPartV2", "MatrixDiagPartV3"),
    *("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3"),
    rule=exact,
    weight=2,
)
def band(d, op):
    (*batch, rows, columns), dtype = d.shape(2), d.dtype_for(op)
    low, high = (0, 0) if op == "MatrixSetDiag" else sorted(d.integers(1 - rows, columns - 1, 2))
    packed = (*batch, *[high - low + 1] * (low < high), min(rows + min(high, 0), columns - max(low, 0)) + d.rarely())
    k = d.indices(d.choice(low, [low], [low, high]) if low == high else [low, high], INT32)
    attrs = {"align": d.choice("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT")} if op.endswith("V3") else {}
    if "Part" in op:
        return d.op(op, d.tensor((*batch, rows, columns), dtype), k, d.tensor((), dtype), **attrs)
    if "Set" in op:
        operands = d.tensor((*batch, rows, columns), dtype), d.tensor(packed, dtype), k
        return d.op(op, *operands[: 2 if op == "MatrixSetDiag" else 3], **attrs)
    sizes = [d.choice(size, -1) for size in (rows, columns)]
    return d.op(op, d.tensor(packed, dtype), k, *sizes, d.tensor((), dtype), **attrs)
