import numpy as np
import pytest

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.loading import open_model
from graphcheck.engines.model import Encoding
from graphcheck.errors import GraphcheckError, InvalidModelError
from graphcheck.formats.onnx_lowering import lower
from graphcheck.ir import GraphBuilder, Quantization
from graphcheck.ir.graph import EntryPoint
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.interface.pairing import LostInterface, pair
from graphcheck.verify.options import Options
from tests.verify.interfaces import as_file, drawn, model_of, onnx_model, values_of, weights


class Converted(GraphModel):
    """A graph that presents itself as TFLite does: another format, whose int8 inputs are codes."""

    format, has_open_ends, has_ordered_ends = "tflite", False, False

    def encoding(self, tensor):
        return Encoding.fixed(Quantization(0.5, 10, -128, 127)) if self.static(tensor).dtype.name == "int8" else None


def parallel(inputs, outputs, shapes, kind=GraphModel, dtype="float32"):
    g = GraphBuilder()
    made = [g.Identity(g.input(name, shape, dtype)) for name, shape in zip(inputs, shapes, strict=True)]
    return kind(g.build(**dict(zip(outputs, made, strict=True))))


def links(pairing):
    return {link.before: link.after for link in (*pairing.inputs, *pairing.outputs)}


def test_names_match_as_converters_respell_them():
    before = parallel(["a", "b"], ["y", "z"], [(2,), (2,)])
    after = parallel(["serving_default_b", "serving_default_a"], ["z", "y"], [(2,), (2,)], Converted)
    assert links(pair(before, after, Options())) == {
        "a": "serving_default_a",
        "b": "serving_default_b",
        "y": "y",
        "z": "z",
    }
    onnx = onnx_model([("Tanh", ["x:0"], "y:0")], {"x:0": [2, 8]}, {"y:0": [2, 8]})
    assert links(pair(model_of(), onnx, Options())) == {"x": "x:0", "y": "y:0"}


def test_across_formats_shapes_match_in_any_order():
    before = parallel(["a", "b"], ["y", "z"], [(2,), (3,)])
    pairing = pair(before, parallel(["p", "q"], ["r", "s"], [(3,), (2,)], Converted), Options())
    assert links(pairing) == {"a": "q", "b": "p", "y": "s", "z": "r"}
    assert "matched the input 'a' with 'q' by shape" in pairing.notes


def test_position_settles_a_tie_unless_the_format_reorders():
    before = parallel(["a", "b"], ["y", "z"], [(2,), (2,)])
    onnx = onnx_model([("Neg", ["p"], "r"), ("Neg", ["q"], "s")], {"p": [2], "q": [2]}, {"r": [2], "s": [2]})
    assert links(pair(before, onnx, Options())) == {"a": "p", "b": "q", "y": "r", "z": "s"}
    with pytest.raises(GraphcheckError, match=r"'y' float32\[2\], 'z' float32\[2\].*'r' float32\[2\], 's'") as raised:
        pair(before, parallel(["a", "b"], ["r", "s"], [(2,), (2,)], Converted), Options())
    assert not isinstance(raised.value, InvalidModelError)


def test_numbered_results_match_by_number():
    before = parallel(["a", "b"], ["Identity_7", "Identity_8"], [(2,), (2,)])
    g = GraphBuilder()
    g.IdentityN([g.input("a", (2,)), g.input("b", (2,))], name="PartitionedCall")
    found = links(pair(before, Converted(g.build("PartitionedCall:1", "PartitionedCall")), Options()))
    assert (found["Identity_7"], found["Identity_8"]) == ("PartitionedCall", "PartitionedCall:1")


def test_the_real_output_is_taken_over_an_inner_tensor_of_the_same_name():
    after = onnx_model([("Tanh", ["x"], "y"), ("Neg", ["y"], "out")], {"x": [2, 8]}, {"out": [2, 8]})
    assert links(pair(model_of(), after, Options()))["y"] == "out"
    with pytest.raises(LostInterface, match="lost the output 'y'; its outputs are 'out'"):
        pair(onnx_model([("Tanh", ["x"], "y")], {"x": [2, 8]}, {"y": [2, 8]}), after, Options())


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (parallel(["x"], ["z"], [(2, 8)]), "lost the output 'y'"),
        (model_of(name="w"), "lost the input 'x'"),
        (model_of(lambda g, x: g.Add(x, g.input("new", ()))), "needs the input 'new'"),
        (model_of(shape=(2, 9)), r"takes float32\[2,9\] for the input 'x'"),
        (model_of(lambda g, x: g.Cast(x, DstT="float32"), dtype="int32"), r"takes int32\[2,8\]"),
    ],
)
def test_a_changed_interface_is_a_finding(after, message):
    with pytest.raises(LostInterface, match=message):
        pair(model_of(), after, Options())


@pytest.mark.parametrize("damage", [{"inputs": ("gone",)}, {"inputs": ()}, {"op": "GatherV2"}, {"inputs": ("y",)}])
def test_an_invalid_after_is_reported_as_such(damage):
    graph = model_of().graph
    with pytest.raises(InvalidModelError):
        pair(model_of(), GraphModel(graph.with_node(graph["y"].but(**damage))), Options())


def test_a_name_that_before_lacks_is_no_finding():
    with pytest.raises(GraphcheckError) as raised:
        pair(model_of(), model_of(), Options(outputs=["nothing"]))
    assert not isinstance(raised.value, InvalidModelError)


def test_an_input_that_no_output_needs_may_go():
    pairing = pair(parallel(["x", "spare"], ["y", "z"], [(2, 8), ()]), model_of(), Options(outputs=["y"]))
    assert (pairing.before_inputs, links(pairing)) == (("x", "spare"), {"x": "x", "y": "y"})


def test_a_constant_graph_may_be_folded():
    g, folded = GraphBuilder(), GraphBuilder()
    before, after = as_file(g, y=g.Neg(g.const(weights(3)))), as_file(folded, y=folded.const(-weights(3)))
    assert pair(before, after, Options()).before_inputs == ()


def test_a_size_that_after_fixes_is_used_and_noted():
    before, after = model_of(shape=(None, 8)), model_of(shape=(1, 8))
    assert pair(before, after, Options()).scope == ("'x' of the shape [1,8]",)
    assert {sample.values["x"].shape for sample in drawn(before, after)} == {(1, 8)}
    rows = [sample.values["x"] for sample in drawn(before, after, data={"x": weights(3, 8)})[:3]]
    np.testing.assert_array_equal(np.concatenate(rows), weights(3, 8))


def test_a_layout_change_must_be_stated():
    before = model_of(shape=(1, 4, 5, 3))
    after = onnx_model([("Tanh", ["x"], "y")], {"x": [1, 3, 4, 5]}, {"y": [1, 3, 4, 5]})
    with pytest.raises(GraphcheckError, match="give --layout nchw"):
        pair(before, after, Options())
    pairing = pair(before, after, Options(layout="NCHW"))
    ours, theirs = pairing.feeds({"x": weights(1, 4, 5, 3)})
    result = after.run(theirs, ["y"])["y"].transpose(pairing.outputs[0].axes)
    np.testing.assert_allclose(result, before.run(ours, ["y"])["y"], atol=1e-6)


def test_a_scalar_may_become_a_vector_of_one_across_formats():
    pairing = pair(model_of(shape=()), parallel(["x"], ["y"], [(1,)], Converted), Options())
    assert [feeds["x"].shape for feeds in pairing.feeds({"x": np.array(1, np.float32)})] == [(), (1,)]


def test_a_quantized_input_is_encoded_and_declares_the_domain():
    before, after = model_of(shape=(3,)), parallel(["x"], ["y"], [(3,)], Converted, "int8")
    codes = pair(before, after, Options()).feeds({"x": np.array([0, 1, 500], np.float32)})[1]["x"]
    assert (codes.dtype, codes.tolist()) == (np.int8, [10, 12, 127])
    values = values_of(drawn(before, after))
    assert -69 <= values.min() < -20
    assert 20 < values.max() <= 58.5


def test_codes_given_for_a_quantized_before_reach_it_unchanged():
    before, codes = parallel(["x"], ["y"], [(3,)], Converted, "int8"), np.array([-128, 10, 127], np.int8)
    options = Options(data={"x": codes})
    ours, theirs = pair(before, model_of(shape=(3,)), options).feeds(drawn(before, data=options.data)[0].values)
    assert (ours["x"].tolist(), theirs["x"].tolist()) == (codes.tolist(), [-69, 0, 58.5])


def test_a_fixed_size_on_which_before_cannot_run_is_a_finding():
    before, after = (model_of(lambda g, x: g.MatMul(x, weights(8, 2)), shape) for shape in (None, (1, 5)))
    with pytest.raises(LostInterface, match=r"takes only \[1,5\] for 'x', on which the graph does not run"):
        pair(before, after, Options())


def test_an_after_that_starts_inside_before_names_the_option():
    before, after = model_of(lambda g, x: g.Tanh(g.Neg(x, name="inner"))), model_of(name="inner")
    with pytest.raises(LostInterface, match=r"lost the input 'x'.*give --inputs inner"):
        pair(before, after, Options())
    assert links(pair(before, after, Options(inputs=["inner"]))) == {"inner": "inner", "y": "y"}


def test_a_saved_model_matches_the_graph_that_tensorflow_froze_from_it():
    saved = parallel(["serving_default_x"], ["StatefulPartitionedCall"], [(2, 8)])
    assert links(pair(saved, model_of(), Options())) == {"serving_default_x": "x", "StatefulPartitionedCall": "y"}


@pytest.mark.parametrize(("order", "verdict"), [(1, "equivalent"), (-1, "different")])
def test_onnx_outputs_that_are_named_as_the_keys_are_paired_by_them(order, verdict):
    g = GraphBuilder()
    x = g.input("x", (2, 3))
    keys = EntryPoint("serving_default", {"x": x}, {"a": g.Tanh(x), "b": g.Sin(x), "renamed": g.Cos(x)})
    graph = g.build(*keys.outputs.values()).but(entry_point=keys)
    exported = lower(
        graph, graph.inputs, graph.outputs, names=dict(zip(graph.outputs, [*"ab"[::order], "c"], strict=True))
    )
    assert compare_models(open_model(graph), open_model(exported), Options()).verdict == verdict
