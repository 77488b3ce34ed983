"""The rows of the table. Each measures graphcheck and then its peer, and yields the cells of one line or more."""

import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measuring import Cost, measure

Lines = Iterator[tuple[object, object, object, object]]
"""The work, graphcheck's figure, the peer's, and their ratio."""

_HERE = Path(__file__).parent
_BIN = Path(sys.executable).parent
_SAMPLES = 8
_DEPLOYMENT = (
    "strip_unused_nodes",
    "remove_nodes(op=Identity, op=CheckNumerics)",
    "fold_constants(ignore_errors=true)",
    "fold_batch_norms",
    "fold_old_batch_norms",
)
_TOKENS = ("input_ids", "attention_mask", "token_type_ids")


@dataclass(frozen=True)
class Setup:
    repeats: int
    tf1_python: str | None

    def run(self, *command: object, folder: Path | None = None) -> Cost:
        return measure(*command, folder=folder, repeats=self.repeats)


def _module(name: str, *arguments: object) -> Cost:
    return measure(sys.executable, "-m", name, *arguments, folder=_HERE.parent)


def _figures(cost: Cost) -> Any:
    return json.loads(cost.output.splitlines()[-1])


def model(name: str) -> Path:
    """The file, which another process makes when it is first needed."""
    path, stem = _HERE / "models" / name, name.partition(".")[0]
    if path.exists():
        return path
    path.parent.mkdir(exist_ok=True)
    if ".folded" in name:
        model(stem + path.suffix)
    if name == f"{stem}.onnx" and stem != "minilm":
        interface = "--inputs", "image:0", "--outputs", "logits:0"
        _module("tf2onnx.convert", "--graphdef", model(f"{stem}.pb"), *interface, "--output", path)
    else:
        _module("benchmarks.making", path)
    return path


def _pair(name: str, suffix: str = "pb") -> tuple[Path, Path]:
    return model(f"{name}.{suffix}"), model(f"{name}.folded.{suffix}")


def _compare(setup: Setup, *arguments: object, samples: int = _SAMPLES) -> Cost:
    return setup.run(_BIN / "graphcheck", "compare", *arguments, "--samples", samples)


def _script(setup: Setup, name: str) -> Cost:
    output = "probabilities:0" if name == "digits" else "logits:0"
    return setup.run(sys.executable, _HERE / "peers/tensorflow_script.py", *_pair(name), "image:0", output, _SAMPLES)


def _line(work: str, ours: Cost, peer: Cost) -> tuple[str, Cost, Cost, str]:
    return work, ours, peer, ours.against(peer)


def compare(name: str, setup: Setup) -> Lines:
    yield _line(f"compare {name}", _compare(setup, *_pair(name)), _script(setup, name))


def compare_onnx(setup: Setup) -> Lines:
    pair = _pair("minilm", "onnx")
    ours = _compare(setup, *pair, *(f"--shape={name}=1,128" for name in _TOKENS))
    peer = setup.run(sys.executable, _HERE / "peers/polygraphy_script.py", *pair, _SAMPLES)
    yield _line("compare minilm, ONNX", ours, peer)


def sweep(setup: Setup) -> Lines:
    with tempfile.TemporaryDirectory() as folder:
        ours = setup.run(_BIN / "pytest", "-q", f"--graphcheck={model('resnet50.pb')}", folder=Path(folder))
    tests = int(re.findall(r"(\d+) passed", ours.output)[-1])
    yield _line(f"pytest --graphcheck resnet50, {tests} tests", ours, _script(setup, "resnet50").times(tests))


def inference(setup: Setup) -> Lines:
    for name in ("resnet50", "mobilenet_v2"):
        # tf2onnx folds batch norms as it converts, so the folded graph is the one with the same work in it.
        seconds = _figures(_module("benchmarks.inference", model(f"{name}.folded.pb"), model(f"{name}.onnx")))
        for engine, level in (("reference", "optimized"), ("reference", "plain"), ("onnxruntime", "plain")):
            ours, peer = seconds[engine], seconds[level]
            cells = [f"{wall * 1e3:.0f} ms, {cpu * 1e3:.0f} ms CPU" for wall, cpu in (ours, peer)]
            ratio = f"{ours[0] / peer[0]:.2f}x, {ours[1] / peer[1]:.2f}x CPU"
            yield f"{name}, {engine} engine against {level} ONNX Runtime", cells[0], cells[1], ratio


def transform(setup: Setup) -> Lines:
    work, source = "transform --no-verify resnet50", model("resnet50.pb")
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "deployed.pb")
        flags = f"--in_graph={source}", f"--out_graph={target}", "--inputs=image", "--outputs=logits"
        ours = setup.run(_BIN / "graphcheck", "transform", "--no-verify", *flags, "--transforms", " ".join(_DEPLOYMENT))
        if setup.tf1_python is None:
            yield work, ours, "unmeasured: needs --tf1-python", ""
        else:
            tool = setup.tf1_python, _HERE / "peers/transform_graph.py"
            yield _line(work, ours, setup.run(*tool, source, target, "image", "logits", *_DEPLOYMENT))


def empty_test(setup: Setup) -> Lines:
    """The runs alternate, because the difference is smaller than the drift of a machine."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_empty.py").write_text("def test_empty():\n    pass\n")
        pytest = partial(measure, _BIN / "pytest", "-q", folder=Path(folder))
        runs = [(pytest(), pytest("-p", "no:graphcheck")) for _ in range(5 * setup.repeats)]
    ours, peer = (min(costs, key=lambda cost: cost.cpu) for costs in zip(*runs, strict=True))
    yield _line("pytest, an empty test", ours, peer)


def fuzz(setup: Setup) -> Lines:
    """A finding does not spoil the figure."""
    cost = measure(_BIN / "graphcheck", "fuzz", "--examples", 20, repeats=setup.repeats, statuses=(0, 1))
    graphs, rate = re.findall(r"([\d,]+) graphs \((\d+) a second\)", cost.output)[-1]
    yield f"fuzz, {graphs} graphs", f"{cost}; {rate} graphs a CPU second", "", ""


def growth(setup: Setup) -> Lines:
    """The peer of the large graph is the small one."""
    for shape in ("chain", "fan_out"):
        small, large = (_module("benchmarks.growth", shape, nodes) for nodes in (10_000, 100_000))
        work = f"{shape} of 100,000 nodes against 10,000"
        yield _line(work, large, small)
        for stage, seconds in _figures(large).items():
            base = _figures(small)[stage]
            yield f"{work}: {stage}", f"{seconds:.3f} s CPU", f"{base:.3f} s CPU", f"{seconds / base:.1f}x CPU"


def samples(setup: Setup) -> Lines:
    many, few = (_compare(setup, *_pair("resnet18"), samples=count) for count in (32, 4))
    yield _line("compare resnet18, 32 samples against 4", many, few)


def gigabyte(setup: Setup) -> Lines:
    yield "compare a model of 1 GB", _compare(setup, *_pair("gigabyte")), "", ""


ROWS: dict[str, Callable[[Setup], Lines]] = {
    **{name: partial(compare, name) for name in ("resnet50", "digits", "resnet18", "mobilenet_v2", "lstm")},
    "onnx": compare_onnx,
    **{row.__name__: row for row in (transform, sweep, inference, empty_test, fuzz, growth, samples, gigabyte)},
}
