"""How many planted faults does the fuzzer catch? Run from the repository: python -m benchmarks.mutants [WORD ...]"""

import argparse
import statistics
import sys

from graphcheck.fuzz.outcomes import Kind
from tests.mutants.catalogue import MUTANTS
from tests.mutants.mutation import hunt

_WANTED_SHARE = 0.95


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the mutants whose descriptions hold one of these")
    parser.add_argument("--examples", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chosen = [each for each in MUTANTS if any(word in str(each) for word in arguments.words or [""])]
    if not chosen:
        parser.error("no mutant matches")
    caught = []
    for mutant in chosen:
        result = hunt(mutant, arguments.examples, arguments.seed)
        outcome, label = result.outcome, " ".join(str(mutant).split())[:110]
        found = f"{outcome.kind}, {len(outcome.example.graph)} nodes" if outcome else "SURVIVED"
        print(f"{found:32} {result.examples:4} examples  {label}", flush=True)
        caught += [outcome] if outcome else []
    harmless = sum(outcome.kind is Kind.NEAR_MISS for outcome in caught)
    median = statistics.median([len(outcome.example.graph) for outcome in caught] or [0])
    print(f"caught {len(caught)} of {len(chosen)} ({harmless} only on a near miss); median of {median:g} nodes")
    return int(len(caught) < _WANTED_SHARE * len(chosen))


if __name__ == "__main__":
    sys.exit(main())
