from pathlib import Path

import numpy as np
import pytest

from graphcheck.engines.reference import Interpreter, Session
from graphcheck.errors import GraphcheckError
from graphcheck.formats.loading import load_graph
from graphcheck.ir import GraphBuilder
from graphcheck.ir.validation import problems
from graphcheck.passes.driver import apply
from graphcheck.passes.pipeline import run_pipeline
from graphcheck.passes.transforms.calibration import calibrate_requantization_ranges, freeze_requantization_ranges
from graphcheck.passes.transforms.logging import insert_logging
from graphcheck.passes.transforms.quantize_nodes import quantize_nodes

DEMO = Path(__file__).parents[3] / "cases" / "demo"
RANGE = "fc/eightbit/requant_range"
DATA = [{"x": x} for x in np.random.default_rng(0).uniform(-1, 1, (40, 4, 8)).astype(np.float32)]


def quantized_layer(**arguments):
    g = GraphBuilder()
    weights = np.random.default_rng(1).normal(size=(8, 8)).astype(np.float32)
    graph = g.build(y=g.Relu(g.MatMul(g.input("x", (4, 8)), g.const(weights), name="fc")))
    return apply(quantize_nodes(**arguments), graph).graph


def record(low, high, node=RANGE):
    return f";{node}__print__;__requant_min_max:[{low}][{high}]\n"


def frozen_range(graph):
    return tuple(float(graph[f"{RANGE}/frozen_{end}"].literal.array) for end in ("min", "max"))


def logged_lines(graph, data):
    lines = []
    session = Session(log=lines.append)
    for feeds in data:
        Interpreter(graph).run(feeds, graph.outputs, session=session)
    return lines


@pytest.fixture
def freeze(tmp_path):
    def from_text(text, encoding="utf-8", **percentiles):
        path = tmp_path / "ranges.log"
        path.write_bytes(text.encode(encoding))
        return apply(freeze_requantization_ranges(min_max_log_file=str(path), **percentiles), quantized_layer())

    return from_text


LOG = "".join(record(-size, size) for size in np.random.default_rng(0).permutation(40) + 1)


@pytest.mark.parametrize(
    ("percentiles", "expected"),
    [
        ({}, (-38, 39)),
        ({"min_percentile": 0, "max_percentile": 0}, (-40, 40)),
        ({"min_percentile": 1.25, "max_percentile": 50}, (-39, 21)),
        ({"min_percentile": 100, "max_percentile": 100}, (-1, 1)),
    ],
)
def test_percentiles_pick_sorted_records(freeze, percentiles, expected):
    assert frozen_range(freeze(LOG, **percentiles).graph) == expected


def test_the_constants_take_the_place_of_the_measurement(freeze):
    applied = freeze(LOG)

    assert applied.graph["fc/eightbit/requantize"].inputs[3:] == (f"{RANGE}/frozen_min", f"{RANGE}/frozen_max")
    assert "RequantizationRange" not in applied.graph.compute_ops()
    assert applied.remarks == ["froze 1 range; 2 of 40 logged records reach beyond the frozen ranges"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_logs_are_read_as_users_save_them(freeze, encoding, line_end):
    text = record(-1, "2e0") + "café [1][2]\n" + "I0101 logging_ops.cc:79] " + record("-3.5", 1) + record("-", "")
    applied = freeze(text.replace("\n", line_end), encoding, min_percentile=0)

    assert frozen_range(applied.graph) == (-3.5, 2)


@pytest.mark.parametrize(
    ("text", "percentiles", "message"),
    [
        ("nothing to see\n", {}, "holds no range records"),
        (record(-1, 1, "elsewhere"), {}, "'elsewhere', which is not in"),
        (record(-1, 1, "fc/eightbit"), {}, "is a QuantizedMatMul, not a RequantizationRange"),
        (record(0, 0), {}, "the range 0 to 0"),
        (record(1, 2), {}, "the range 1 to 2"),
        (record(-1, "inf"), {}, "the range -1 to inf"),
        (LOG, {"min_percentile": 101}, "min_percentile must be from 0 to 100"),
        (LOG, {"max_percentile": -1}, "max_percentile must be from 0 to 100"),
    ],
    ids=["empty", "absent", "other op", "no width", "positive", "infinite", "above 100", "below 0"],
)
def test_unusable_logs_and_percentiles_are_errors(freeze, text, percentiles, message):
    with pytest.raises(GraphcheckError, match=message):
        freeze(text, **percentiles)


def test_a_max_percentile_counted_from_the_bottom_is_questioned(freeze):
    assert "did you mean 5 rather than 95?" in freeze(LOG, max_percentile=95).remarks[0]


def test_calibrating_gives_what_logging_and_freezing_give_with_zero_on_a_code(freeze):
    logging = insert_logging(op=["RequantizationRange"], show_name=True, message="__requant_min_max:")
    lines = logged_lines(apply(logging, quantized_layer()).graph, DATA)
    calibrated = apply(
        calibrate_requantization_ranges(min_percentile=5, max_percentile=5), quantized_layer(), data=DATA
    )

    assert len(lines) == len(DATA)
    (low, high), logged = frozen_range(calibrated.graph), frozen_range(freeze("\n".join(lines)).graph)
    assert (low, high) == pytest.approx(logged, rel=0.01)
    zero_point = 255 * low / (low - high)
    assert zero_point == pytest.approx(round(zero_point), abs=1e-4)


@pytest.mark.parametrize("percentile", [0, 30])
def test_calibration_reports_how_much_it_clips(percentile):
    graph = quantized_layer()
    percentiles = {"min_percentile": percentile, "max_percentile": percentile}
    applied = apply(calibrate_requantization_ranges(**percentiles), graph, data=DATA)

    low, high = frozen_range(applied.graph)
    runs = [Interpreter(graph).run(feeds, graph["fc/eightbit"].outputs).values() for feeds in DATA]
    reals = np.array([codes * (top / 2**31) for codes, _, top in runs])
    outside = np.count_nonzero(np.abs(reals - reals.clip(low, high)) > (high - low) / 510)
    assert bool(outside) == bool(percentile)
    assert f" {outside} of 1,280 values" in applied.remarks[0]


def test_real_data_is_encoded_for_a_quantized_input():
    plain, coded = (
        frozen_range(apply(calibrate_requantization_ranges, graph, data=DATA).graph)
        for graph in (quantized_layer(), quantized_layer(input_min=-1, input_max=1))
    )

    assert coded == pytest.approx(plain, rel=0.02)


def test_calibration_without_data_says_how_to_give_it():
    with pytest.raises(GraphcheckError, match="--data"):
        apply(calibrate_requantization_ranges, quantized_layer())


def test_logging_prints_only_the_outputs_that_are_read():
    g = GraphBuilder()
    parts = g.outputs(g.Split(0, g.input("x", (3,)), num_split=3, name="parts"))
    logging = insert_logging(op=["Split"], show_op=True, show_name=True, message="got ", first_n=1)
    graph = apply(logging, g.build(y=g.Sub(parts[2], parts[1]))).graph

    assert list(problems(graph)) == []
    assert logged_lines(graph, [{"x": np.float32([1, 2, 3.5])}] * 2) == [";Split;;parts__print__;got [2][3.5]"]


def test_logging_passes_over_resource_handles():
    g = GraphBuilder()
    applied = apply(insert_logging, g.build(y=g.Neg(g.ReadVariableOp(g.variable("v", [2.0]), dtype="float32"))))

    assert applied.refusals == ["its result is not of a type that can be printed"]
    assert logged_lines(applied.graph, [{}]) == ["[2]"]


def test_the_demo_model_keeps_its_accuracy_when_quantized_and_calibrated():
    graph, test = load_graph(DEMO / "digits.pb"), np.load(DEMO / "test.npz")
    data = [dict(np.load(DEMO / "calibration.npz"))]
    *_, last = run_pipeline("calibrated", graph, ["image"], ["probabilities"], data=data)

    def accuracy(model):
        probabilities = Interpreter(model).run({"image": test["image"]}, ["probabilities"])["probabilities"]
        return np.mean(probabilities.argmax(1) == test["label"])

    assert {"Conv2D", "MatMul", "FusedBatchNormV3", "RequantizationRange"}.isdisjoint(last.graph.compute_ops())
    assert accuracy(graph) > 0.97
    assert accuracy(last.graph) >= accuracy(graph) - 0.01
