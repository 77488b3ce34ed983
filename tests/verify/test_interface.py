import numpy as np
import pytest
from onnx import numpy_helper

from graphcheck.engines.graph_model import GraphModel
from graphcheck.errors import GraphcheckError
from graphcheck.ir import GraphBuilder
from graphcheck.verify.interface.choosing import choose_interface
from graphcheck.verify.options import Options
from tests.verify.interfaces import as_file, conv, model_of, onnx_model, weights


def chosen(model, **stated):
    return choose_interface(model, Options(**stated))


def shapes_of(model, **stated):
    return {name: spec.shape for name, spec in chosen(model, **stated).specs.items()}


@pytest.mark.parametrize("loss", ["op", "by hand"])
def test_training_savers_and_summaries_are_left_out(loss):
    g = GraphBuilder()
    x, labels = g.input("x", (None, 4)), g.input("wanted", (None, 3))
    w = g.VariableV2(name="w", shape=(4, 3), dtype="float32")
    logits = g.MatMul(x, g.Identity(w), name="logits")
    error = g.SoftmaxCrossEntropyWithLogits(logits, labels) if loss == "op" else g.Square(g.Sub(logits, labels))
    g.ScalarSummary(g.const(b"error"), g.Mean(error, [0]))
    g.Shape(logits, name="gradients/Shape")
    step = g.ApplyGradientDescent(w, 0.1, g.MatMul(x, error, transpose_a=True, name="gradients/MatMul"))
    g.NoOp(name="train", controls=[step])
    path = g.input("saver_filename", (), "string")
    g.Identity(path, name="save/done", controls=[g.SaveV2(path, g.const([b"w"]), g.const([b""]), [w])])
    interface = chosen(as_file(g))
    assert (interface.inputs, interface.outputs) == (("x",), ("logits",))
    assert interface.notes == ("chose the inputs 'x'", "chose the outputs 'logits'")


def test_every_result_of_the_last_nodes_is_an_output():
    g = GraphBuilder()
    x = g.input("x", (2, 4))
    g.TopKV2(x, 2, name="top")
    g.Shape(x, name="size")
    g.Neg(g.const(1.0), name="unrelated")
    assert chosen(as_file(g)).outputs == ("top", "top:1", "size")


def test_a_model_whose_only_result_is_a_loss_keeps_it():
    g = GraphBuilder()
    assert chosen(as_file(g, loss=g.Square(g.input("x", (3,))))).outputs == ("loss",)


def test_the_model_starts_after_its_decoder():
    g = GraphBuilder()
    wav = g.DecodeWav(g.input("file", (), "string"), desired_samples=800, desired_channels=1, name="wav")
    spectrogram = g.AudioSpectrogram(wav, window_size=256, stride=128)
    interface = chosen(as_file(g, y=g.Mfcc(spectrogram, "wav:1")))
    assert {name: spec.shape for name, spec in interface.specs.items()} == {"wav": (800, 1), "wav:1": ()}
    assert "16000" in str(interface.specs["wav:1"])


@pytest.mark.parametrize("with_default", [False, True])
def test_the_model_starts_after_its_input_pipeline(with_default):
    g = GraphBuilder()
    kinds = {"output_types": ["float32", "int32"], "output_shapes": [(None, 5), (None,)]}
    x = g.IteratorGetNext(g.IteratorFromStringHandle(g.input("handle", (), "string"), **kinds), name="next", **kinds)
    x = g.PlaceholderWithDefault(x, shape=(None, 5), name="x") if with_default else x
    gain = g.PlaceholderWithDefault(g.const(2.0), shape=(), name="gain")
    assert shapes_of(as_file(g, y=g.Mul(x, gain))) == {x: (4, 5)}


def test_a_graph_without_placeholders_is_fed_at_its_first_constant():
    g = GraphBuilder()
    assert chosen(as_file(g, y=g.Relu(g.MatMul(g.const(weights(2, 3), name="x"), weights(3, 3))))).inputs == ("x",)


def test_data_can_feed_any_tensor_and_the_rest_is_generated():
    g = GraphBuilder()
    hidden = g.Tanh(g.input("x", (2, 3)), name="hidden")
    model = as_file(g, y=g.Add(hidden, g.input("z", (2, 3))))
    assert chosen(model, data={"hidden:0": weights(2, 3)}).inputs == ("hidden", "z")


def flatten_to(g, x, size):
    return g.MatMul(
        g.Reshape(x, g.Pack([g.StridedSlice(g.Shape(x), [0], [1], [1], shrink_axis_mask=1), -1])), weights(size, 2)
    )


@pytest.mark.parametrize(
    ("body", "declared", "row"),
    [
        (lambda g, x: g.MatMul(x, weights(37, 2)), None, (37,)),
        (lambda g, x: conv(g, x, 3, 3, 1, 6), None, (32, 48, 1)),
        (lambda g, x: conv(g, g.Sub(x, 0.5), 3, 3, 5, 2), None, (32, 48, 5)),
        (lambda g, x: conv(g, g.Reshape(x, [-1, 9, 9, 1]), 3, 3, 1, 2), None, (9, 9, 1)),
        (lambda g, x: flatten_to(g, conv(g, x, 3, 3, 3, 2), 19 * 19 * 2), (None, None, None, 3), (21, 21, 3)),
        (lambda g, x: g.Add(x, weights(1, 7, 11)), (None, None, None), (7, 11)),
    ],
)
def test_missing_shapes_come_from_the_consumers(body, declared, row):
    assert shapes_of(model_of(body, declared))["x"][1:] == row


def test_sizes_folded_into_constants_settle_every_input():
    g = GraphBuilder()
    x, skip = g.input("x", None), g.input("skip", None)
    large = g.Conv2DBackpropInput([1, 30, 22, 1], weights(2, 2, 1, 3), x, strides=[1, 2, 2, 1], padding="SAME")
    assert shapes_of(as_file(g, y=g.Add(large, skip))) == {"x": (1, 15, 11, 3), "skip": (1, 30, 22, 1)}


def test_an_onnx_models_sizes_are_found_by_running_it():
    table = numpy_helper.from_array(weights(37, 2), "w")
    model = onnx_model([("MatMul", ["x", "w"], "y")], {"x": ["n", "k"]}, {"y": ["n", 2]}, [table])
    assert shapes_of(model)["x"][1] == 37


def test_a_shape_that_cannot_be_found_names_the_option():
    model = model_of(lambda g, x: g.MatMul(g.ConcatV2([x, x], 1), weights(2 * 1201, 2)), (None, None))
    with pytest.raises(GraphcheckError, match=r"--shape x=N,N \(with pytest, --graphcheck-shape x=N,N\)"):
        chosen(model)
    assert shapes_of(model, shapes={"x:0": (3, 1201)}) == {"x": (3, 1201)}


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"inputs": ["imag"]}, "no input 'imag'; did you mean 'image'"),
        ({"outputs": ["Y"]}, "no output 'Y'; did you mean 'y'"),
        ({"shapes": {"imag": (2, 8)}}, "did you mean 'image'"),
        ({"shapes": {"image": (3, 8)}}, r"takes only \[2,8\]"),
        ({"shapes": {"y": (2, 8)}}, "but the inputs are 'image'"),
        ({"ranges": {"image": (1, 0)}}, "the lower first"),
        ({"ranges": {"image": (0, np.inf)}}, "finite"),
    ],
)
def test_options_that_do_not_fit_are_explained(stated, message):
    with pytest.raises(GraphcheckError, match=message):
        chosen(model_of(name="image"), **stated)


def test_a_declared_interface_is_kept():
    g = GraphBuilder()
    x, _ = g.input("x", (2,)), g.input("unused", (2,))
    inner = g.Tanh(x, name="inner")
    g.Neg(inner)
    interface = chosen(GraphModel(g.build(inner)))
    assert (interface.inputs, interface.outputs, interface.notes) == (("x", "unused"), ("inner",), ())


def test_the_choice_is_made_once_for_equal_options():
    model, data = model_of(), weights(2, 8)
    read = Options(data={"x": data}).data
    first = chosen(model, data=read)
    assert chosen(model, data=read, seed=3) is first
    assert chosen(model, data={"x": data + 1}) is not first


def test_an_onnx_image_of_free_sizes_has_its_channels_first():
    filters, free = numpy_helper.from_array(weights(2, 1, 3, 3), "w"), [None] * 4
    model = onnx_model([("Conv", ["x", "w"], "y")], {"x": free}, {"y": free}, [filters])
    assert shapes_of(model)["x"][1:] == (1, 32, 48)
