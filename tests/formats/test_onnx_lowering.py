"""The ONNX lowering: layouts, names, functions and variables, and the ops whose corners ONNX defines otherwise."""

import numpy as np
import onnx
import pytest

from graphcheck.engines.loading import open_model
from graphcheck.errors import GraphcheckError, InvalidModelError, UnsupportedError
from graphcheck.formats.onnx_lowering import lower
from graphcheck.ir import DType, GraphBuilder
from tests.conformance.checks import run
from tests.conformance.draft import Example
from tests.formats.lowering_checks import behind_transposes, check_lowering

RNG = np.random.default_rng(0)
SIGNED = np.array([-7, -6, -1, 0, 1, 6, 7, 2**31 - 1], np.int32)
SPECIAL = np.array([np.nan, -np.inf, np.inf, 0, -1.5, 2.5, 1e-9, -1e-9] * 5, np.float32)


def noise(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def example_of(build, *arrays):
    g = GraphBuilder()
    feeds = {g.input(f"x{n}", array.shape, array.dtype): array for n, array in enumerate(arrays)}
    fetches = g.outputs(build(g, *feeds))
    return Example(g.build(*fetches), feeds, fetches)


def ints(*values):
    return np.array(values, np.int32)


IMAGE, BOX = noise(2, 4, 6, 8), noise(2, 3, 4)
OPS = {
    "shape": (lambda g, x: g.Shape(x), IMAGE),
    "size": (lambda g, x: g.Size(x), IMAGE),
    "rank": (lambda g, x: g.Rank(x), IMAGE),
    "reshape": (lambda g, x: g.Reshape(x, [-1, 8]), IMAGE),
    "reshape to a fed shape": (lambda g, x, shape: g.Reshape(x, shape), BOX, ints(4, -1)),
    **{f"expand at {axis}": (lambda g, x, axis=axis: g.ExpandDims(x, axis), BOX) for axis in range(-4, 4)},
    "squeeze": (lambda g, x: g.Squeeze(x, squeeze_dims=[1, -1]), noise(2, 1, 3, 1)),
    "squeeze all": (lambda g, x: g.Squeeze(x), noise(2, 1, 3, 1)),
    "transpose": (lambda g, x: g.Transpose(x, [2, 0, 1]), BOX),
    "concat": (lambda g, x: g.ConcatV2([x, noise(2, 3, 1), x], -1), BOX),
    "old concat": (lambda g, x: g.Concat(1, [x, x]), BOX),
    "pack": (lambda g, x, y: g.Pack([x, y], axis=-2), BOX, -BOX),
    "unpack": (lambda g, x: g.Unpack(x, num=3, axis=1), BOX),
    "split": (lambda g, x: g.Split(-1, x, num_split=2), BOX),
    "split with a rest": (lambda g, x: g.SplitV(x, [1, -1, 2], 2, num_split=3), IMAGE),
    "tile": (lambda g, x: g.Tile(x, [2, 1, 3]), BOX),
    "broadcast": (lambda g, x: g.BroadcastTo(x, [5, 2, 3, 4]), BOX),
    "fill": (lambda g, shape, value: g.Fill(shape, value), ints(2, 3), noise()),
    "zeros": (lambda g, x: g.ZerosLike(x), SPECIAL),
    "ones": (lambda g, x: g.OnesLike(x), SIGNED),
    "range": (lambda g, x: g.Range(9, x, -2), np.array(-2, np.int32)),
    "float range": (lambda g, x: g.Range(0.0, x, 0.1), np.array(300, np.float32)),
    **{
        f"one hot at {axis}": (lambda g, x, axis=axis: g.OneHot(x, 3, 2.0, -1.0, axis=axis), ints([-1, 0], [2, 3]))
        for axis in (-1, 0, 1)
    },
    "gather": (lambda g, x, at: g.GatherV2(x, at, 1), BOX, ints([2, 0], [1, 1])),
    "gather in a batch": (lambda g, x, at: g.GatherV2(x, at, 1, batch_dims=1), BOX, ints([2, 0], [1, 1])),
    "gather nd": (lambda g, x, at: g.GatherNd(x, at), BOX, ints([1, 2], [0, 1])),
    "where": (lambda g, x: g.Where(x), BOX > 0),
    "slice": (lambda g, x: g.Slice(x, [0, 1, 2], [-1, 2, 1]), BOX),
    "slice from a fed start": (lambda g, x, at: g.Slice(x, at, [-1, 2, 1]), BOX, ints(1, 0, 2)),
    "a fed last index": (lambda g, x, at: g.StridedSlice(x, at, [0], [1], shrink_axis_mask=1), BOX, ints(-1)),
    "reverse": (lambda g, x: g.ReverseV2(x, [0, -1]), BOX),
    "pad": (lambda g, x: g.PadV2(x, [[0, 1], [2, 0], [1, 3]], 5.0), BOX),
    "fed pads": (lambda g, x, pads: g.Pad(x, pads), BOX, ints([0, 1], [2, 0], [1, 3])),
    "reflect": (lambda g, x: g.MirrorPad(x, [[0, 1], [2, 0], [1, 3]], mode="REFLECT"), BOX),
    "symmetric": (lambda g, x: g.MirrorPad(x, [[0, 2], [3, 0], [1, 4]], mode="SYMMETRIC"), BOX),
    "depth to space": (lambda g, x: g.DepthToSpace(x, block_size=2), IMAGE),
    "space to depth": (lambda g, x: g.SpaceToDepth(x, block_size=2), IMAGE),
    "space to batch": (lambda g, x: g.SpaceToBatchND(x, [2, 3], [[1, 1], [0, 3]]), IMAGE),
    "space to batch in 1-D": (lambda g, x: g.SpaceToBatchND(x, [2], [[2, 0]]), IMAGE),
    "batch to space": (lambda g, x: g.BatchToSpaceND(x, [2, 3], [[1, 0], [2, 1]]), noise(12, 2, 3, 2)),
    "top k with ties": (lambda g, x: g.TopKV2(x, 3), np.round(IMAGE)),
    "erf": (lambda g, x: g.Sub(g.Erf(x), g.Erfc(x)), BOX),
    "floor division": (lambda g, x, y: g.FloorDiv(x, y), SIGNED[:, None], ints(-3, -1, 2, 7)),
    "floor modulo": (lambda g, x, y: g.FloorMod(x, y), SIGNED[:, None], ints(-3, -1, 2, 7)),
    "a cast there and back": (lambda g, x: g.Cast(g.Cast(x, DstT="float16"), DstT="float32"), BOX),
    "per-channel fake quant": (lambda g, x: g.FakeQuantWithMinMaxVarsPerChannel(x, [-1.0] * 4, [1.0, 2, 3, 4]), BOX),
    "an identity of an input": (lambda g, x: g.IdentityN([x, g.EnsureShape(x, shape=None)]), BOX),
    **{
        f"{op} of special values": (lambda g, x, op=op: g.op(op, x), SPECIAL)
        for op in ("Relu", "Relu6", "Elu", "Selu", "Sigmoid", "Tanh", "Softplus", "Sign", "Log1p", "Expm1", "Round")
    },
    **{
        f"{op} of special values": (lambda g, x, y, op=op: g.op(op, x, y), SPECIAL[:, None], SPECIAL)
        for op in ("Maximum", "Minimum", "DivNoNan", "FloorMod", "Pow", "NotEqual", "GreaterEqual")
    },
    "the largest of special values": (lambda g, x: g.Max(x, 1), SPECIAL.reshape(-1, 4)),
}


@pytest.mark.parametrize("name", OPS)
def test_an_op_runs_in_onnx_runtime_as_in_the_interpreter(name):
    example = example_of(*OPS[name])
    assert check_lowering(example)
    assert check_lowering(behind_transposes(example))


def test_strided_slices_with_every_mask():
    rng, lowered = np.random.default_rng(1), 0
    for turn in range(150):
        count = int(rng.integers(1, 5))
        bounds = [*rng.integers(-5, 6, (2, count)).tolist(), rng.choice([-2, -1, 1, 1, 1, 2], count).tolist()]
        names = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        masks = {f"{name}_mask": int(rng.integers(16) & rng.integers(16)) for name in names}
        example = example_of(lambda g, x, bounds=bounds, masks=masks: g.StridedSlice(x, *bounds, **masks), IMAGE)
        try:
            run(example)
        except GraphcheckError:
            continue
        lowered += check_lowering(behind_transposes(example) if turn % 2 else example)
    assert lowered > 60


@pytest.mark.parametrize(
    "case",
    [
        (lambda g, x, y: g.FloorDiv(x, y), SIGNED, SIGNED),
        (lambda g, x, at: g.GatherV2(x, at, 0), BOX, ints(-1)),
    ],
    ids=["integer division by zero", "a negative index"],
)
def test_what_tensorflow_refuses_fails_in_onnx_too(case):
    example = example_of(*case)
    with pytest.raises(InvalidModelError):
        open_model(lower(example.graph, list(example.feeds), example.fetches)).run(example.feeds, example.fetches)


def convolution_chain():
    g = GraphBuilder()
    x = g.input("image", (None, 8, 8, 3))
    y = g.Relu6(g.BiasAdd(g.Conv2D(x, noise(3, 3, 3, 4), strides=[1, 2, 2, 1], padding="SAME"), noise(4)))
    z = g.DepthwiseConv2dNative(
        g.Pad(y, [[0, 0], [1, 1], [1, 1], [0, 0]]), noise(3, 3, 4, 1), strides=[1] * 4, padding="VALID"
    )
    z = g.FusedBatchNormV3(z, noise(4), noise(4), noise(4), np.ones(4, np.float32), is_training=False)
    pooled = g.MaxPool(g.ConcatV2([g.AddV2(y, z), y], 3), ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")
    return g.build(logits=g.MatMul(g.Mean(pooled, [1, 2], name="features"), noise(8, 5)))


def test_a_convolution_chain_is_transposed_once_and_has_its_constants_folded_in():
    graph = convolution_chain()
    model = lower(graph, graph.inputs, graph.outputs)
    onnx.checker.check_model(model, full_check=True)
    ops = [node.op_type for node in model.graph.node]
    assert (ops.count("Transpose"), ops.count("Add"), ops.count("BatchNormalization")) == (1, 1, 0)
    assert check_lowering(Example(graph, {graph.inputs[0]: noise(3, 8, 8, 3)}, ["logits"]))


@pytest.mark.parametrize(("padding", "dilated"), [("VALID", True), ("SAME", False)])
def test_an_atrous_convolution_becomes_a_dilated_one(padding, dilated):
    def atrous(g, x):
        tiles = g.SpaceToBatchND(x, [2, 3], [[2, 2], [3, 6]])
        return g.BatchToSpaceND(
            g.Conv2D(tiles, noise(3, 3, 8, 2), strides=[1] * 4, padding=padding), [2, 3], [[0, 0], [0, 3]]
        )

    example = behind_transposes(example_of(atrous, IMAGE))
    assert check_lowering(example)
    nodes = lower(example.graph, list(example.feeds), example.fetches).graph.node
    assert all(node.op_type != "Reshape" for node in nodes) == dilated


def test_tensors_keep_their_names_and_free_sizes():
    graph = convolution_chain()
    model = open_model(lower(graph, graph.inputs, graph.outputs))
    assert (model.inputs, model.outputs) == (graph.inputs, ("logits",))
    assert model.static("features").shape == (None, 8)


def test_calls_are_inlined_and_variables_are_read():
    body = GraphBuilder()
    x, handle = body.input("x", None), body.input("handle", None, DType.resource)
    g = GraphBuilder()
    function = g.function("dense", body.build(body.MatMul(x, body.ReadVariableOp(handle, dtype="float32"))))
    arguments = [g.input("x", (2, 3)), g.variable("weights", noise(3, 4))]
    graph = g.build(y=g.StatefulPartitionedCall(arguments, f=function, Tout=["float32"]))
    assert [node.op_type for node in lower(graph, ["x"], ["y"]).graph.node] == ["MatMul"]
    assert check_lowering(Example(graph, {"x": noise(2, 3)}, ["y"]))


def test_every_op_without_a_lowering_is_listed_at_once():
    g = GraphBuilder()
    x = g.input("x", (4,))
    graph = g.build(y=g.Atan2(g.Cumprod(x, 0, name="product"), x, name="angle"))
    with pytest.raises(UnsupportedError, match=r"Cumprod \(node 'product'.*Atan2 \(node"):
        lower(graph, ["x"], ["y"])


def test_dropout_that_keeps_everything_is_the_identity():
    g = GraphBuilder()
    x = g.input("x", (None,))
    graph = g.build(y=g.Mul(x, g.Floor(g.AddV2(g.RandomUniform(g.Shape(x), dtype="float32"), 1.0))))
    assert check_lowering(Example(graph, {"x": noise(10_000)}, ["y"]))
