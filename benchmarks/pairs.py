"""Does the checker judge generated pairs rightly? Run from the repository: python -m benchmarks.pairs

Even seeds are sound and must be equivalent; odd seeds are faulty and must not pass.
"""

import argparse
import importlib.util
import json
import multiprocessing
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from graphcheck import Verdict
from tests.pairs.generator import Pair, pair
from tests.pairs.properties import PROPERTIES, first_improvement

_SUFFIXES = {"onnx": "onnx", "graphdef": "pb", "tflite": "tflite"}
_PAIR_COLUMNS = ("faulty", "missed", "sound", "false alarm", "inconclusive", "crash")
_PROPERTY_COLUMNS = ("tried", "broken", "crash")
_CRASH = "crash"
_TOLERATED_SHARE = 0.01
"""Of sound pairs that fail or are inconclusive. No miss and no crash is tolerated."""


@dataclass(frozen=True)
class Outcome:
    dimensions: dict[str, list[str]]
    counted_as: str
    shortfall: str
    line: str


def _verdict(found: Pair) -> tuple[str, str]:
    try:
        result = found.compare()
    except Exception as error:
        return _CRASH, " ".join(f"{type(error).__name__}: {error}".split())
    return result.verdict, " ".join(result.reason.split())


def _save(found: Pair, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for side, file, kind in zip(("before", "after"), (found.before, found.after), found.recipe.formats, strict=True):
        (folder / f"{side}.{_SUFFIXES[kind]}").write_bytes(file)
    if "data" in found.options:
        np.savez(folder / "data.npz", **found.options["data"])
    about = {"label": found.label, "description": str(found), **found.dimensions()}
    (folder / "pair.json").write_text(json.dumps(about, indent=2) + "\n")


def _judge_pair(seed: int, found: Pair, arguments: argparse.Namespace) -> Iterator[Outcome]:
    verdict, reason = _verdict(found)
    wrong = {Verdict.DIFFERENT: "false alarm", Verdict.INCONCLUSIVE: "inconclusive"}
    shortfall = ({Verdict.EQUIVALENT: "missed"} if found.fault else wrong).get(verdict, _CRASH * (verdict == _CRASH))
    if shortfall and arguments.save:
        _save(found, arguments.save / str(seed))
    yield Outcome(found.dimensions(), found.label, shortfall, f"{seed} {found} | {verdict}: {reason}")


def _judge_properties(seed: int, found: Pair, arguments: argparse.Namespace) -> Iterator[Outcome]:
    own = _verdict(found)
    for name, steps_from in PROPERTIES.items():
        if not (steps := steps_from(found, arguments.tensorflow)):
            continue
        verdicts, reasons = zip(*(own if step is found else _verdict(step) for step in steps), strict=True)
        culprit = verdicts.index(_CRASH) if _CRASH in verdicts else first_improvement(verdicts)
        shortfall = "" if culprit is None else _CRASH if _CRASH in verdicts else "broken"
        for index, step in enumerate(steps if shortfall and arguments.save else []):
            _save(step, arguments.save / f"{seed}_{name}_{index}")
        shown = -1 if culprit is None else culprit
        line = f"{seed} {name} {steps[shown]} | {' > '.join(verdicts)}: {reasons[shown]}"
        yield Outcome({"property": [name]}, "tried", shortfall, line)


def _examine(arguments: argparse.Namespace, seed: int) -> list[Outcome]:
    if arguments.properties and seed % 2 == 0:
        return []
    found = pair(seed, arguments.tensorflow)
    words = [found.label, *(word for each in found.dimensions().values() for word in each)]
    if not all(any(wanted in word for word in words) for wanted in arguments.only):
        return []
    return list((_judge_properties if arguments.properties else _judge_pair)(seed, found, arguments))


def _outcomes(arguments: argparse.Namespace) -> Iterable[list[Outcome]]:
    seeds = arguments.seeds or range(arguments.first, arguments.first + arguments.count)
    if arguments.jobs == 1:
        yield from map(partial(_examine, arguments), seeds)
        return
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        yield from pool.map(partial(_examine, arguments), seeds)


def _print_totals(tallies: dict[tuple[str, str], Counter[str]], total: Counter[str], columns: tuple[str, ...]) -> None:
    print(f"\n{'':32}" + "".join(f"{column:>13}" for column in columns))
    for (dimension, word), tally in [*sorted(tallies.items()), (("all", ""), total)]:
        print(f"{dimension:10}{word:22}" + "".join(f"{tally[column] or '.':>13}" for column in columns))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="only these seeds, each printed whatever its verdict")
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--count", type=int, default=200, metavar="N", help="how many seeds, before --only chooses")
    parser.add_argument("--jobs", type=int, default=1, metavar="J")
    parser.add_argument("--only", nargs="+", default=[], metavar="WORD", help="pairs with all these, e.g. tflite loop")
    parser.add_argument("--properties", action="store_true", help="alter each faulty pair, and see that none improves")
    parser.add_argument("--save", type=Path, metavar="DIR", help="write the files of the pairs that fall short")
    parser.add_argument(
        "--tensorflow",
        action=argparse.BooleanOptionalAction,
        default=importlib.util.find_spec("tensorflow") is not None,
        help="label GraphDefs with TensorFlow, not with the interpreter (default: if it is installed)",
    )
    return parser.parse_args()


def main() -> int:
    arguments = _arguments()
    tallies: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    total: Counter[str] = Counter()
    for outcomes in _outcomes(arguments):
        for outcome in outcomes:
            if outcome.shortfall or arguments.seeds:
                print(f"{outcome.shortfall.upper() or 'ok':12} {outcome.line}", flush=True)
            rows = {(dimension, word) for dimension, words in outcome.dimensions.items() for word in words}
            for tally in (total, *(tallies[row] for row in rows)):
                tally.update([outcome.counted_as, outcome.shortfall])
    if not total:
        sys.exit("no pair matches")
    if not arguments.seeds:
        _print_totals(tallies, total, _PROPERTY_COLUMNS if arguments.properties else _PAIR_COLUMNS)
    too_strict = total["false alarm"] + total["inconclusive"] > _TOLERATED_SHARE * total["sound"]
    return int(too_strict or any(total[each] for each in ("missed", "broken", _CRASH)))


if __name__ == "__main__":
    sys.exit(main())
