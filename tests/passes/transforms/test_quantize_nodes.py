from collections import Counter

import numpy as np
import pytest

import graphcheck.fuzz.patterns  # noqa: F401
from graphcheck.engines.reference import Interpreter, Session
from graphcheck.errors import GraphcheckError
from graphcheck.formats import graphdef
from graphcheck.fuzz.sketch import registered_patterns, sample_data
from graphcheck.ir import DType, GraphBuilder
from graphcheck.ir.validation import problems
from graphcheck.passes.driver import apply
from graphcheck.passes.registry import PASSES
from graphcheck.passes.transforms.quantize_nodes import quantize_nodes

PATTERNS = [each for each in registered_patterns() if each.function.__module__.endswith(".quantizing")]
every_pattern = pytest.mark.parametrize(
    "pattern", PATTERNS, ids=lambda each: f"{each.pass_name}-{each.function.__name__}"
)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


X = normal(16, 8)
ROUNDING_ERROR = 0.08
"""A few layers in eight bits stay within this share of the result; a wrong axis or range does not."""


def run(graph, **feeds):
    return Interpreter(graph).run(feeds, graph.outputs, session=Session(log=lambda line: None))[graph.outputs[0]]


def relative_error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def quantized(build, **arguments):
    """The graph of `build(g, x)` after the pass, once it is known to be valid and close to the float one."""
    g = GraphBuilder()
    graph = g.build(y=g.Identity(build(g, g.input("x", X.shape))))
    result = apply(quantize_nodes(**arguments), graph).graph
    assert list(problems(result)) == []
    assert relative_error(run(result, x=X), run(graph, x=X)) < ROUNDING_ERROR
    return result


def dense(g, x, name="fc"):
    product = g.MatMul(x, g.const(normal(8, 8, seed=len(g.nodes)) / 3), name=f"{name}/MatMul")
    return g.BiasAdd(product, g.const(normal(8)), name=f"{name}/BiasAdd")


def two_layers(g, x):
    return dense(g, g.Identity(g.Relu(dense(g, x, "fc1"))), "fc2")


def counts(graph):
    return Counter(graph.compute_ops())


def results(pattern, seeds):
    for seed in range(seeds):
        drawn = pattern.seeded(seed)
        result = apply(PASSES[pattern.pass_name](**drawn.arguments), drawn.graph, data=drawn.data).graph
        yield drawn.graph, result, sample_data(drawn.graph, 1)[0]


# That one also rounds to as few as one value.
@pytest.mark.parametrize(
    "pattern",
    [each for each in PATTERNS if each.function.__name__ != "weights_on_a_grid"],
    ids=lambda each: each.function.__name__,
)
def test_results_stay_close_to_the_original(pattern):
    for before, after, feeds in results(pattern, 6):
        assert relative_error(run(after, **feeds), run(before, **feeds)) < ROUNDING_ERROR


@every_pattern
def test_tensorflow_loads_and_runs_the_results(tf, pattern):
    for _, after, feeds in results(pattern, 3):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graphdef.to_bytes(after)), name="")
            expected = session.run(f"{after.outputs[0]}:0", {f"{name}:0": value for name, value in feeds.items()})
        np.testing.assert_allclose(run(after, **feeds), expected, atol=np.ptp(expected) / 200)


def test_codes_pass_from_layer_to_layer_under_the_usual_names():
    graph = quantized(two_layers)

    assert counts(graph)["Dequantize"] == 1
    assert counts(graph)["QuantizeV2"] == 5  # The input, and each layer's weights and bias.
    assert graph["fc2/BiasAdd"].inputs[0] == "fc2/BiasAdd/eightbit/requantize"
    assert graph["fc1/MatMul/eightbit"].inputs[0] == "fc1/MatMul_eightbit/x/quantize"
    assert graph["fc1/MatMul/eightbit/requant_range"].op == "RequantizationRange"


def test_a_second_run_changes_nothing():
    assert not apply(quantize_nodes, quantized(lambda g, x: two_layers(g, g.Squeeze(x)))).changed


def test_a_tensor_with_several_readers_is_quantized_once():
    assert counts(quantized(lambda g, x: g.Sub(g.Mul(x, x), g.Relu(x))))["QuantizeV2"] == 1


def test_ignored_ops_stay_in_float():
    ops = counts(quantized(two_layers, ignore_op=["BiasAdd", "Relu"]))

    assert (ops["BiasAdd"], ops["Relu"], ops["QuantizedMatMul"]) == (2, 1, 2)


def test_a_fallback_range_replaces_every_measured_one():
    graph = quantized(two_layers, fallback_min=-6, fallback_max=6)

    assert "RequantizationRange" not in counts(graph)
    assert len({node.inputs[3:] for node in graph if node.op == "Requantize"}) == 1


@pytest.mark.parametrize(("dtype", "mode"), [("quint8", "MIN_COMBINED"), ("quint8", "SCALED"), ("qint8", "MIN_FIRST")])
def test_codes_of_another_mode_or_type_are_not_reused(dtype, mode):
    def build(g, x):
        return g.Relu(g.Dequantize(*g.outputs(g.QuantizeV2(x, -4.0, 4.0, T=dtype, mode=mode)), mode=mode))

    assert counts(quantized(build))["QuantizeV2"] == 2


@pytest.mark.parametrize("between", ["Identity", "Relu", "Relu6"])
def test_a_trained_range_becomes_the_range_of_the_layer(between):
    graph = quantized(lambda g, x: g.FakeQuantWithMinMaxVars(g.op(between, dense(g, x)), 0.0, 2.0))

    assert [graph[end].literal.array for end in graph["fc/BiasAdd/eightbit/requantize"].inputs[3:]] == [0, 2]
    assert counts(graph)["QuantizeV2"] == 3


UNHOISTABLE = {
    "sigmoid": lambda g, y: g.FakeQuantWithMinMaxVars(g.Sigmoid(y), 0.0, 1.0),
    "another reader": lambda g, y: g.Sub(g.FakeQuantWithMinMaxVars(y, 0.0, 1.0), y),
    "six bits": lambda g, y: g.FakeQuantWithMinMaxVars(y, -1.0, 1.0, num_bits=6),
    "a range that varies": lambda g, y: g.FakeQuantWithMinMaxVars(y, -1.0, g.Max("x", [0, 1])),
}


@pytest.mark.parametrize("tail", UNHOISTABLE.values(), ids=UNHOISTABLE)
def test_a_trained_range_is_not_moved_where_it_would_clip_something_else(tail):
    assert "fc/BiasAdd/eightbit/requant_range" in quantized(lambda g, x: tail(g, dense(g, x))).nodes


def test_a_mask_made_at_run_time_is_added_in_float():
    def attention(g, x):
        mask = g.Mul(g.Cast(g.Less(x, -1.0), DstT="float32"), -1e4)
        return g.Softmax(g.Reshape(g.AddV2(dense(g, x), mask), [-1, 8]))

    assert {"AddV2", "Reshape", "QuantizedMatMul"} <= counts(quantized(attention)).keys()


@pytest.mark.parametrize("fill", [0, 1], ids=["all zero", "all negative"])
def test_a_layer_with_no_positive_result_gives_zeros(fill):
    g = GraphBuilder()
    hidden = g.Relu(g.MatMul(g.input("x", (1, 2)), g.const([[-1.0, -2.0], [-3.0, -1.0]])))
    graph = apply(quantize_nodes, g.build(y=g.MatMul(hidden, g.const(normal(2, 2))))).graph

    np.testing.assert_allclose(run(graph, x=np.full((1, 2), fill, np.float32)), 0, atol=1e-3)


@pytest.mark.parametrize("taken", [False, True])
def test_weights_shared_by_two_branches_serve_either(taken):
    def branches(g, x):
        weights = g.const(normal(8, 8))
        sides = g.outputs(g.Switch(x, taken))
        return g.Merge([g.MatMul(side, weights, transpose_b=bool(port)) for port, side in enumerate(sides)])

    assert counts(quantized(branches))["QuantizedMatMul"] == 2


def test_an_input_range_retypes_only_the_data():
    g = GraphBuilder()
    rows = g.GatherV2(dense(g, g.input("x", X.shape)), g.input("rows", (2,), "int32"), 0)
    graph = g.build(y=g.Mul(rows, g.input("gain", ())))
    applied = apply(quantize_nodes(input_min=0, input_max=2.55), graph)

    assert list(map(applied.graph.dtype, graph.inputs)) == [DType.quint8, DType.int32, DType.float32]
    assert applied.graph["fc/MatMul/eightbit"].inputs[0] == "x"
    assert applied.remarks == ["the input x now takes quint8 codes for 0 to 2.55"]
    codes, others = np.arange(128, dtype=np.uint8).reshape(X.shape), {"rows": np.int32([3, 9]), "gain": X[0, 0, ...]}
    assert (
        relative_error(run(applied.graph, x=codes, **others), run(graph, x=codes / np.float32(100), **others))
        < ROUNDING_ERROR
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_min": 0}, "input_min and input_max go together"),
        ({"fallback_max": 1}, "fallback_min and fallback_max go together"),
        ({"input_min": 1, "input_max": 1}, "must be below input_max"),
        ({"fallback_min": np.nan, "fallback_max": 1}, "must be below fallback_max"),
        ({"fallback_min": 1, "fallback_max": 2}, "must not be above 0"),
        ({"ignore_op": ["Biasadd"]}, "did you mean 'BiasAdd'"),
    ],
)
def test_bad_arguments_are_errors(arguments, message):
    with pytest.raises(GraphcheckError, match=message):
        quantized(two_layers, **arguments)
