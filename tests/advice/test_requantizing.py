"""Lists that hold in a default session of ONNX Runtime, which quantizes a lone float layer again."""

import logging

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from benchmarks import outliers
from graphcheck.cli import main
from graphcheck.engines.loading import open_model
from graphcheck.verify.options import Budget, Options
from graphcheck.workflows.advising import advised

SYMMETRIC = {"extra_options": {"ActivationSymmetric": True}}


@pytest.fixture(autouse=True)
def quiet_quantizer(caplog):
    caplog.set_level(logging.ERROR)


class Quantizer:
    def __init__(self, folder, how, model, kind="dense", **settings):
        self.folder, self.how, self.model, self.settings = folder, how, model, settings
        self.inputs, self.before = outliers.examples(kind, 128, 1), folder / "float.onnx"
        onnx.save(model, self.before)

    def made(self, kept=()):
        target = self.folder / f"q{'-'.join(kept)}.onnx"
        return outliers.quantized(self.before, target, self.how, self.inputs, kept, **self.settings)

    def advice(self, max_error, already=()):
        options = Options(data={"x": self.inputs}, budget=Budget(max_error=max_error))
        return advised(open_model(self.before), open_model(self.made(already)), options)

    def error(self, kept=()):
        expected, got = (outliers.run(each, self.inputs) for each in (self.model, onnx.load(self.made(kept))))
        return np.linalg.norm(got - expected) / np.linalg.norm(expected)

    def is_undone(self, kept):
        return outliers.is_quantized_again(self.made(kept), self.inputs)


def at_fault(advice):
    return {each.name for each in advice.ranking if each.is_kept and not each.shields}


def shields(advice):
    return {each.name: each.shields for each in advice.ranking if each.shields}


@pytest.mark.parametrize("how", ["QDQ", "QOperator"])
@pytest.mark.parametrize(("kind", "budget"), [("dense", 0.1), ("conv", 0.03)])
def test_a_lone_layer_gets_one_neighbour_and_then_gives_what_was_measured(tmp_path, how, kind, budget):
    tool = Quantizer(tmp_path, how, outliers.classifier(kind, 5, 0, weights=(2,)), kind)
    advice = tool.advice(budget)

    assert at_fault(advice) == {"layer2"}
    assert shields(advice) in ({"layer1": "layer2"}, {"layer3": "layer2"})
    assert tool.error(["layer2", "relu2"]) > budget > tool.error(advice.kept)
    assert tool.error(advice.kept) == pytest.approx(advice.mixtures[advice.chosen].accuracy[0].error, rel=0.1)


@pytest.mark.parametrize(
    ("planted", "settings", "expected"),
    [
        ({"weights": (1,)}, {}, {"layer0"}),  # It has fewer weights than layer2.
        ({"weights": (2, 4)}, {}, {"layer3"}),
        ({"weights": (4,), "channels": (2,)}, {}, set()),
        ({"weights": (2,)}, SYMMETRIC, {"relu1"}),
    ],
)
def test_the_neighbours_are_the_fewest_and_then_the_smallest(tmp_path, planted, settings, expected):
    tool = Quantizer(tmp_path, "QDQ", outliers.classifier("dense", 6, 0, **planted), **settings)
    advice = tool.advice(0.1)

    assert set(shields(advice)) == expected
    assert tool.error(advice.kept) < 0.1


def network(kind, lines):
    """Each line is a result, its op and its operands. The weights of `odd` have an outlier that only reads zeros."""
    rng, width = np.random.default_rng(0), outliers.SHAPES[kind][0]
    nodes, stored = [], {}
    for name, op, *operands in map(str.split, lines.split(",")):
        if op in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            weights = np.eye(width) + 0.2 * rng.normal(size=(width, width)) / np.sqrt(width)
            weights[-1], weights[:, -1] = 0, 0
            weights[-1, -1] = 100 * (name == "odd")
            stored[f"{name}_w"] = weights.reshape(width, width, *[1, 1] * (kind == "conv"))
            operands.append(f"{name}_w")
        if op == "Gemm" or (op == "Add" and len(operands) == 1):
            stored[f"{name}_b"] = np.append(0.3 * rng.normal(size=width - 1), 0)
            operands.append(f"{name}_b")
        attrs = {"kernel_shape": [2, 2]} if op == "MaxPool" else {}
        nodes.append(helper.make_node(op, operands, [name], name, **attrs))
    shape = ["batch", *outliers.SHAPES[kind]]
    graph = helper.make_graph(
        nodes,
        kind,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * len(shape))],
        [numpy_helper.from_array(value.astype(np.float32), name) for name, value in stored.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


@pytest.mark.parametrize("how", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("conv", "a Conv x, b Conv a, p MaxPool b, odd Conv p, q MaxPool odd, c Conv q, d Conv c"),
        ("dense", "a Gemm x, b Gemm a, odd Gemm b, c Gemm odd, d Gemm odd, e Add c d, f Add e b"),
        ("dense", "a Gemm x, b Gemm a, odd Gemm b, c Add odd b, d Gemm c"),
        ("dense", "a Gemm x, b Gemm a, odd Gemm b"),
        ("dense", "a MatMul x, b Add a, odd MatMul b, c Add odd, d MatMul c, e Add d"),
    ],
)
def test_the_runtime_needs_each_neighbour_and_no_other(tmp_path, how, kind, lines):
    tool = Quantizer(tmp_path, how, network(kind, lines), kind)
    advice = tool.advice(tool.error() / 3)

    assert at_fault(advice) == {"odd"}
    assert not tool.is_undone(advice.kept)
    # The quantizer leaves a MaxPool behind a float layer in float by itself.
    needed = shields(advice).keys() - {"p", "q"}
    assert all(tool.is_undone([name for name in advice.kept if name != each]) for each in needed)


def test_a_transposed_convolution_is_shielded_too(tmp_path):
    model = network("conv", "a Conv x, b Conv a, odd ConvTranspose b, c Conv odd, d Conv c")
    tool = Quantizer(tmp_path, "QDQ", model, "conv")
    assert tool.is_undone(["odd"])
    assert not tool.is_undone(tool.advice(tool.error() / 3).kept)


@pytest.mark.parametrize("how", ["QDQ", "QOperator"])
def test_a_product_becomes_a_gemm_once_its_bias_is_in_float_too(tmp_path, how):
    model = network("dense", "a MatMul x, b Add a, odd MatMul b, c Add odd, d MatMul c, e Add d, f MatMul e")
    tool, already = Quantizer(tmp_path, how, model), ["odd", "c"]
    assert tool.is_undone(already)
    assert not tool.is_undone([*already, *tool.advice(0.1, already).kept])


@pytest.mark.parametrize("how", ["QDQ", "QOperator"])
def test_a_lone_layer_that_after_has_in_float_does_not_pass_for_accurate(tmp_path, how):
    tool, already = Quantizer(tmp_path, how, outliers.classifier("dense", 5, 0, weights=(2,))), ["layer2", "relu2"]
    advice = tool.advice(0.1, already)

    assert list(shields(advice).values()) == ["layer2"]
    assert tool.error(already) > 0.1 > tool.error([*already, *advice.kept])
    assert any("will quantize 'layer2' again" in note for note in tool.advice(None, already).notes)


def test_dynamic_quantization_needs_no_neighbour(tmp_path):
    tool = Quantizer(tmp_path, "dynamic", outliers.classifier("dense", 5, 0, weights=(2,)))
    advice = tool.advice(0.1)
    assert advice.kept == ("layer2_MatMul",)
    assert tool.error(advice.kept) < 0.1


def test_the_report_says_why_the_neighbour_is_there(tmp_path, capsys):
    tool = Quantizer(tmp_path, "QDQ", outliers.classifier("dense", 5, 0, weights=(1,)))
    np.savez(data := tmp_path / "data.npz", x=tool.inputs)
    assert main(["advise", str(tool.before), str(tool.made()), "--data", str(data), "--max-error", "0.1"]) == 0
    text = " ".join(capsys.readouterr().out.split())

    assert "keep: it shields layer1" in text
    assert "the list has 'layer0' only for the sake of 'layer1'" in text
    assert "disabled_optimizers" not in text
