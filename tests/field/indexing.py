"""ONNX models that pick, place or arrange the wrong elements."""

import numpy as np

from tests.field.registry import Staging, report
from tests.field.writing import fixed, noise, onnx_files, weights
from tests.pairs.recipes import ONNX


@report(ONNX, "https://github.com/pytorch/pytorch/issues/61034")
def repeated_indices_overwrite():
    """Updates that should accumulate are scattered into zeros, so only the last one for each row is added."""
    files = onnx_files(
        "(float[200,3] totals, int64[events] rows, float[events,3] amounts) => (float[200,3] y)",
        first="column = Unsqueeze(rows, second)",
        before='y = ScatterND<reduction="add">(totals, column, amounts)',
        faulty="""
            shape = Shape(totals)
            blank = ConstantOfShape(shape)
            placed = ScatterND(blank, column, amounts)
            y = Add(totals, placed)
        """,
        twin="""
            shape = Shape(amounts)
            cells = Expand(column, shape)
            y = ScatterElements<reduction="add">(totals, cells, amounts)
        """,
        second=[1],
    )
    return Staging(
        *files,
        witness={"totals": fixed(200, 3), "rows": np.int64([17, 140, 17, 63, 17]), "amounts": fixed(5, 3)},
        ordinary=lambda rng: {
            "totals": noise(rng, 200, 3),
            "rows": rng.integers(200, size=30),
            "amounts": noise(rng, 30, 3),
        },
    )


@report(ONNX, "https://github.com/microsoft/onnxscript/pull/2090")
def scattered_maximum_includes_start():
    """The maximum of each node's messages should leave out the zeros that it starts from, and includes them."""
    files = onnx_files(
        "(float[edges,4] messages, int64[edges] targets) => (float[6,4] y)",
        first="column = Unsqueeze(targets, second) shape = Shape(messages) cells = Expand(column, shape)",
        before="floors = Expand(lowest, shape) start = ScatterElements(blank, cells, floors)",
        faulty="start = Identity(blank)",
        twin='start = ScatterElements<reduction="min">(blank, cells, messages)',
        last='y = ScatterElements<reduction="max">(start, cells, messages)',
        second=[1],
        lowest=np.finfo(np.float32).min,
        blank=np.zeros((6, 4)),
    )
    return Staging(
        *files,
        witness={"messages": fixed(8, 4), "targets": np.int64([0, 0, 1, 2, 2, 2, 4, 5])},
        ordinary=lambda rng: {"messages": noise(rng, 20, 4), "targets": rng.integers(6, size=20)},
    )


@report(ONNX, "https://github.com/pytorch/pytorch/issues/9822")
def crop_counted_from_the_start():
    """A crop that ends one column before the edge now ends at column 223, as it did in the traced image."""
    files = onnx_files(
        "(float[batch,3,height,width] image) => (float[batch,2,height,cropped] y)",
        first="features = Conv<pads=[1,1,1,1]>(image, w)",
        before="inner = Slice(features, one, minus_one, columns) y = Relu(inner)",
        faulty="inner = Slice(features, one, traced_end, columns) y = Relu(inner)",
        twin="""
            active = Relu(features)
            across = Shape<start=3>(active)
            end = Sub(across, one)
            y = Slice(active, one, end, columns)
        """,
        w=weights(2, 3, 3, 3),
        one=[1],
        minus_one=[-1],
        traced_end=[223],
        columns=[3],
    )
    return Staging(
        *files, witness={"image": fixed(1, 3, 240, 320)}, ordinary=lambda rng: {"image": noise(rng, 1, 3, 224, 224)}
    )


@report(ONNX, "https://github.com/microsoft/onnxscript/issues/2577")
def slice_of_unknown_size_removed():
    """A slice was removed because two unknown sizes compared equal. Here it kept the first 300 frames."""
    files = onnx_files(
        "(float[batch,time,8] frames) => (float[batch,1,4] y)",
        before="kept = Slice(frames, start, limit, axis)",
        faulty="kept = Identity(frames)",
        twin="""
            sizes = Shape<start=1, end=2>(frames)
            counts = Min(sizes, limit)
            count = Squeeze(counts)
            steps = Range(zero, count, one)
            kept = Gather<axis=1>(frames, steps)
        """,
        last="projected = MatMul(kept, w) active = Tanh(projected) y = ReduceMean(active, axis)",
        start=[0],
        limit=[300],
        axis=[1],
        zero=0,
        one=1,
        w=weights(8, 4),
    )
    return Staging(*files, witness={"frames": fixed(1, 450, 8)}, ordinary=lambda rng: {"frames": noise(rng, 2, 120, 8)})


@report(ONNX, "https://github.com/apache/tvm/issues/20263")
def negative_start_reads_zeros():
    """A slice whose start is an input gives the right shape, but zeros, when the start counts from the end."""
    files = onnx_files(
        "(float[time,8] states, int64[1] start) => (float[kept,5] y)",
        before="tail = Slice(states, start, end, zero)",
        faulty="""
            wanted = Slice(states, start, end, zero)
            backward = Less(start, zero)
            tail = Where(backward, nothing, wanted)
        """,
        twin="""
            length = Shape<end=1>(states)
            backward = Less(start, zero)
            wrapped = Add(start, length)
            clamped = Max(wrapped, zero)
            forward = Where(backward, clamped, start)
            tail = Slice(states, forward, length, zero)
        """,
        last="y = MatMul(tail, w)",
        end=[np.iinfo(np.int64).max],
        zero=[0],
        nothing=0.0,
        w=weights(8, 5),
    )
    return Staging(
        *files,
        witness={"states": fixed(12, 8), "start": np.int64([-2])},
        ordinary=lambda rng: {"states": noise(rng, 12, 8), "start": rng.integers(12, size=1)},
    )


@report(ONNX, "https://github.com/deepinsight/insightface/pull/1593")
def batch_joined_to_anchors():
    """A detector's reshape was traced with one image, so the anchors of a larger batch all go to the first."""
    files = onnx_files(
        "(float[batch,4,10,10] features) => (float[images,anchors,2] y)",
        first="logits = Conv<pads=[1,1,1,1]>(features, w) scores = Sigmoid(logits)",
        before="cells = Transpose<perm=[0,2,3,1]>(scores) y = Reshape(cells, each_image)",
        faulty="cells = Transpose<perm=[0,2,3,1]>(scores) y = Reshape(cells, one_image)",
        twin="planes = Reshape(scores, flat_planes) y = Transpose<perm=[0,2,1]>(planes)",
        w=weights(2, 4, 3, 3),
        each_image=[0, 100, 2],
        one_image=[1, -1, 2],
        flat_planes=[0, 2, 100],
    )
    return Staging(
        *files,
        witness={"features": fixed(2, 4, 10, 10)},
        ordinary=lambda rng: {"features": noise(rng, 1, 4, 10, 10)},
    )
