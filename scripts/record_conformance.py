"""Record TensorFlow's outputs for the conformance cases, so that the tests can check every op without it.

python scripts/record_conformance.py [FAMILY ...]
"""

import argparse
import importlib
import os
import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.conformance import oracle, recordings
from tests.conformance.cases import all_cases
from tests.conformance.draft import Draft

EXAMPLES_PER_CASE = 3
ATTEMPTS = 100


def examples_of(tf, case):
    """The first draws that TensorFlow runs and whose outputs are not all empty."""
    found, integer = [], random.Random(case.name).randint
    for _ in range(ATTEMPTS):
        example = Draft(integer, tf).example(case)
        try:
            expected = oracle.outputs(tf, example)
        except oracle.NoKernel:
            continue
        if isinstance(expected, list) and any(output.size for output in expected):
            found.append((example, expected))
        if len(found) == EXAMPLES_PER_CASE:
            return found
    sys.exit(f"{case}: TensorFlow ran only {len(found)} of {ATTEMPTS} draws")


def main():
    known = sorted({case.family for case in all_cases()})
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"default: all of {', '.join(known)}")
    families = parser.parse_args().families or known
    if unknown := set(families) - set(known):
        parser.error(f"there is no family {min(unknown)!r}")
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")
    tf = importlib.import_module("tensorflow")
    for family in families:
        cases = [case for case in all_cases() if case.family == family]
        recordings.write(family, {case.name: examples_of(tf, case) for case in cases})
        print(f"{family}: {len(cases)} cases")


if __name__ == "__main__":
    main()
