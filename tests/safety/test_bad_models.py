"""Models that ask for too much or make no sense, as a user meets them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from graphcheck.cli import main


def node(name, op, *inputs, **attrs):
    fields = [f'input: "{each}"' for each in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attrs.items()]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}\n'


def dims(*sizes):
    return " ".join(f"dim {{ size: {size} }}" for size in sizes)


def const(name, *sizes, values="float_val: 1", dtype="DT_FLOAT"):
    tensor = f"tensor {{ dtype: {dtype} tensor_shape {{ {dims(*sizes)} }} {values} }}"
    return node(name, "Const", dtype=f"type: {dtype}", value=tensor)


def fed(*sizes):
    """With an Identity to remove, since a transform that changes nothing runs nothing."""
    source = node("fed", "Placeholder", dtype=FLOAT, shape=f"shape {{ {dims(*sizes)} }}")
    return source + floats("x", "Identity", "fed")


def floats(name, op, *inputs, **attrs):
    return node(name, op, *inputs, T=FLOAT, **attrs)


FLOAT, MILLION = "type: DT_FLOAT", 10**6
X = fed(1)
Y = floats("y", "Add", "x", "c")
RECURSIVE = """library { function {
  signature { name: "f" input_arg { name: "a" type: DT_FLOAT } output_arg { name: "b" type: DT_FLOAT } }
  node_def { name: "again" op: "f" input: "a" } ret { key: "b" value: "again:b:0" } } }"""
ENDLESS = [
    floats("enter", "Enter", "x", frame_name='s: "loop"'),
    floats("merge", "Merge", "enter", "next", N="i: 2"),
    floats("same", "Equal", "merge", "merge"),
    node("go", "LoopCond", "same"),
    floats("switch", "Switch", "merge", "go"),
    floats("next", "NextIteration", "switch:1"),
    floats("y", "Exit", "switch"),
]
BAD = {
    "constant": ([X, const("c", MILLION, MILLION), Y], "limit"),
    "fill": ([X, const("s", 2, values="int_val: 1000000", dtype="DT_INT32"), floats("c", "Fill", "s", "x0"),
              const("x0"), Y], "limit"),
    "input": ([fed(MILLION, MILLION), floats("y", "Relu", "x")], "limit"),
    "broadcast": ([fed(MILLION, 1), const("c", MILLION), Y], "limit"),
    "product": ([fed(MILLION, 1), const("c", 1, MILLION), floats("y", "MatMul", "x", "c")], "limit"),
    "convolution": ([fed(1, 1000, 1000, 1), const("c", 1, 1, 1, MILLION),
                    floats("y", "Conv2D", "x", "c", padding='s: "SAME"', strides="list { i: [1, 1, 1, 1] }")], "limit"),
    "cycle": ([X, floats("c", "Relu", "d"), floats("d", "Relu", "c"), Y], "cycle"),
    "recursion": ([X, node("y", "f", "x"), RECURSIVE], "'f'"),
    "endless": ([fed(), *ENDLESS, "versions { producer: 1000 }"], "LOOP_ITERATIONS"),
    "dangling": ([X, Y], "'c'"),
    "duplicate": ([X, const("c"), const("c"), Y], "'c'"),
    "byte_count": ([X, const("c", 3, values='tensor_content: "abcde"'), Y], "bytes"),
    "python": ([X, node("y", "PyFunc", "x", token='s: "f"', Tin=f"list {{ {FLOAT} }}", Tout=f"list {{ {FLOAT} }}")],
               "PyFunc"),
    "file": ([const("c", values='string_val: "model.pbtxt"', dtype="DT_STRING"),
              node("path", "Identity", "c", T="type: DT_STRING"), node("y", "ReadFile", "path")],
             "ReadFile"),
    "lfs": (["version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"], "LFS"),
    "nesting": (['node { name: "y" op: "NoOp" ', 'attr { key: "a" value { func { ' * 5000, "}}}" * 5000, "}"], "nest"),
}  # fmt: skip
COMMANDS = {
    "run": ["run", "model.pbtxt"],
    "compare": ["compare", "model.pbtxt", "model.pbtxt"],
    "transform": ["transform", "--in_graph=model.pbtxt", "--out_graph=out.pb", "--transforms=deploy"],
}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHCHECK_TRACEBACK", "1")
    monkeypatch.setenv("GRAPHCHECK_MAX_LOOP_ITERATIONS", "500")


def write(parts, name="model.pbtxt"):
    Path(name).write_text("".join(parts))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("kind", BAD)
def test_the_cause_is_named_and_nothing_is_written(kind, command, capsys):
    parts, cause = BAD[kind]
    write(parts)
    status = main([*COMMANDS[command], "--outputs=y"])
    assert cause in "".join(capsys.readouterr())
    assert status in (2, 3)
    assert not Path("out.pb").exists()


@pytest.mark.parametrize("kind", BAD)
def test_a_summary_is_given_or_refused(kind):
    write(BAD[kind][0])
    assert main(["summarize", "model.pbtxt"]) in (0, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_pytest_refuses_them_within_two_gigabytes():
    kinds = ("constant", "fill", "input", "broadcast", "product", "convolution", "cycle", "recursion", "endless")
    for kind in kinds:
        write(BAD[kind][0], f"{kind}.pbtxt")
        write([f'version = 1\nmodel = "{kind}.pbtxt"\ntransforms = "deploy"\n'], f"{kind}.graphcheck.toml")
    capped = ["sh", "-c", 'ulimit -v 2000000 && OPENBLAS_NUM_THREADS=1 exec "$0" -m pytest -q', sys.executable]
    output = subprocess.run(capped, capture_output=True, text=True).stdout
    assert f"{len(kinds)} failed" in output
    assert "MemoryError" not in output


def test_a_run_is_limited_by_what_it_holds_at_once(monkeypatch, capsys):
    monkeypatch.setenv("GRAPHCHECK_MAX_RUN_BYTES", "20000")
    names = [f"n{index}" for index in range(10)]
    write([fed(1000), *(floats(name, "Neg", source) for name, source in zip(names, ["x", *names], strict=False))])
    assert main(COMMANDS["run"]) == 0
    assert main([*COMMANDS["run"], "--outputs", ",".join(names)]) == 2
    assert "GRAPHCHECK_MAX_RUN_BYTES" in capsys.readouterr().err


class Unpickled:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_data_is_never_unpickled():
    write([X, floats("y", "Relu", "x")])
    np.savez("data.npz", fed=np.array([Unpickled()]))
    assert main([*COMMANDS["run"], "--data=data.npz"]) == 2
    assert not Path("unpickled").exists()


def test_onnx_weights_outside_the_folder_are_refused(capsys):
    import onnx

    Path("weights").write_bytes(bytes(4))
    Path("inner").mkdir()
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) {y = Add(x, w)}'
    )
    weights = model.graph.initializer.add(name="w", data_type=1, dims=[1], data_location=onnx.TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value="../weights")
    Path("inner/model.onnx").write_bytes(model.SerializeToString())
    assert main(["run", "inner/model.onnx"]) == 2
    assert "../weights" in capsys.readouterr().err


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_write_that_stops_leaves_the_old_file(fault, monkeypatch):
    def stopping_half_way(graph, text):
        yield b"half"
        raise fault

    write([X, floats("y", "Relu", "x")])
    write(["old"], "out.pb")
    monkeypatch.setattr("graphcheck.formats.graphdef.to_buffers", stopping_half_way)
    assert main(COMMANDS["transform"]) == 2
    assert Path("out.pb").read_text() == "old"
    assert sorted(each.name for each in Path().iterdir()) == ["model.pbtxt", "out.pb"]


def test_an_empty_batch_of_pictures_runs(capsys):
    write([fed(0, 8, 8, 3), floats("y", "Relu", "x")])
    assert main(COMMANDS["run"]) == 0
    assert "float32[0,8,8,3]" in capsys.readouterr().out
