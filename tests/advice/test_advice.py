"""Advice on models with planted outliers, held against the tools that take it."""

import ast
import json
import logging
import re
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import graphcheck
from benchmarks import outliers
from graphcheck.cli import main
from graphcheck.engines.loading import open_model
from graphcheck.engines.onnx_model import OnnxModel
from graphcheck.report import html, json_report, markdown
from graphcheck.verify.options import Budget, Options
from graphcheck.workflows.advising import advised

DEMO = Path(__file__).parents[2] / "cases/demo"
classifier = cache(outliers.classifier)


@pytest.fixture(autouse=True)
def quiet_quantizer(caplog):
    caplog.set_level(logging.ERROR)


class Pair:
    def __init__(self, folder, how="QDQ", model=None, kind="dense", rows=256, **settings):
        self.folder, self.how, self.settings = folder, how, settings
        self.model = model or classifier(kind, 6, 0, channels=(2,))
        self.inputs, self.before, self.data = outliers.examples(kind, rows, 1), folder / "f.onnx", folder / "data.npz"
        onnx.save(self.model, self.before)
        np.savez(self.data, x=self.inputs)
        self.after = self.quantized(())

    def quantized(self, kept):
        target = self.folder / f"q{len(kept)}.onnx"
        return outliers.quantized(self.before, target, self.how, self.inputs, kept, **self.settings)

    def advice(self, rebuild=None, **budget):
        options = Options(data={"x": self.inputs}, budget=Budget(**budget))
        return advised(open_model(self.before), open_model(self.after), options, rebuild=rebuild)

    def error(self, path):
        expected = outliers.run(self.model, self.inputs)
        if self.how == "float16":
            got = open_model(path).on_a_device.run({"x": self.inputs}, ["logits"])["logits"]
        else:
            got = outliers.run(onnx.load(path), self.inputs)
        return np.linalg.norm(got - expected) / np.linalg.norm(expected)

    def command(self, capsys, *flags):
        status = main(["advise", str(self.before), str(self.after), "--data", str(self.data), *map(str, flags)])
        return status, "".join(capsys.readouterr())


def edited(model, edit):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    edit(copy.graph)
    return copy


def measured_error(advice):
    return advice.mixtures[advice.chosen].accuracy[0].error


@pytest.mark.parametrize(
    ("how", "kind", "settings", "kept"),
    [
        ("QDQ", "dense", {}, "layer2 relu2 layer3 relu3"),
        ("QDQ", "conv", {"per_channel": True}, "layer2 relu2 layer3 relu3"),
        ("QDQ", "dense", {"extra_options": {"ActivationSymmetric": True}}, "layer2 relu2 layer3"),
        ("QOperator", "conv", {}, "layer2 relu2 layer3 relu3"),
        ("dynamic", "dense", {}, "layer2_MatMul layer3_MatMul"),
    ],
)
def test_the_quantizer_gives_what_the_advice_measured(tmp_path, how, kind, settings, kept):
    pair = Pair(tmp_path, how, kind=kind, **settings)
    advice = pair.advice(max_error=0.15)

    assert (advice.met, advice.option, advice.kept) == (True, "nodes_to_exclude", tuple(kept.split()))
    assert pair.error(pair.after) > 0.5
    assert pair.error(pair.quantized(advice.kept)) == pytest.approx(measured_error(advice), rel=0.1)


def test_an_outlier_channel_is_ranked_far_above_healthy_layers_and_needs_its_reader(tmp_path):
    pair = Pair(tmp_path, model=classifier("dense", 6, 0, channels=(2,), factor=60), per_channel=True)
    first, *others = pair.advice(max_error=0.1).ranking

    assert (first.name, first.is_kept) == ("layer2", True)
    assert all(first.error > 5 * each.error for each in others if each.name != "layer3")
    assert [(each.name, each.kept_for) for each in others if each.is_kept] == [("layer3", "layer2")]
    assert pair.error(pair.quantized(["layer2", "relu2"])) > 0.3


def test_outliers_in_three_layers_are_all_found(tmp_path):
    pair = Pair(tmp_path, model=classifier("dense", 12, 0, channels=(5,), weights=(1, 9)))
    kept = [each for each in pair.advice(max_error=0.16).ranking if each.is_kept]
    assert {each.name for each in kept if not each.shields} == {"layer1", "layer5", "layer6", "layer9"}
    assert sorted(each.shields for each in kept if each.shields) == ["layer1", "layer9"]


def test_an_outlier_weight_is_seen_in_an_integer_kernel_that_makes_the_output(tmp_path):
    def plant(graph):
        (head,) = (each for each in graph.initializer if each.name == "wh")
        weights = numpy_helper.to_array(head).copy()
        weights[:, -1] = 300 * weights.std()
        head.CopyFrom(numpy_helper.from_array(weights, "wh"))

    pair = Pair(tmp_path, "QOperator", edited(classifier("dense", 3, 0), plant))
    assert pair.advice(max_error=0.1).kept == ("head",)


def test_an_overflow_on_a_few_rows_is_cured_by_the_block_list(tmp_path):
    healthy = classifier("dense", 6, 0)
    pair = Pair(tmp_path, "float16", healthy)
    pair.inputs[200] *= 2000
    pair.model = classifier("dense", 6, 0, channels=(2,), factor=1000)
    onnx.save(pair.model, pair.before)
    pair.after = pair.quantized(())
    advice = pair.advice(max_error=0.01)

    assert not np.isfinite(pair.error(pair.after))
    assert (advice.option, advice.kept) == ("node_block_list", ("layer2", "relu2", "layer3"))
    assert pair.error(pair.quantized(advice.kept)) < 0.01


def test_four_bit_weights_are_listed_by_their_float_nodes(tmp_path):
    nbits = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")

    def as_products(graph):
        stored = {each.name: each for each in graph.initializer}
        nodes = []
        for node in graph.node:
            if node.op_type != "Gemm":
                nodes.append(node)
                continue
            source, weights, bias = node.input
            stored[weights].CopyFrom(numpy_helper.from_array(numpy_helper.to_array(stored[weights]).T, weights))
            nodes.append(onnx.helper.make_node("MatMul", [source, weights], [f"{weights}x"], node.name))
            nodes.append(onnx.helper.make_node("Add", [f"{weights}x", bias], node.output, f"{node.name}_bias"))
        graph.CopyFrom(onnx.helper.make_graph(nodes, "products", graph.input, graph.output, stored.values()))

    def in_four_bits(kept):
        quantizer = nbits.MatMulNBitsQuantizer(onnx.load(pair.before), block_size=16, nodes_to_exclude=list(kept))
        quantizer.process()
        onnx.save(quantizer.model.model, path := tmp_path / f"four{len(kept)}.onnx")
        return path

    pair = Pair(tmp_path, "dynamic", edited(classifier("dense", 3, 0, weights=(1,)), as_products))
    pair.after = in_four_bits(())
    advice = pair.advice(max_error=0.8 * pair.error(pair.after))

    assert advice.kept == ("layer1",)
    assert pair.error(in_four_bits(advice.kept)) == pytest.approx(measured_error(advice), rel=1e-3)


@pytest.mark.parametrize("how", ["QDQ", "dynamic"])
def test_unnamed_nodes_get_names_that_work_once_the_note_is_followed(tmp_path, how):
    def unname(graph):
        for node in graph.node:
            node.name = ""

    pair = Pair(tmp_path, how, edited(classifier("dense", 6, 0, channels=(2,)), unname))
    advice = pair.advice(max_error=0.15)
    (note,) = (each for each in advice.notes if "no name" in each)
    exec(note.partition("first: ")[2], {"model": pair.model})
    onnx.save(pair.model, pair.before)

    assert len(advice.kept) <= 4
    assert pair.error(pair.quantized(advice.kept)) < 0.15


def test_a_rebuilt_mixture_is_the_one_that_is_measured(tmp_path):
    pair, asked = Pair(tmp_path), []

    def rebuild(tensors):
        asked.append(tuple(tensors))
        return open_model(pair.quantized([node.name for node in pair.model.graph.node if node.output[0] in tensors]))

    advice = pair.advice(rebuild, max_error=0.15)

    assert advice.kept == ("z2", "a2", "z3", "a3")
    assert advice.kept in asked
    assert advice.mixtures[advice.chosen].bytes == (tmp_path / "q4.onnx").stat().st_size
    assert not pair.advice(lambda tensors: open_model(pair.after), max_error=0.15).met


@pytest.mark.parametrize("depth", [6, 36])
def test_evaluations_are_few_at_any_depth_and_all_are_counted(tmp_path, monkeypatch, depth):
    pair = Pair(tmp_path, model=classifier("dense", depth, 0, channels=(2,)), rows=512)
    rows, run = [], OnnxModel.run

    def counted(model, feeds, fetches, **changes):
        # A mixture takes the whole data through its parts in turn, and the last of them makes the output.
        rows.append(len(feeds["x"]) if len(feeds["x"]) < 512 or "logits" in fetches else 0)
        return run(model, feeds, fetches, **changes)

    monkeypatch.setattr(OnnxModel, "run", counted)
    advice = pair.advice(min_top1=0.9)

    assert advice.kept == ("layer2", "relu2", "layer3", "relu3")
    assert sum(rows) / 512 <= advice.evaluations
    assert advice.evaluations <= 8


@pytest.mark.parametrize("transforms", ["eight_bit", "calibrated"])
def test_a_graphdef_with_ranges_as_tensors_is_mixed_too(transforms):
    data = dict(np.load(f"{DEMO}/calibration.npz"))
    ends = {"inputs": ["image"], "outputs": ["probabilities"]}
    after = open_model(graphcheck.transform(f"{DEMO}/digits.pb", transforms, verify=False, data=data, **ends))
    before = open_model(f"{DEMO}/digits.pb")
    error = advised(before, after, Options(data=data, **ends)).mixtures[0].accuracy[0].error
    advice = advised(before, after, Options(data=data, budget=Budget(max_error=0.7 * error), **ends))

    assert advice.met
    assert 0 < advice.mixtures[advice.chosen].layers < advice.mixtures[-1].layers
    assert measured_error(advice) <= 0.7 * error


def test_the_list_is_ready_to_paste_and_in_every_report(tmp_path, capsys):
    def rename(graph):
        graph.node[4].name = "<b>\x1b[2J'2"

    pair = Pair(tmp_path, model=edited(classifier("dense", 6, 0, channels=(2,)), rename))
    status, text = pair.command(capsys, "--max-error", 0.15, "--report", tmp_path / "r.json")
    stored = (tmp_path / "r.json").read_text()
    report = json_report.parse(stored)
    page = html.render(report)

    assert status == 0
    assert text.startswith("ADVISED: keep 2 of 8 layers in float")
    assert ast.literal_eval(re.search("nodes_to_exclude=(.*)", text)[1]) == list(report.entries[0].advice.kept)
    assert json.loads(stored)["entries"][0]["advice"]["kept"][0] == "<b>\x1b[2J'2"
    assert json_report.render(report) == stored
    assert "nodes_to_exclude=" in markdown.render(report)
    assert re.search(r'<svg class="trade".*<circle class="bad".*<circle class="met"', page, re.DOTALL)
    assert "\x1b" not in text + page
    assert "<b>" not in page


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("", 0, "the layers are ranked; give a budget"),
        ("--max-error 10", 0, "meets the budget as it is"),
        ("--min-snr-db 90", 1, "no list along the ranking meets the budget: with 7 of 8 layers"),
        ("--min-cosine logits=0.98", 0, "keep 2 of 8 layers"),
        ("--min-top5 0.99 --max-bytes 1000", 1, "more than the budget of 1,000"),
        ("--max-bytes 1000", 2, "add one, such as --min-top1"),
        ("--max-error x=0.1", 2, "the outputs are 'logits'"),
    ],
)
def test_each_outcome_has_its_words_and_status(tmp_path, capsys, flags, status, words):
    found, text = Pair(tmp_path).command(capsys, *flags.split())
    assert (found, words in text) == (status, True), text


def test_a_budget_that_the_outputs_cannot_have_is_inconclusive(tmp_path, capsys):
    def three_classes(graph):
        graph.output[0].type.tensor_type.shape.dim[1].dim_value = 3
        for each in (each for each in graph.initializer if each.name in ("wh", "bh")):
            each.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(each)[:3], each.name))

    status, text = Pair(tmp_path, model=edited(classifier("dense", 6, 0), three_classes)).command(
        capsys, "--min-top5", 1
    )
    assert (status, "lacks six classes" in text) == (3, True), text


def test_a_fault_is_not_taken_for_noise(tmp_path, capsys):
    def double_a_scale(graph):
        (scale,) = (each for each in graph.initializer if each.name == "w3_scale")
        scale.CopyFrom(numpy_helper.from_array(2 * numpy_helper.to_array(scale), scale.name))

    pair = Pair(tmp_path, model=classifier("dense", 6, 0), rows=64)
    onnx.save(edited(onnx.load(pair.after), double_a_scale), pair.after)
    status, text = pair.command(capsys, "--max-error", 0.1)

    assert status == 1
    assert text.startswith("DIFFERENT: AFTER is faulty")
    assert "layer3" in text
    assert "nodes_to_exclude" not in text


def test_it_needs_data_and_a_coarse_model(tmp_path, capsys):
    pair = Pair(tmp_path)
    assert main(["advise", str(pair.before), str(pair.after), "--min-top1", "0.9"]) == 2
    assert "give some with --data" in capsys.readouterr().err
    pair.after = pair.before
    status, text = pair.command(capsys)
    assert (status, "neither quantized nor in half precision" in text) == (2, True)


def test_a_comparison_that_misses_its_budget_points_to_advise(tmp_path, capsys):
    pair = Pair(tmp_path, model=classifier("dense", 2, 0), rows=32)
    assert main(["compare", str(pair.before), str(pair.after), "--data", str(pair.data), "--max-error", "1e-4"]) == 1
    assert "`graphcheck advise`" in capsys.readouterr().out
