"""The rows of the table. Each measures graphcheck and then its peer, and yields the cells of one line or more."""

import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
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
_LANGUAGE_MODELS = {
    "minilm": ("float16", "int8", "4bit"),
    "distilgpt2": ("optimised", "int8"),
    "large_decoder": ("optimised", "epsilon"),
}


@dataclass(frozen=True)
class Setup:
    repeats: int
    tf1_python: str | None

    def in_turns(self, *runs: Callable[[], Cost]) -> list[Cost]:
        """The fastest of each. They take turns, so that the drift of a machine falls on all alike."""
        rounds = [[run() for run in runs] for _ in range(self.repeats)]
        return [min(costs, key=lambda cost: cost.wall) for costs in zip(*rounds, strict=True)]

    def line(self, work: str, ours: Callable[[], Cost], peer: Callable[[], Cost]) -> tuple[str, Cost, Cost, str]:
        return _line(work, *self.in_turns(ours, peer))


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
    if name != stem + path.suffix:
        model(stem + path.suffix)
    if name == f"{stem}.onnx" and stem not in _LANGUAGE_MODELS:
        interface = "--inputs", "image:0", "--outputs", "logits:0"
        _module("tf2onnx.convert", "--graphdef", model(f"{stem}.pb"), *interface, "--output", path)
    else:
        _module("benchmarks.making", path)
    return path


def _pair(name: str, suffix: str = "pb") -> tuple[Path, Path]:
    return model(f"{name}.{suffix}"), model(f"{name}.folded.{suffix}")


def _compare(*arguments: object, samples: int | None = _SAMPLES) -> Callable[[], Cost]:
    return partial(measure, _BIN / "graphcheck", "compare", *arguments, *(("--samples", samples) if samples else ()))


def _script(name: str) -> Callable[[], Cost]:
    ends = "image:0", "probabilities:0" if name == "digits" else "logits:0"
    return partial(measure, sys.executable, _HERE / "peers/tensorflow_script.py", *_pair(name), *ends, _SAMPLES)


def _in_a_new_folder(*command: object, statuses: tuple[int, ...] = (0,)) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        return measure(*command, folder=Path(folder), statuses=statuses)


def _line(work: str, ours: Cost, peer: Cost) -> tuple[str, Cost, Cost, str]:
    return work, ours, peer, ours.against(peer)


def compare(name: str, setup: Setup) -> Lines:
    usual, sampled, script = setup.in_turns(_compare(*_pair(name), samples=None), _compare(*_pair(name)), _script(name))
    yield _line(f"compare {name}", usual, script)
    yield _line(f"compare {name}, {_SAMPLES} samples", sampled, script)


def compare_onnx(setup: Setup) -> Lines:
    pair = _pair("minilm", "onnx")
    ours = _compare(*pair, *(f"--shape={name}=1,128" for name in _TOKENS))
    peer = partial(measure, sys.executable, _HERE / "peers/polygraphy_script.py", *pair, _SAMPLES)
    yield setup.line("compare minilm, ONNX", ours, peer)


def language_model(name: str, setup: Setup) -> Lines:
    """The verdict is a part of the result."""
    for rewrite in _LANGUAGE_MODELS[name]:
        pair = model(f"{name}.onnx"), model(f"{name}.{rewrite}.onnx")
        ours, peer = setup.in_turns(
            partial(measure, _BIN / "graphcheck", "compare", *pair, statuses=(0, 1, 3), family=True),
            partial(measure, sys.executable, _HERE / "peers/onnxruntime_script.py", *pair, _SAMPLES, family=True),
        )
        verdict = re.findall(r"^[A-Z]+(?=:)", ours.output, re.MULTILINE)[0].lower()
        yield _line(f"compare {name} with {rewrite}: {verdict}", ours, peer)


def sweep(setup: Setup) -> Lines:
    pytest = partial(_in_a_new_folder, _BIN / "pytest", "-q", f"--graphcheck={model('resnet50.pb')}")
    ours, script = setup.in_turns(pytest, _script("resnet50"))
    tests = int(re.findall(r"(\d+) passed", ours.output)[-1])
    yield _line(f"pytest --graphcheck resnet50, {tests} tests", ours, script.times(tests))


def engines(setup: Setup) -> Lines:
    for name in ("resnet50", "mobilenet_v2", "lstm"):
        default, other = (_compare(*_pair(name), *flags) for flags in ((), ("--engine", "onnxruntime")))
        yield setup.line(f"compare {name}, the default engine against onnxruntime", default, other)


def inference(setup: Setup) -> Lines:
    for name in ("resnet50", "mobilenet_v2"):
        # tf2onnx folds batch norms as it converts, so the folded graph is the one with the same work in it.
        seconds = _figures(_module("benchmarks.inference", model(f"{name}.folded.pb"), model(f"{name}.onnx")))
        for engine, level in (("reference", "optimized"), ("onnxruntime", "plain")):
            ours, peer = seconds[engine], seconds[level]
            cells = [f"{wall * 1e3:.1f} ms, {cpu * 1e3:.1f} ms CPU" for wall, cpu in (ours, peer)]
            ratio = f"{ours[0] / peer[0]:.2f}x, {ours[1] / peer[1]:.2f}x CPU"
            yield f"{name}, {engine} engine against {level} ONNX Runtime", cells[0], cells[1], ratio


def transform(setup: Setup) -> Lines:
    work, source = "transform --no-verify resnet50", model("resnet50.pb")
    flags = f"--in_graph={source}", "--out_graph=out.pb", "--inputs=image", "--outputs=logits", "--no-verify"
    ours = partial(_in_a_new_folder, _BIN / "graphcheck", "transform", *flags, "--transforms", " ".join(_DEPLOYMENT))
    if setup.tf1_python is None:
        yield work, *setup.in_turns(ours), "unmeasured: needs --tf1-python", ""
    else:
        tool = Path(setup.tf1_python).absolute(), _HERE / "peers/transform_graph.py"
        yield setup.line(
            work, ours, partial(_in_a_new_folder, *tool, source, "out.pb", "image", "logits", *_DEPLOYMENT)
        )


def empty_test(setup: Setup) -> Lines:
    """The difference is smaller than the spread between runs, so there are many."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_empty.py").write_text("def test_empty():\n    pass\n")
        pytest = partial(measure, _BIN / "pytest", "-q", folder=Path(folder))
        many = replace(setup, repeats=15 * setup.repeats)
        yield many.line("pytest, an empty test", pytest, partial(pytest, "-p", "no:graphcheck"))


def fuzz(setup: Setup) -> Lines:
    """A finding does not spoil the figure."""
    command = "env", "OMP_NUM_THREADS=1", _BIN / "graphcheck", "fuzz", "--examples", 20
    (cost,) = setup.in_turns(partial(measure, *command, statuses=(0, 1)))
    shares = [(int(share) / 100, int(count)) for share, count in re.findall(r"fired in (\d+)% of (\d+)", cost.output)]
    graphs, rewritten = sum(count for _, count in shares), sum(share * count for share, count in shares)
    rates = f"{graphs / cost.wall:.0f} graphs a second, of which {rewritten / cost.wall:.0f} are rewritten"
    yield f"fuzz, {graphs:,} graphs on one core", f"{cost}; {rates}", "", ""


def growth(setup: Setup) -> Lines:
    """The peer of the large graph is the small one."""
    for shape in ("chain", "fan_out"):
        runs = [
            [_module("benchmarks.growth", shape, nodes) for nodes in (100_000, 10_000)] for _ in range(setup.repeats)
        ]
        work, sizes = f"{shape} of 100,000 nodes against 10,000", list(zip(*runs, strict=True))
        yield _line(work, *(min(costs, key=lambda cost: cost.wall) for costs in sizes))
        for stage in _figures(runs[0][0]):
            large, small = (min(_figures(cost)[stage] for cost in costs) for costs in sizes)
            yield f"{work}: {stage}", f"{large:.3f} s CPU", f"{small:.3f} s CPU", f"{large / small:.1f}x CPU"


def samples(setup: Setup) -> Lines:
    many, few = (_compare(*_pair("resnet18"), samples=count) for count in (64, 16))
    yield setup.line("compare resnet18, 64 samples against 16", many, few)


def working(setup: Setup) -> Lines:
    """Eight bits ruin this model, which is no matter here."""
    command = _BIN / "graphcheck", "compare", model("resnet50.pb"), "--transforms", "quantize_nodes", "--samples", 2
    tight, roomy = (
        partial(_in_a_new_folder, "env", f"GRAPHCHECK_MAX_WORKING_BYTES={size}", *command, statuses=(0, 1, 3))
        for size in (2**27, 2**40)
    )
    yield setup.line("compare resnet50 with quantize_nodes, 128 MiB of working memory against no limit", tight, roomy)


def gigabyte(setup: Setup) -> Lines:
    yield "compare a model of 1 GB", *setup.in_turns(_compare(*_pair("gigabyte"))), "", ""


ROWS: dict[str, Callable[[Setup], Lines]] = {
    **{name: partial(compare, name) for name in ("resnet50", "digits", "resnet18", "mobilenet_v2", "lstm")},
    "onnx": compare_onnx,
    **{name: partial(language_model, name) for name in _LANGUAGE_MODELS},
    **{
        row.__name__: row
        for row in (transform, sweep, inference, engines, empty_test, fuzz, growth, samples, working, gigabyte)
    },
}
