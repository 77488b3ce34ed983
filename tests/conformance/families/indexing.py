"""Gathers, scatters, segments, sorting and sparse tensors."""

import numpy as np

from graphcheck.ir import FLOATS, DType
from tests.conformance.cases import case, exact
from tests.conformance.draft import INDICES, NUMBERS, PLAIN, REAL, WIDE_FLOATS


def inside(d, shape, limit, dtype=None):
    """Indices below `limit`, and rarely one that is not."""
    values = d.array(shape, dtype or d.choice(*INDICES), 0, limit - 1)
    if values.size and d.rarely():
        values.flat[0] = d.choice(-1, limit)
    return d.feed(values)


def index_rows(d, shape, rows, dtype):
    depth = d.integer(1, len(shape))
    columns = [d.array(rows, dtype, -d.rarely(), size - 1 + d.rarely()) for size in shape[:depth]]
    return d.feed(np.stack(columns, -1)), shape[depth:]


def with_ties(d, shape, dtype):
    return d.feed(d.array(shape, "int8", 0, 3).astype(dtype.numpy)) if d.flag() else d.tensor(shape, dtype)


@case("Gather", "GatherV2", rule=exact, weight=3)
def gather(d, op):
    shape, dtype = d.shape(1), d.dtype_for(op, attribute="Tparams")
    if op == "Gather":
        return d.op(op, d.tensor(shape, dtype), inside(d, d.shape(0, 2, empty=True), shape[0]))
    axis = d.integer(0, len(shape) - 1)
    batch, rows = d.integer(0, axis), d.shape(0, 2)
    indices = inside(d, shape[:batch] + rows, shape[axis])
    batch_dims = -len(rows) if rows and d.rarely() else batch
    return d.op(op, d.tensor(shape, dtype), indices, d.indices(axis - len(shape) * d.flag()), batch_dims=batch_dims)


@case("GatherNd", rule=exact, weight=2)
def gather_nd(d, op):
    shape, rows = d.shape(1), d.shape(0, 2, empty=True)
    indices = d.tensor((*rows, 0), "int32") if d.rarely() else index_rows(d, shape, rows, d.choice(*INDICES))[0]
    params = d.tensor(shape, d.dtype_for(op, attribute="Tparams"))
    return d.op(op, params, indices, bad_indices_policy=d.choice("", "IGNORE"))


@case("Where")
def where(d, op):
    return d.op(op, with_ties(d, d.shape(empty=True), d.dtype_for(op, PLAIN - {DType.float16})))


@case(
    *("ScatterNd", "TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub", "TensorScatterMax"),
    "TensorScatterMin",
)
def scatter(d, op):
    shape, rows, width = d.shape(1), d.shape(1, 2), d.choice(*INDICES)
    dtype, (indices, piece) = d.dtype_for(op, NUMBERS), index_rows(d, shape, rows, width)
    updates, policy = d.tensor(rows + piece + (2,) * d.rarely(), dtype), d.choice("", "IGNORE")
    if op == "ScatterNd":
        return d.op(op, indices, updates, d.indices(shape, [width]), bad_indices_policy=policy)
    return d.op(op, d.tensor(shape, dtype), indices, updates, bad_indices_policy=policy)


@case("DynamicPartition", rule=exact)
def partition(d, op):
    rows, count = d.shape(0, 2), d.integer(1, 3)
    data = d.tensor(rows + d.shape(0, 2), d.dtype_for(op))
    return d.op(op, data, inside(d, rows, count, "int32"), num_partitions=count)


@case("DynamicStitch", "ParallelDynamicStitch", rule=exact)
def stitch(d, op):
    # Every row is written, since TensorFlow leaves the others as it finds them.
    piece, dtype, order = d.shape(0, 2), d.dtype_for(op), np.array(d.permutation(7))
    indices = [order[0], order[1:3], order[3:].reshape(2, 2), *[order[:2]] * (op == "DynamicStitch")]
    data = [d.tensor(each.shape + piece, dtype) for each in indices]
    return d.op(op, [d.indices(each, [DType.int32]) for each in indices], data)


def sorted_ids(d, count):
    ids = sorted(d.integers(0, 4, count))
    return d.indices(ids[::-1] if d.rarely() else ids)


@case("SegmentSum", "SegmentProd", "SegmentMax", "SegmentMin", "SegmentMean")
def segment(d, op):
    shape = d.shape(1, empty=True)
    return d.op(op, d.tensor(shape, d.dtype_for(op), -3, 3), sorted_ids(d, shape[0]))


@case(*(f"SparseSegment{kind}{count}" for kind in ("Sum", "Mean", "SqrtN") for count in ("", "WithNumSegments")))
def sparse_segment(d, op):
    shape, count = d.shape(1), d.integer(0, 5)
    operands = [d.tensor(shape, d.dtype_for(op, FLOATS)), inside(d, (count,), shape[0]), sorted_ids(d, count)]
    return d.op(op, *operands, *[d.indices(d.integer(4, 6), [DType.int32])] * op.endswith("Segments"))


@case("UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin")
def unsorted_segment(d, op):
    rows, count = d.shape(0, 2, most=3), d.integer(1, 4)
    return d.op(op, d.tensor(rows + d.shape(0, 2), d.dtype_for(op)), inside(d, rows, count), d.indices(count))


@case("Bincount", "DenseBincount")
def bincount(d, op):
    shape = d.shape(1, 2)
    weights = d.tensor(d.choice(shape, (0,)), d.dtype_for(op), -3, 3)
    attrs = {"binary_output": d.flag()} if op == "DenseBincount" else {}
    return d.op(op, inside(d, shape, 5, "int32"), d.indices(d.integer(1, 6), [DType.int32]), weights, **attrs)


@case("HistogramFixedWidth")
def histogram(d, op):
    dtype = d.dtype_for(op, {*WIDE_FLOATS, *INDICES})
    return d.op(op, d.tensor(d.shape(), dtype, -4, 4), [d.integer(-3, 1), d.integer(1, 3)], d.integer(1, 5))


@case("TopKV2", rule=exact, weight=2)
def top_k(d, op):
    shape = d.shape(1, 3, most=6)
    x, k = with_ties(d, shape, d.dtype_for(op)), d.integer(0, shape[-1] + d.rarely())
    return d.op(op, x, d.indices(k, [DType.int32]), index_type=d.choice(*INDICES))


@case("InTopK", "InTopKV2")
def in_top_k(d, op):
    shape, k = d.shape(2, 2), d.integer(1, 3)
    operands = with_ties(d, shape, DType.float32), inside(d, shape[:1], shape[1])
    return d.op(op, *operands, k=k) if op == "InTopK" else d.op(op, *operands, k)


@case("NthElement", rule=exact)
def nth_element(d, op):
    shape = d.shape(1)
    return d.op(op, d.tensor(shape, d.dtype_for(op)), d.integer(0, shape[-1] - 1 + d.rarely()), reverse=d.flag())


@case("Unique", "UniqueWithCounts", "UniqueV2", "UniqueWithCountsV2", rule=exact)
def unique(d, op):
    shape = d.shape(1, 3 if "V2" in op else 1, most=5)
    axis = [] if len(shape) == 1 and d.flag() else [d.axis(len(shape))]
    x = with_ties(d, shape, d.dtype_for(op, REAL))
    return d.op(op, x, *[d.indices(axis)] * ("V2" in op), out_idx=d.choice(*INDICES))


@case("ListDiff", rule=exact)
def list_diff(d, op):
    dtype = d.dtype_for(op, {*INDICES, DType.string})
    return d.op(op, *(d.tensor(d.shape(1, 1, most=6), dtype, 0, 5) for _ in "xy"), out_idx=d.choice(*INDICES))


@case("Bucketize")
def bucketize(d, op):
    boundaries = sorted(d.integers(-2, 3, d.integer(0, 4)), reverse=d.rarely())
    return d.op(op, with_ties(d, d.shape(), d.dtype_for(op)), boundaries=boundaries)


@case("LowerBound", "UpperBound")
def bound(d, op):
    shape, dtype = d.shape(2, 2), d.dtype_for(op)
    rows = d.feed(np.sort(d.array(shape, "int8", 0, 3)).astype(dtype.numpy))
    return d.op(op, rows, with_ties(d, (shape[0], d.integer(1, 4)), dtype), out_type=d.choice(*INDICES))


def sparse_indices(d, shape):
    indices = np.argwhere(d.array(shape, bool)).astype(np.int64)
    return indices[::-1] if d.rarely() else indices


@case("SparseToDense", rule=exact, weight=2)
def sparse_to_dense(d, op):
    shape, dtype = d.shape(1, 3), d.dtype_for(op)
    indices = sparse_indices(d, shape) + d.rarely()
    values = d.tensor(d.choice((), (len(indices),)), dtype)
    rows = d.feed(indices.ravel() if len(shape) == 1 and d.flag() else indices)
    return d.op(op, rows, d.indices(shape, [DType.int64]), values, d.tensor((), dtype), validate_indices=d.flag())


@case("SparseReshape")
def sparse_reshape(d, op):
    shape = d.shape(1, 3)
    return d.op(op, d.feed(sparse_indices(d, shape)), shape, d.choice(shape[::-1], [-1], [-1, 2]))


@case("SparseFillEmptyRows", rule=exact)
def fill_empty_rows(d, op):
    shape, dtype = (d.integer(1, 5), d.integer(1, 2)), d.dtype_for(op)
    indices = sparse_indices(d, shape)
    return d.op(op, d.feed(indices), d.tensor((len(indices),), dtype), shape, d.tensor((), dtype))


@case("SparseTensorDenseMatMul")
def sparse_product(d, op):
    (rows, inner, columns), dtype, turned = d.shape(3, 3), d.dtype_for(op), (d.flag(), d.flag())
    shape = (inner, rows) if turned[0] else (rows, inner)
    indices, dense = sparse_indices(d, shape), d.tensor((columns, inner) if turned[1] else (inner, columns), dtype)
    values = d.tensor((len(indices),), dtype)
    return d.op(op, d.feed(indices), values, shape, dense, adjoint_a=turned[0], adjoint_b=turned[1])
