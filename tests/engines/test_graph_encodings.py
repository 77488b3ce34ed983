import numpy as np
import pytest

from graphcheck.engines.graph_encodings import graph_encodings
from graphcheck.engines.model import Held
from graphcheck.engines.reference import Interpreter
from graphcheck.ir import Annotation, GraphBuilder, Quantization

X = np.random.default_rng(0).uniform(-3, 3, (6, 4)).astype(np.float32)
PER_CHANNEL = [-1.0, -2.0, 0.0, -3.0], [1.0, 0.5, 2.0, 3.0]


def observed(graph, tensor, *others):
    """The tensor's grid, and the values of a run."""
    encoding = graph_encodings(graph)[tensor]
    values = Interpreter(graph).run({"x": X}, [tensor, *encoding.needs, *others])
    return encoding.read({name: values[name] for name in (tensor, *encoding.needs)}), values


def measured(g, x):
    return g.outputs(g.QuantizeV2(x, g.Min(x, [0, 1]), g.Max(x, [0, 1]), T="quint8", mode="MIN_FIRST"))


@pytest.mark.parametrize("dtype", ["quint8", "qint8", "quint16", "qint16"])
@pytest.mark.parametrize(
    ("ends", "attrs"),
    [
        ((-1.0, 1.0), {"mode": "MIN_FIRST"}),
        ((-1.3, 2.0), {"mode": "MIN_COMBINED"}),
        ((-2.0, 1.0), {"mode": "SCALED", "narrow_range": True}),
        (PER_CHANNEL, {"mode": "SCALED", "axis": 1}),
        (PER_CHANNEL, {"mode": "MIN_COMBINED", "axis": 1}),
    ],
)
def test_codes_mean_what_their_reader_makes_of_them(dtype, ends, attrs):
    g = GraphBuilder()
    codes = g.QuantizeV2(g.input("x", X.shape), -2.0, 2.0, T=dtype)
    quantization, values = observed(g.build(y=g.Dequantize(codes, *ends, **attrs)), codes, "y")

    np.testing.assert_allclose(quantization.decode(values[codes]), values["y"], atol=1e-6)


def test_an_empty_range_stands_for_its_one_value():
    g = GraphBuilder()
    codes = g.const([0, 255], "quint8")
    quantization, values = observed(g.build(g.input("x", X.shape), g.Dequantize(codes, 3.0, 3.0)), codes)

    np.testing.assert_allclose(quantization.decode(values[codes]), [3, 3])


def test_constants_and_placeholders_get_a_static_range_from_a_distant_reader():
    g = GraphBuilder()
    table, fed = g.const([[0, 255]], "quint8"), g.input("fed", (1, 2), "quint8")
    rows = g.Identity(g.GatherV2(g.ConcatV2([table, fed], 0), [1], 0))
    encodings = graph_encodings(g.build(y=g.Dequantize(rows, g.Identity(g.const(0.0)), 51.0, mode="MIN_FIRST")))

    assert len(encodings) == 5
    for tensor in (table, fed):
        assert (encodings[tensor].held, encodings[tensor].needs, encodings[tensor].dynamic) == (Held.CODES, (), False)
        np.testing.assert_allclose(encodings[tensor].read({}).decode(np.array([0, 255])), [0, 51])


@pytest.mark.parametrize("frozen", [False, True])
def test_a_range_is_dynamic_until_it_is_frozen(frozen):
    g = GraphBuilder()
    (a, *a_ends), (b, *b_ends) = measured(g, g.input("x", X.shape)), measured(g, g.const(X.T))
    wide = g.outputs(g.QuantizedMatMul(a, b, *a_ends, *b_ends))
    ends = (-30.0, 30.0) if frozen else g.outputs(g.RequantizationRange(*wide))
    narrow = g.outputs(g.Requantize(*wide, *ends, out_type="quint8"))
    graph = g.build(y=g.QuantizedRelu(*narrow))
    encodings = graph_encodings(graph)

    assert [encodings[each].dynamic for each in (a, b, wide[0], narrow[0], "y")] == [
        True,
        False,
        True,
        *[not frozen] * 2,
    ]
    for tensor, expected in ((wide[0], X @ X.T), ("y", np.maximum(X @ X.T, 0))):
        quantization, values = observed(graph, tensor)
        np.testing.assert_allclose(quantization.decode(values[tensor]), expected, atol=0.3)


ROUNDERS = {
    "args": lambda g, x: g.FakeQuantWithMinMaxArgs(x, min=-0.7, max=2, num_bits=4, narrow_range=True),
    "vars": lambda g, x: g.FakeQuantWithMinMaxVars(x, -1.0, 1.0),
    "per channel": lambda g, x: g.FakeQuantWithMinMaxVarsPerChannel(x, *PER_CHANNEL),
    "given": lambda g, x: g.QuantizeAndDequantizeV2(x, -1.0, 2.0, range_given=True),
    "measured": lambda g, x: g.QuantizeAndDequantizeV4(x, [0.0] * 6, [0.0] * 6, axis=0, num_bits=5),
    "bits as an operand": lambda g, x: g.QuantizeAndDequantizeV3(x, 0.0, 2.0, 3, signed_input=False),
    "range as attributes": lambda g, x: g.QuantizeAndDequantize(x, range_given=True, input_min=-1, input_max=1),
}


@pytest.mark.parametrize("name", ROUNDERS)
def test_fake_quantized_values_are_the_nearest_on_their_grid(name):
    g = GraphBuilder()
    graph = g.build(y=ROUNDERS[name](g, g.input("x", X.shape)))
    encoding, (quantization, values) = graph_encodings(graph)["y"], observed(graph, "y")

    assert (encoding.held, encoding.dynamic) == (Held.ROUNDED, name == "measured")
    steps = np.rint(X.clip(*quantization.limits(2)) / quantization.spacing(2))
    np.testing.assert_allclose(values["y"], steps * quantization.spacing(2), atol=1e-6)


def test_annotations_are_encodings():
    g, quantization = GraphBuilder(), Quantization(0.5, 3, 0, 255)
    graph = g.build(g.input("x", (2,), "uint8")).but(annotations={"x": Annotation(quantization=quantization)})

    assert graph_encodings(graph)["x"].read({}) == quantization
