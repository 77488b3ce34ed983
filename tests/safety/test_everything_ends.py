"""Models that never end, or that kill their runtime, cost one check and leave no process."""

import operator
import os
import platform
import signal
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import graphcheck
from graphcheck import deadline
from graphcheck.cli import main
from graphcheck.engines import worker
from graphcheck.engines.loading import open_model
from graphcheck.errors import InvalidModelError, LimitError
from tests.safety.test_bad_models import BAD
from tests.small_models import write_models
from tests.tflite_sketch import Sketch, table

pytestmark = pytest.mark.slow

PATIENCE = 120
"""Seconds after which a test that would hang fails instead."""
LOWEST = np.iinfo(np.int32).min
TRAPPING = {"a": np.array([3, LOWEST], np.int32), "b": np.array([2, -1], np.int32)}
HARMLESS = {"a": np.array([8, 9], np.int32), "b": np.array([2, 3], np.int32)}

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="other processors do not trap")


def onnx_model(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18, "own": 1]> g {text}').SerializeToString()


def onnx_loop(trips):
    return onnx_model(f"""(float[3] x) => (float[3] y) {{
        trips = Constant<value_int = {trips}>()
        yes = Cast<to = 9>(trips)
        y = Loop(trips, yes, x) <body = step (int64 i, bool go, float[3] v) => (bool on, float[3] w) {{
            on = Identity(go)
            w = Sin(v)
        }}>
    }}""")


def tflite_loop():
    s = Sketch()
    condition, body = Sketch(s), Sketch(s)
    condition.tensor("seen", [3])
    yes = condition.op(
        "LOGICAL_NOT", [condition.constant("no", np.array([False]))], condition.tensor("yes", [1], "bool")
    )
    turned = body.op("SIN", [body.tensor("v", [3])], body.tensor("w", [3]))
    y = s.op(
        "WHILE",
        [s.tensor("x", [3])],
        s.tensor("y", [3]),
        table("WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2),
    )
    return s.content([0], [y], called=[condition.subgraph([0], [yes]), body.subgraph([0], [turned])])


def tflite_remainder():
    s = Sketch()
    ends = [s.tensor(name, [2], "int32") for name in "ab"]
    return s.content(ends, [s.op("FLOOR_MOD", ends, s.tensor("y", [2], "int32"))])


INTEGERS = "(int32[2] a, int32[2] b) => (int32[2] y)"
TRAPS = {
    "remainder.tflite": tflite_remainder(),
    "quotient.onnx": onnx_model(f"{INTEGERS} {{ y = Div(a, b) }}"),
    "function.onnx": onnx_model(f"""{INTEGERS} {{ y = own.Over(a, b) }}
        <domain: "own", opset_import: ["": 18]> Over (p, q) => (r) {{ r = Div(p, q) }}"""),
    "branch.onnx": onnx_model(f"""{INTEGERS} {{
        yes = Constant<value = bool {{1}}>()
        y = If(yes) <then_branch = t () => (int32[2] p) {{ p = Div(a, b) }},
                     else_branch = e () => (int32[2] q) {{ q = Add(a, b) }}>
    }}"""),
}


@pytest.fixture(autouse=True)
def _models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHCHECK_MAX_LOOP_ITERATIONS", str(10**15))
    write_models(tmp_path)
    loops = {"endless.onnx": onnx_loop(2**62), "short.onnx": onnx_loop(3), "endless.tflite": tflite_loop()}
    for name, content in (loops | TRAPS).items():
        Path(name).write_bytes(content)
    Path("endless.pbtxt").write_text("".join(BAD["endless"][0]))
    np.savez("trapping.npz", **TRAPPING)


@pytest.mark.parametrize(
    "line",
    [
        "compare endless.onnx short.onnx",
        "compare short.onnx endless.onnx",
        "compare endless.tflite endless.tflite",
        "compare endless.pbtxt endless.pbtxt",
        "compare endless.pbtxt endless.pbtxt --engine onnxruntime",
        "compare endless.pbtxt --transforms obfuscate_names",
        "transform --in_graph endless.pbtxt --out_graph out.pb --transforms obfuscate_names",
        "run endless.tflite --out out.npz",
    ],
)
def test_a_timeout_is_one_line_and_status_2(line, capsys):
    assert main([*line.split(), "--timeout", "0.7"]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert "timeout of 0.7 s" in err
    assert not list(Path().glob("out.*"))


def test_a_conversion_that_runs_out_of_time_writes_nothing(capsys):
    assert main(["convert", "model.pb", "out.onnx", "--timeout", "0.001"]) == 2
    assert "timeout" in capsys.readouterr().err
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize("model", ["endless.onnx", "endless.tflite", "endless.pbtxt"])
def test_a_timeout_holds_on_any_thread_and_ends_with_its_check(model):
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(LimitError, match="timeout"):
            pool.submit(graphcheck.compare, model, model, timeout=0.7).result()
        assert pool.submit(graphcheck.compare, "short.onnx", "short.onnx", timeout=1e300).result().equivalent


@on_linux
def test_a_timeout_stops_a_function_that_swallows_errors():
    def stuck(graph):
        while True:
            with suppress(Exception):
                time.sleep(PATIENCE)

    with pytest.raises(LimitError, match="timeout"):
        graphcheck.compare("model.pb", stuck, timeout=0.2)
    assert (signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)) == (signal.SIG_DFL, (0, 0))


def test_the_sooner_of_two_timeouts_holds():
    with pytest.raises(LimitError, match=r"of 0\.1 s"), deadline.within(0.1):
        graphcheck.run("endless.pbtxt", timeout=PATIENCE)


def run_pytest(*flags):
    return subprocess.run([sys.executable, "-m", "pytest", *flags], capture_output=True, text=True, timeout=PATIENCE)


def test_a_sweep_of_an_endless_model_fails_once():
    done = run_pytest("--graphcheck=endless.onnx", "--graphcheck-timeout=2")
    assert done.returncode == 2
    assert "timeout of 2 s" in done.stdout
    assert " 1 failed, 11 skipped" in done.stdout


def test_each_check_of_a_sweep_has_its_own_time():
    flags = "--graphcheck=short.onnx", "--graphcheck-against=endless.onnx", "--graphcheck-against=short.onnx"
    done = run_pytest(*flags, "--graphcheck-timeout=5")
    assert done.returncode == 2
    assert " 1 failed, 1 passed" in done.stdout


def test_an_endless_or_crashing_case_costs_only_itself():
    cases = {
        "a": 'model = "endless.tflite"\ntimeout = 1',
        "b": 'model = "quotient.onnx"\ndata = "trapping.npz"',
        "c": 'model = "remainder.tflite"\ndata = "trapping.npz"',
        "d": 'model = "short.onnx"',
    }
    for name, text in cases.items():
        Path(f"{name}.graphcheck.toml").write_text(f"baseline = false\n{text}")
    done = run_pytest("-rp")
    assert "timeout of 1 s" in done.stdout
    assert "PASSED d.graphcheck.toml" in done.stdout


@on_x86
@pytest.mark.parametrize("name", TRAPS)
def test_a_trap_is_a_refusal_of_that_input_alone(name):
    model, bystander = open_model(name), open_model("short.onnx")
    feeds = {"x": np.ones(3, np.float32)}
    expected, untouched = model.run(HARMLESS, ["y"]), bystander.run(feeds, ["y"])
    with pytest.raises(InvalidModelError, match=f"{name}: .* cannot run it"):
        model.run(TRAPPING, ["y"])
    np.testing.assert_equal(model.run(HARMLESS, ["y"]), expected)
    np.testing.assert_equal(bystander.run(feeds, ["y"]), untouched)


@on_x86
def test_a_trap_while_constants_are_folded_makes_after_different():
    text = f"""(float[1] x) => (float[1] y) {{
        a = Constant<value = int32[2] {{{LOWEST}, 1}}>()
        b = Constant<value = int32[2] {{-1, 1}}>()
        q = Div(a, b)
        f = Cast<to = 1>(q)
        s = ReduceMax(f)
        y = Add(x, s)
    }}"""
    result = graphcheck.compare(
        onnx_model("(float[1] x) => (float[1] y) { y = Neg(x) }"), open_model(onnx_model(text)).optimized("basic")
    )
    assert result.verdict is graphcheck.Verdict.DIFFERENT
    assert "ONNX Runtime cannot" in result.reason


@pytest.mark.parametrize(
    "node",
    ["MaxPool<kernel_shape = [2, 2], strides = [0, 0]>(x)", "DepthToSpace<blocksize = 4294967296>(x)"],
    ids=["no stride", "huge block"],
)
def test_attributes_on_which_shape_inference_may_trap_make_after_different(node):
    before, after = (
        onnx_model(f"(float[1, 4, 4, 4] x) => (float[1, 4, 4, 4] y) {{ t = {each} y = Abs(t) }}")
        for each in ("Neg(x)", node)
    )
    assert graphcheck.compare(before, after).verdict is graphcheck.Verdict.DIFFERENT


@on_linux
@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGSEGV, worker.Refusal), (signal.SIGTERM, LimitError)], ids=["fault", "outsider"]
)
def test_only_a_fault_is_blamed_on_the_model(number, error):
    with pytest.raises(error, match=number.name):
        worker.current().call("model", signal.raise_signal, number)


def test_an_object_leaves_the_worker_with_its_handle():
    here = worker.current()
    kept = here.keep("model", set)
    watcher = here.keep("model", weakref.ref, kept)
    assert here.call("model", operator.call, watcher) == set()
    del kept
    assert here.call("model", operator.call, watcher) is None


@on_linux
def test_a_forked_process_has_a_worker_of_its_own():
    script = """if True:
        import os, sys
        from graphcheck.engines import worker
        first = worker.current().call("", os.getpid)
        if not os.fork():
            sys.exit(worker.current().call("", os.getpid) == first)
        assert os.wait()[1] == 0 and worker.current().call("", os.getpid) == first
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=PATIENCE)


def status_of(pid):
    """The fields of /proc/PID/stat from the state on, or none once the process has ended."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return fields if fields[0] != "Z" else []
    return []


def spinning_child(parent):
    """One that has used more CPU time than starting takes."""
    for folder in Path("/proc").glob("[0-9]*"):
        fields = status_of(folder.name)
        if fields and int(fields[1]) == parent and int(fields[11]) > 0.6 * os.sysconf("SC_CLK_TCK"):
            return int(folder.name)
    return None


def eventually(condition):
    end = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(0.05)
    return found


@on_linux
@pytest.mark.parametrize(
    ("arguments", "name", "status"),
    [
        ("-m graphcheck compare endless.onnx endless.onnx", "SIGINT", 2),
        ("-m graphcheck compare endless.tflite endless.tflite", "SIGTERM", -15),
        ("-m pytest --graphcheck=endless.tflite", "SIGINT", 2),
        ("-m pytest --graphcheck=endless.onnx", "SIGKILL", -9),
        ("-c __import__('graphcheck').run('endless.tflite')", "SIGINT", -2),
    ],
)
def test_a_signal_leaves_no_process(arguments, name, status):
    # A background job ignores SIGINT, and its children inherit that.
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([sys.executable, *arguments.split()], preexec_fn=heeding) as process:
        try:
            child = eventually(lambda: spinning_child(process.pid))
            process.send_signal(signal.Signals[name])
            assert process.wait(PATIENCE) == status
            eventually(lambda: not status_of(child))
        finally:
            process.kill()
