"""Plants outliers in one, two and three layers, and gives the list that `advise` prints to the real quantizer.

The budget is 98% top-1 agreement, and a signal-to-noise ratio within 3 dB of that of the same network without outliers.
The advice is *exact* if it keeps the planted layers, those that read an outlier channel, and no more others than it
takes to stop ONNX Runtime from quantizing one of those again, which is found by trying. The budget is then checked on
held-out data, with the model that the tool makes from the list. ONNX Runtime runs it in a default session.

    python -m benchmarks.advice [TOOL ...] [--seeds 3] [--depth 12] [--rows 512]
"""

import argparse
import contextlib
import io
import logging
import math
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks import outliers
from graphcheck.engines.loading import open_model
from graphcheck.ir import Array
from graphcheck.verify.options import Budget, Options
from graphcheck.workflows.advising import advised

TOOLS = ("QDQ", "QOperator", "dynamic", "float16", "tflite")
_TOP1, _SLACK_DB, _HELD_OUT = 0.98, 3, 2048
_FACTORS = {"float16": 1e5}


class Case(NamedTuple):
    tool: str
    kind: str
    depth: int
    seed: int
    channels: list[int]
    weights: list[int]


class Made(NamedTuple):
    before: Path
    quantize: Callable[[Sequence[str]], Path]
    run: Callable[[Path, Array], Array]


def cases(tool: str, depth: int, seeds: int) -> Iterator[Case]:
    kinds = ("dense",) if tool == "tflite" else ("dense", "conv")
    for kind, count, seed in product(kinds, (1, 2, 3), range(seeds)):
        planted = [int(at) for at in np.random.default_rng([count, seed]).choice(range(1, depth - 1, 2), count, False)]
        # Float16 has no shared scale for a large weight to harm.
        weights = [at for turn, at in enumerate(planted) if (turn + seed) % 2 and tool != "float16"]
        yield Case(tool, kind, depth, seed, [at for at in planted if at not in weights], weights)


def made(case: Case, folder: Path, inputs: Array) -> Made:
    folder.mkdir()
    factor = _FACTORS.get(case.tool, 300)
    model = outliers.classifier(
        case.kind, case.depth, case.seed, channels=case.channels, weights=case.weights, factor=factor
    )
    if case.tool == "tflite":
        from benchmarks import lite_outliers as lite

        saved = lite.save_as_keras(model, folder / "saved")
        plain = lite.converted(saved, folder / "float.tflite")
        return Made(
            saved if case.seed % 2 else plain,
            lambda kept: lite.converted(saved, folder / f"{len(kept)}.tflite", inputs, kept),
            lambda path, x: lite.run(plain if path == saved else path, x),
        )
    onnx.save(model, before := folder / "float.onnx")
    return Made(
        before,
        lambda kept: outliers.quantized(before, folder / f"{len(kept)}.onnx", case.tool, inputs, kept),
        _run_in_halves if case.tool == "float16" else lambda path, x: outliers.run(onnx.load(path), x),
    )


def _run_in_halves(path: Path, inputs: Array) -> Array:
    """As a device would. On a CPU, ONNX Runtime keeps most float16 tensors in float32."""
    return open_model(str(path)).on_a_device.run({"x": inputs}, ["logits"])["logits"]


def accuracy(models: Made, after: Path, inputs: Array) -> tuple[float, float]:
    """Top-1 agreement, and the signal-to-noise ratio."""
    expected, got = (np.nan_to_num(models.run(path, inputs).astype(np.float64)) for path in (models.before, after))
    noise = float(np.linalg.norm(np.clip(got, -1e9, 1e9) - expected) / np.linalg.norm(expected))
    return float(np.mean(expected.argmax(1) == got.argmax(1))), -20 * math.log10(noise)


def judged(case: Case, folder: Path, rows: int) -> tuple[str, bool, bool, int]:
    """A row of the table, whether the advice is exact, whether the budget holds, and the evaluations."""
    inputs, held_out = outliers.examples(case.kind, rows, 1), outliers.examples(case.kind, _HELD_OUT, 2)
    healthy = made(case._replace(channels=[], weights=[]), folder / "healthy", inputs)
    least_db = accuracy(healthy, healthy.quantize(()), held_out)[1] - _SLACK_DB
    models = made(case, folder / "planted", inputs)
    after = models.quantize(())
    options = Options(data={"x": inputs}, budget=Budget(min_top1=_TOP1, min_snr_db=least_db))
    advice = advised(open_model(str(models.before)), open_model(str(after)), options)
    kept = [at for at in range(case.depth) if any(f"layer{at}" in _words(name) for name in advice.kept)]
    wanted = sorted({*case.channels, *case.weights, *(at + 1 for at in case.channels)})
    is_exact = _is_exact(case, models, inputs, kept, wanted) and not any("head" in name for name in advice.kept)
    was, (top1, decibels) = accuracy(models, after, held_out), accuracy(models, models.quantize(advice.kept), held_out)
    holds = advice.met and top1 >= _TOP1 and decibels >= least_db
    row = (
        f"{case.tool:10}{case.kind:6}channels {case.channels!s:10} weights {case.weights!s:8} kept {kept!s:22}"
        f"{was[0]:6.1%} -> {top1:6.1%}  {was[1]:5.1f} -> {decibels:4.1f} dB (budget {least_db:4.1f})  "
        f"{advice.evaluations:2} evaluations{'' if is_exact else '  NOT EXACT'}{'' if holds else '  MISSED'}"
    )
    return row, is_exact, holds, advice.evaluations


def _is_exact(case: Case, models: Made, inputs: Array, kept: list[int], wanted: list[int]) -> bool:
    """The real quantizer and runtime say which neighbours are needed, and the advice has no say in it."""
    if case.tool not in ("QDQ", "QOperator"):
        return kept == wanted

    def stays_in_float(layers: Sequence[int]) -> bool:
        names = [f"{node}{at}" for at in layers for node in ("layer", "relu")]
        return not outliers.is_quantized_again(models.quantize(names), inputs)

    beside = sorted({at + side for at in wanted for side in (-1, 1)} & set(range(case.depth)) - set(wanted))
    fewer = (others for count in range(len(kept) - len(wanted)) for others in combinations(beside, count))
    return set(wanted) <= set(kept) and stays_in_float(kept) and not any(stays_in_float([*wanted, *e]) for e in fewer)


def _words(name: str) -> list[str]:
    return name.replace("_", "/").split("/")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tools", nargs="*", metavar="TOOL", help=f"of {', '.join(TOOLS)} (default: all)")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--depth", type=int, default=12)
    parser.add_argument("--rows", type=int, default=512)
    arguments = parser.parse_args()
    if unknown := set(arguments.tools) - set(TOOLS):
        parser.error(f"no such tool: {', '.join(sorted(unknown))}")
    logging.disable(logging.WARNING)
    has_failed = False
    for tool in arguments.tools or TOOLS:
        results = []
        for case in cases(tool, arguments.depth, arguments.seeds):
            with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
                row, *result = judged(case, Path(folder), arguments.rows)
            print(row, flush=True)
            results.append(result)
        exact, held, counts = zip(*results, strict=True)
        span = f"{min(counts)} to {max(counts)} evaluations"
        print(f"{tool}: {sum(exact)} of {len(results)} exact, {sum(held)} hold, {span}\n")
        has_failed |= not all(exact + held)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
