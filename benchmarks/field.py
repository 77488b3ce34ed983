"""Does the checker catch restaged public bug reports? Run from the repository: python -m benchmarks.field

Each faulty rewrite must be different, and its sound twin equivalent, with no options and no data.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import graphcheck
from graphcheck import Verdict
from tests.field.registry import reports

_SUFFIXES = {"onnx": "onnx", "graphdef": "pb", "tflite": "tflite"}
_ERROR = "error"
_OUTCOMES = {
    "faulty": {Verdict.DIFFERENT: "caught", Verdict.INCONCLUSIVE: "inconclusive", Verdict.EQUIVALENT: "missed"},
    "twin": {Verdict.EQUIVALENT: "passed", Verdict.INCONCLUSIVE: "inconclusive", Verdict.DIFFERENT: "false alarm"},
}
_RIGHT = ("caught", "passed")


def _judge(before: bytes, after: bytes, kind: str, side: str, seed: int) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{name}.{_SUFFIXES[kind]}") for name in ("before", "after")]
        for path, file in zip(paths, (before, after), strict=True):
            path.write_bytes(file)
        try:
            result = graphcheck.compare(*paths, seed=seed)
        except Exception as error:
            return _ERROR, f"{type(error).__name__}: {error}"
    return _OUTCOMES[side][result.verdict], result.reason


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these reports")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the seed of the generated inputs")
    arguments, known = parser.parse_args(), reports()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"no such report: {', '.join(unknown)}")

    totals: dict[str, Counter[str]] = {side: Counter() for side in _OUTCOMES}
    for name in arguments.names or known:
        staged = known[name].stage()
        for side, after in (("faulty", staged.faulty), ("twin", staged.twin)):
            outcome, reason = _judge(staged.before, after, known[name].format, side, arguments.seed)
            totals[side][outcome] += 1
            if outcome not in _RIGHT:
                print(f"{outcome.upper():12} {name} ({side}): {' '.join(reason.split())}", flush=True)

    for side, tally in totals.items():
        counts = ", ".join(f"{outcome} {tally[outcome]}" for outcome in (*_OUTCOMES[side].values(), _ERROR))
        print(f"{side:6} {tally.total():3}: {counts}")
    return int(any(outcome not in _RIGHT for tally in totals.values() for outcome in tally))


if __name__ == "__main__":
    sys.exit(main())
