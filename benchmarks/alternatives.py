"""graphcheck beside np.allclose and Polygraphy on labelled ONNX pairs: python -m benchmarks.alternatives

No tool is told more than another: a pair that comes with data gives it to all three. `make docs` makes the manual's
tables from the file that this writes.
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count, islice
from pathlib import Path
from random import Random

import numpy as np
import onnxruntime

import graphcheck
from graphcheck import Verdict
from tests.field.registry import reports
from tests.pairs.generator import pair
from tests.pairs.models import build, ordinary_inputs
from tests.pairs.recipes import ONNX, draw_kind

RESULTS = Path(__file__).parent / "results" / "alternatives.json"
_INPUTS = 40
"""As many as graphcheck's samples of a small model, before its search."""
_FREE_BATCH = 4
_TOLERANCES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 3e-2, 1e-1, 3e-1, 1.0)
_PASSED, _FAILED, _NO_VERDICT = "passed", "failed", "no verdict"
_VERDICTS = {Verdict.EQUIVALENT: _PASSED, Verdict.DIFFERENT: _FAILED, Verdict.INCONCLUSIVE: _NO_VERDICT}

Feeds = dict[str, np.ndarray]


@dataclass(frozen=True)
class Labelled:
    label: str
    before: bytes
    after: bytes
    everyday: list[Feeds]
    """Valid inputs, such as the model's author would write a script with."""
    data: Feeds | None = None

    @property
    def given(self) -> list[Feeds]:
        samples = zip(*self.data.values(), strict=True) if self.data else ()
        return [dict(zip(self.data, map(np.asarray, sample), strict=True)) for sample in samples]


def restaged() -> Iterator[Labelled]:
    for staged in (each.stage() for each in reports().values() if each.format == ONNX):
        everyday = [staged.ordinary(np.random.default_rng(seed)) for seed in range(_INPUTS)]
        yield Labelled("faulty", staged.before, staged.faulty, everyday)
        yield Labelled("sound", staged.before, staged.twin, everyday)


def generated(first: int, each: int, *, in_float: bool) -> Iterator[Labelled]:
    """The first sound and the first faulty pairs of that kind."""

    def is_wanted(seed: int) -> bool:
        formats, precision, _ = draw_kind(Random(seed))
        return formats == (ONNX, ONNX) and (precision == "float") == in_float

    for start in (first, first + 1):
        for seed in islice(filter(is_wanted, count(start, 2)), each):
            found = pair(seed)
            program, rows = build(found.recipe, "before").program, found.recipe.shape[0] or _FREE_BATCH
            everyday = ordinary_inputs(program, _INPUTS, rows, seed)
            yield Labelled(found.label, found.before, found.after, everyday, found.options.get("data"))


def by_graphcheck(case: Labelled) -> str:
    return _VERDICTS[graphcheck.compare(case.before, case.after, **{"data": case.data} if case.data else {}).verdict]


def _outputs(model: bytes, calls: list[Feeds]) -> list[np.ndarray]:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return [output for feeds in calls for output in session.run(None, feeds)]


def by_allclose(case: Labelled) -> dict[str, str]:
    """With NumPy's defaults, and with rtol and atol both at each of the tolerances."""
    calls = case.given + case.everyday
    settings = {"np.allclose": {}} | {f"np.allclose {each:g}": {"rtol": each, "atol": each} for each in _TOLERANCES}
    expected = _outputs(case.before, calls)
    try:
        both = list(zip(expected, _outputs(case.after, calls), strict=True))
    except Exception:  # The runtime's errors share no narrower base.
        return dict.fromkeys(settings, _FAILED)
    return {
        name: _PASSED if all(a.shape == b.shape and np.allclose(b, a, **limits) for a, b in both) else _FAILED
        for name, limits in settings.items()
    }


def by_polygraphy(case: Labelled) -> str:
    """With its own inputs, sessions and tolerances."""
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator, DataLoader
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.CRITICAL

    def run(*models: bytes) -> list[object]:
        loaders = filter(None, [case.given]), [DataLoader(iterations=_INPUTS)]
        return [
            Comparator.run([OnnxrtRunner(SessionFromOnnx(model)) for model in models], data_loader=loader)
            for group in loaders
            for loader in group
        ]

    try:
        run(case.before)
    except Exception:
        return _NO_VERDICT
    try:
        runs = run(case.before, case.after)
    except Exception:
        return _FAILED
    return _PASSED if all(Comparator.compare_accuracy(each, fail_fast=True) for each in runs) else _FAILED


def tallied(cases: Iterator[Labelled]) -> dict[str, dict[str, Counter[str]]]:
    """For each tool and each label, how often it gave each answer."""
    tallies: dict[str, dict[str, Counter[str]]] = {}
    for case in cases:
        answers = {"graphcheck": by_graphcheck(case), "Polygraphy": by_polygraphy(case), **by_allclose(case)}
        for tool, answer in answers.items():
            tallies.setdefault(tool, {"faulty": Counter(), "sound": Counter()})[case.label][answer] += 1
    return tallies


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=2_700_000, metavar="SEED", help="an even seed to start from")
    parser.add_argument("--count", type=int, default=30, metavar="N", help="generated pairs of each kind and label")
    parser.add_argument("--out", type=Path, default=RESULTS, metavar="FILE")
    arguments = parser.parse_args()
    if arguments.first % 2 or arguments.count < 1:
        parser.error("--first must be even, and --count at least 1")
    onnxruntime.set_default_logger_severity(4)
    groups = {
        "Restaged bug reports": restaged(),
        "Generated, float32": generated(arguments.first, arguments.count, in_float=True),
        "Generated, quantized or float16": generated(arguments.first, arguments.count, in_float=False),
    }
    results = {
        "versions": {name: version(name) for name in ("numpy", "onnxruntime", "polygraphy")},
        "first_seed": arguments.first,
        "groups": {name: tallied(cases) for name, cases in groups.items()},
    }
    arguments.out.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    for group, tools in results["groups"].items():
        for tool, tally in tools.items():
            print(f"{group:32} {tool:18} faulty: {dict(tally['faulty'])}  sound: {dict(tally['sound'])}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
