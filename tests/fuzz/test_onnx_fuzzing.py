import os
import random
import signal
import sys
import time

import numpy as np
import onnx
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase

import graphcheck
from graphcheck.cli import main
from graphcheck.fuzz.onnx_graphs.models import THROWS, draw
from graphcheck.fuzz.onnx_trials import trial
from graphcheck.fuzz.onnx_trials.examples import OnnxExample, feeds_for
from graphcheck.fuzz.onnx_trials.running import Runs
from graphcheck.fuzz.onnx_trials.targets import Function
from graphcheck.fuzz.outcomes import Kind
from tests.guards import FAULTY, SOUND, all_sound


def parsed(text, opset=17):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> g {text}')


def judged(before, after, opset=17):
    return trial.OnnxCheck(Function(lambda _: parsed(after, opset)), 60)(OnnxExample(parsed(before, opset)))


def fuzzed(rewrite, example=None, **options):
    return graphcheck.fuzz_rewrite(rewrite, example, **{"format": "onnx", "examples": 1000, "seed": 0} | options)


GEMM = "(float[3,3] x, float[3,3] w, float[3] b) => (float[3,3] y) { y = Gemm(x, w, b) }"
VECTOR = "(float[4] x) => (float[4] y)"


@pytest.mark.parametrize(
    "name",
    [
        "gemm_to_matmul-alpha_is_one",
        "cancel_dequantize_quantize-scales_are_equal",
        "add_into_conv-conv_is_not_fetched",
        "inline_function-no_attribute_falls_to_its_default",
    ],
)
def test_a_rewrite_without_a_guard_is_caught_with_no_example(name):
    (finding,) = fuzzed(FAULTY[name]).campaign.findings
    assert len(finding.outcome.example.ops) <= 5
    sound = trial.OnnxCheck(Function(SOUND[name.partition("-")[0]]), 60)
    assert not sound(finding.outcome.example).kind.is_fault


def test_sound_rules_pass_and_the_report_says_what_they_changed():
    report = graphcheck.assert_sound(all_sound, format="onnx", examples=100, seed=0)
    assert report.fire_rate > 0.5
    assert report.fired["Transpose"] > 0
    assert "ops that it changed: " in str(report)


def test_a_seed_gives_the_same_run():
    assert str(fuzzed(all_sound, examples=40)) == str(fuzzed(all_sound, examples=40))


def test_steering_makes_a_rare_rule_fire_often():
    rule, dice = SOUND["merge_reductions"], random.Random(0)
    unsteered = [draw(dice.randbytes(THROWS), [dice.randbytes(THROWS) for _ in range(9)]).model for _ in range(120)]
    assert fuzzed(rule, examples=120).campaign.fired > 2 * sum(rule(each) != each for each in unsteered) > 0


def test_a_rewrite_that_never_fires_fails():
    with pytest.raises(AssertionError, match="It never fired"):
        graphcheck.assert_sound(lambda model: model, format="onnx", examples=10)


def test_an_onnx_file_is_varied_and_its_counterexample_is_a_case(tmp_path, pytester):
    onnx.save(parsed(GEMM), tmp_path / "gemm.onnx")
    report = graphcheck.fuzz_rewrite(
        FAULTY["gemm_to_matmul-alpha_is_one"], tmp_path / "gemm.onnx", examples=200, seed=0, save=tmp_path / "found"
    )
    text = str(report)
    assert "confirmed: onnx.reference gives the first" in text
    (node,) = onnx.parser.parse_model(text[text.index("<\n") : text.index("saved as")]).graph.node
    assert [each.name for each in node.attribute] == ["alpha"]
    pytester.runpytest(tmp_path / "found").assert_outcomes(failed=1)


def test_a_large_example_is_refused(tmp_path):
    chain = " ".join(f"t{count + 1} = Neg(t{count})" for count in range(600))
    with pytest.raises(graphcheck.GraphcheckError, match="too large to vary"):
        fuzzed(all_sound, parsed(f"(float[2] t0) => (float[2] t600) {{{chain}}}"))


def test_the_last_counterexample_is_tried_first():
    rewrite, before = FAULTY["gemm_to_matmul-first_is_not_transposed"], settings()
    settings.register_profile("remembering", before, derandomize=False, database=InMemoryExampleDatabase())
    settings.load_profile("remembering")
    try:
        first, second = (fuzzed(rewrite, parsed(GEMM), seed=None) for _ in range(2))
    finally:
        settings.load_profile("quick")
    assert (first.passed, second.passed, second.campaign.examples) == (False, False, 1)


def test_faults_are_grouped_by_cause():
    def both(model):
        return FAULTY["cancel_dequantize_quantize-scales_are_equal"](FAULTY["gemm_to_matmul-alpha_is_one"](model))

    codes = """(uint8[2] x) => (uint8[2] y) <float s = {0.5}, float r = {%d}, uint8 z = {0}>
        { t = DequantizeLinear(x, s, z) y = QuantizeLinear(t, r, z) }"""
    scaled = GEMM.replace("y = Gemm(x, w, b)", "t = Gemm<alpha = 2.0>(x, w, b) y = %s(t)")
    examples = st.sampled_from([*map(parsed, (codes % 1, codes % 2, scaled % "Relu", scaled % "Neg", scaled % "Abs"))])
    findings = fuzzed(both, examples, keep_going=True).campaign.findings
    assert [(each.outcome.example.ops[-1], each.count) for each in findings] == [("Gemm", 3), ("QuantizeLinear", 2)]


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a fork")
@pytest.mark.parametrize(
    ("mishap", "reason"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "died of signal 11"),
        (lambda: os._exit(3), "exited with 3"),
        (lambda: time.sleep(60), "0.3 s"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_crash_costs_one_example(mishap, reason):
    def rewrite(model):
        if model.graph.node[0].op_type == "Abs":
            mishap()
        return parsed(f"{VECTOR} {{ t = Neg(x) y = Identity(t) }}")

    examples = st.sampled_from([parsed(f"{VECTOR} {{ y = {op}(x) }}") for op in ("Abs", "Neg")])
    campaign = fuzzed(
        rewrite, examples, keep_going=True, isolate=True, timeout=0.3 if reason == "0.3 s" else 60
    ).campaign
    assert campaign.kinds == {Kind.CRASH: 1, Kind.HELD: 1}
    assert reason in campaign.findings[0].outcome.reason


def test_an_error_of_the_fuzzers_own_does_not_end_a_run_quietly(monkeypatch):
    calls = iter(range(1000))
    monkeypatch.setattr(trial, "feeds_for", lambda example: [] if next(calls) != 3 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fuzzed(all_sound, examples=20)


@pytest.mark.parametrize(
    ("after", "kind", "reason"),
    [
        ("{ t = Neg(x) u = Neg(t) y = Relu(u) }", Kind.HELD, ""),
        ("{ y = Abs(x) }", Kind.WRONG, "differs"),
        ("{ y = LeakyRelu<alpha = 0.0001>(x) }", Kind.WRONG, "differs"),
        ("{ y = Relu(gone) }", Kind.INVALID, "does not load"),
        ("{ y = Relu(t) t = Identity(x) }", Kind.INVALID, "before any node gives it"),
        ("<int64[1] s = {3}> { t = Mul(s, s) y = Reshape(x, t) }", Kind.INVALID, "does not run"),
    ],
)
def test_each_kind_of_result_is_told_apart(after, kind, reason):
    outcome = judged(f"{VECTOR} {{ y = Relu(x) }}", f"{VECTOR} {after}")
    assert outcome.kind is kind
    assert reason in outcome.reason


def test_a_lost_output_and_a_new_input_change_the_interface():
    before = f"{VECTOR} {{ y = Relu(x) }}"
    assert judged(before, "(float[4] x) => (float[4] z) { z = Relu(x) }").kind is Kind.INTERFACE
    assert judged(before, "(float[4] u) => (float[4] y) { y = Relu(u) }").kind is Kind.INTERFACE
    body = "{ y = Relu(x) z = Neg(x) }"
    swapped = (f"(float[4] x) => (float[4] {a}, float[4] {b}) {body}" for a, b in ("yz", "zy"))
    assert judged(*swapped).reason == "the outputs are in another order"


def test_the_inputs_keep_their_order_and_an_output_its_declared_shape():
    body = "{ y = Sub(x, z) }"
    swapped = (f"(float[4] {a}, float[4] {b}) => (float[4] y) {body}" for a, b in ("xz", "zx"))
    assert judged(*swapped).reason == "the inputs are in another order"
    outcome = judged(f"{VECTOR} {{ y = Relu(x) }}", "(float[4] x) => (float[4,1] y) { t = Relu(x) y = Identity(t) }")
    assert (outcome.kind, outcome.reason) == (Kind.INVALID, "'y' is declared as [4,1], and comes out as [4]")


@pytest.mark.parametrize(
    ("domain", "kind"), [("local", Kind.INVALID), ("com.microsoft", Kind.INVALID), ("my.plugin", Kind.NO_KERNEL)]
)
def test_a_call_of_what_does_not_exist_is_a_fault_unless_its_domain_is_foreign(domain, kind):
    header = f'<ir_version: 8, opset_import: ["" : 17, "local" : 1, "my.plugin" : 1, "com.microsoft" : 1]> g {VECTOR}'
    function = '<domain: "local", opset_import: ["" : 17]> Part (a) => (b) { b = Relu(a) }'
    before = onnx.parser.parse_model(f"{header} {{ y = local.Part(x) }} {function}")
    after = onnx.parser.parse_model(f"{header} {{ t = {domain}.Part(x) y = Identity(t) }}")
    assert trial.OnnxCheck(Function(lambda _: after), 60)(OnnxExample(before)).kind is kind


def test_the_report_names_a_kernel_that_the_result_needs_and_the_runtime_lacks():
    ends = "(int32[3,3] x, int32[3,3] w) => (int32[3,3] y)"
    report = fuzzed(lambda _: parsed(f"{ends} {{ y = Gemm(x, w) }}"), st.just(parsed(f"{ends} {{ y = MatMul(x, w) }}")))
    assert not report.passed
    assert "do not load in ONNX Runtime: Could not find an implementation for Gemm" in str(report)


def test_a_default_of_integers_is_overridden_too():
    ends = "(int64[4] x, int64 k) => (int64[4] y) <int64 k = {0}>"
    assert judged(f"{ends} {{ y = Add(x, k) }}", f"{ends} {{ y = Identity(x) }}").kind is Kind.WRONG


def test_an_override_stays_in_the_range_of_the_inputs():
    ends = "(float[4] x, float k) => (float[4] y) <float k = {2}, float two = {2}>"
    before, after = parsed(f"{ends} {{ t = Min(k, two) y = Add(x, t) }}"), parsed(f"{ends} {{ y = Add(x, k) }}")
    check = trial.OnnxCheck(Function(lambda _: after), 60)
    assert [check(OnnxExample(before, domain)).kind for domain in ((1, 2), (1, 9))] == [Kind.HELD, Kind.WRONG]


@pytest.mark.parametrize("test", ["IsNaN", "IsInf"])
def test_a_guard_against_special_values_is_given_them(test):
    before = f"{VECTOR} <float c = {{0}}> {{ t = {test}(x) y = Where(t, c, x) }}"
    assert judged(before, f"{VECTOR} {{ y = Identity(x) }}").kind is Kind.WRONG
    turned = f"{VECTOR} <float c = {{0}}> {{ t = {test}(x) u = Not(t) y = Where(u, x, c) }}"
    assert judged(before, turned).kind is Kind.HELD


def test_a_default_may_be_fixed_only_if_it_is_no_longer_offered():
    ends = "(float[4] x, float c) => (float[4] y) <float c = {1}>"
    assert judged(f"{ends} {{ y = Mul(x, c) }}", f"{ends} {{ y = Identity(x) }}").kind is Kind.WRONG
    assert judged(f"{ends} {{ y = Mul(x, c) }}", f"{VECTOR} {{ y = Identity(x) }}").kind is Kind.HELD


@pytest.mark.parametrize(("offset", "kind"), [(0, Kind.HELD), (1e-5, Kind.WRONG)])
def test_cancellation_is_noise_but_an_offset_beside_it_is_not(offset, kind):
    before = "(float x) => (float y) <float c = {1}> { t = Add(x, c) y = Sub(t, c) }"
    assert judged(before, f"(float x) => (float y) <float c = {{{offset:f}}}> {{ y = Add(x, c) }}").kind is kind


def test_what_overflows_on_an_extreme_input_is_owed_nothing_but_what_starts_to_is_a_fault():
    written_out, fused = f"{VECTOR} {{ t = Softmax(x) y = Log(t) }}", f"{VECTOR} {{ y = LogSoftmax(x) }}"
    assert (judged(written_out, fused).kind, judged(fused, written_out).kind) == (Kind.HELD, Kind.WRONG)


@pytest.mark.parametrize(("op", "kind"), [("Sigmoid", Kind.HELD), ("Exp", Kind.HELD), ("Relu", Kind.WRONG)])
def test_a_tie_that_only_saturation_makes_is_owed_nothing(op, kind):
    ends = "(float[8,8] x) => (int64[1,8] y)"
    assert judged(f"{ends} {{ t = {op}(x) y = ArgMin(t) }}", f"{ends} {{ y = ArgMin(x) }}").kind is kind


@pytest.mark.parametrize(("op", "is_tried"), [("Softmax", False), ("Relu", True)])
def test_a_constant_is_tried_as_an_input_unless_it_masks_a_softmax(op, is_tried):
    model = parsed(f"(float[8,8] x) => (float[8,8] y) <float c = {{-10000}}> {{ t = Add(x, c) y = {op}(t) }}")
    assert any((feeds["x"] == -10000).any() for feeds in feeds_for(OnnxExample(model))) == is_tried


@pytest.mark.parametrize(("name", "code", "kind"), [("int8", 3, Kind.HELD), ("int32", 6, Kind.WRONG)])
def test_a_float_that_its_integer_type_cannot_hold_is_owed_nothing(name, code, kind):
    """Float16 holds every int8, but not every int32 within its range."""
    ends = f"(int32[8] x) => ({name}[8] y)"
    before = f"{ends} {{ t = Cast <to = 10> (x) u = Identity(t) y = Cast <to = {code}> (u) }}"
    assert judged(before, f"{ends} {{ y = Cast <to = {code}> (x) }}").kind is kind


@pytest.mark.parametrize(("epsilon", "kind"), [(1e-5, Kind.HELD), (2e-5, Kind.WRONG)])
def test_an_attribute_is_only_a_float32_even_in_a_float64_model(epsilon, kind):
    ends = "(double[4,1] x) => (double[4,1] y)"
    before = (
        f"{ends} <double[1] one = {{1}}, double[1] zero = {{0}}> {{ y = BatchNormalization(x, one, zero, zero, one) }}"
    )
    after = f"{ends} <double c = {{{(1 + epsilon) ** -0.5!r}}}> {{ y = Mul(x, c) }}"
    assert judged(before, after).kind is kind


def test_an_output_that_does_not_vary_shows_nothing():
    before = f"{VECTOR} {{ t = Abs(x) u = Neg(t) y = Relu(u) }}"
    assert judged(before, f"{VECTOR} {{ y = Sub(x, x) }}").kind is Kind.INCONCLUSIVE


def test_a_wrong_kernel_is_not_the_rewrites_fault(monkeypatch):
    def with_a_wrong_abs(content, feeds):
        runs = trial.on_reference(content, feeds)
        return Runs([{"y": each["y"] + np.float32(b"Abs" in content)} for each in runs.results])

    monkeypatch.setattr(trial, "on_runtime", with_a_wrong_abs)
    monkeypatch.setattr(trial._Trial, "_examined", lambda self, *_: self._ended(Kind.WRONG))
    assert judged(f"{VECTOR} {{ y = Abs(x) }}", f"{VECTOR} {{ t = Neg(x) y = Max(x, t) }}").kind is Kind.RUNTIMES
    assert judged(f"{VECTOR} {{ y = Abs(x) }}", f"{VECTOR} {{ y = Neg(x) }}").kind is Kind.WRONG


def test_an_example_that_is_not_the_same_twice_shows_no_fault(monkeypatch):
    real, calls = trial.on_runtime, iter(range(1, 100))

    def with_stale_memory(content, feeds):
        stale = np.float32(next(calls) * (b"Abs" in content))
        return Runs([{"y": each["y"] + stale} for each in real(content, feeds).results])

    monkeypatch.setattr(trial, "on_runtime", with_stale_memory)
    assert judged(f"{VECTOR} {{ y = Abs(x) }}", f"{VECTOR} {{ y = Neg(x) }}").kind is Kind.UNRUNNABLE


def test_the_reference_does_not_clear_an_early_softmax():
    ends = "(float[2,3] x) => (float[2,3] y)"
    before = f"{ends} {{ e = Exp(x) s = ReduceSum<axes = [0]>(e) y = Div(e, s) }}"
    assert judged(before, f"{ends} {{ y = Softmax<axis = 0>(x) }}", opset=11).kind is Kind.WRONG


def test_onnx_runtime_tells_which_passes_fired():
    report = fuzzed("onnxruntime", examples=30, keep_going=True)
    assert report.fired["ConstantFolding"] > 0
    assert report.fired["AttentionFusion"] == 0
    assert "never fired: " in str(report)


def test_one_pass_of_a_tool_is_blamed():
    pytest.importorskip("onnxoptimizer")
    model = parsed(
        """(float[1,1,3] x) => (float[1,1,4] y) <int64[6] p = {0,0,1,0,0,1}>
        { i = Identity(x) t = Pad(i, p) y = MaxPool<kernel_shape = [2]>(t) }"""
    )
    (finding,) = fuzzed("onnxoptimizer", st.just(model)).campaign.findings
    assert (finding.outcome.blamed, finding.outcome.example.ops) == ("fuse_pad_into_pool", ["Pad", "MaxPool"])


def test_the_pass_behind_a_crash_is_found_in_a_few_runs():
    class Crashing(Function):
        runs = 0

        def passes(self):
            return [f"pass_{count}" for count in range(200)]

        def apply(self, content, without=(), *, traced=False):
            self.runs += 1
            return super().apply(content) if "pass_37" in without else 1 / 0

    tool = Crashing(lambda model: model)
    outcome = trial.OnnxCheck(tool, 60)(OnnxExample(parsed(GEMM)))
    assert (outcome.kind, outcome.blamed) == (Kind.CRASH, "pass_37")
    assert tool.runs < 20


def test_onnxscript_rules_are_taken_as_they_are():
    pattern = pytest.importorskip("onnxscript.rewriter.pattern")

    class DropRelu(pattern.RewriteRuleClassBase):
        def pattern(self, op, x):
            return op.Relu(op.Neg(x))

        def rewrite(self, op, x):
            return op.Neg(x)

    twice = pattern.RewriteRule(lambda op, x: op.Relu(op.Relu(x)), lambda op, x: op.Relu(x), name="twice")
    example = parsed(f"{VECTOR} {{ t = Neg(x) u = Relu(t) y = Relu(u) }}")
    assert graphcheck.assert_sound(twice, example, examples=20, seed=0).fired["twice"] > 0
    for given in (DropRelu, [twice, DropRelu.rule()], pattern.RewriteRuleSet([twice, DropRelu.rule()])):
        with pytest.raises(AssertionError, match="wrong result in DropRelu, on 2 nodes"):
            graphcheck.assert_sound(given, example, examples=20, seed=0)


def test_the_command_line_takes_a_function_an_onnx_example_and_a_tools_name(tmp_path, capsys):
    rules = tmp_path / "rules.py"
    rules.write_text("from tests.guards import FAULTY\nbad = FAULTY['gemm_to_matmul-alpha_is_one']\n")
    onnx.save(parsed(GEMM), tmp_path / "gemm.onnx")
    assert main(["fuzz", f"{rules}:bad", "--like", str(tmp_path / "gemm.onnx"), "--examples", "60"]) == 1
    assert "Gemm <alpha" in capsys.readouterr().out
    assert main(["fuzz", "ONNXRuntime", "--examples", "5"]) in (0, 1)
    assert "fired: " in capsys.readouterr().out


def test_a_command_gets_onnx_graphs(tmp_path, capsys):
    script = tmp_path / "tool.py"
    script.write_text("import shutil, sys\nshutil.copy(*sys.argv[1:])\n")
    command = f"'{sys.executable}' -S '{script}' {{before}} {{after}}"
    assert main(["fuzz", "--command", command, "--format", "onnx", "--examples", "3"]) == 1
    assert "It never fired" in capsys.readouterr().out
