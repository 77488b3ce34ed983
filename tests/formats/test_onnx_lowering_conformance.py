"""Every lowering against the interpreter, on the conformance suite's examples."""

import numpy as np
import pytest

from graphcheck.errors import GraphcheckError
from graphcheck.formats.onnx_lowering.builder import RULES
from tests.conformance import recordings
from tests.conformance.cases import all_cases, any_values
from tests.conformance.checks import run
from tests.conformance.draft import Draft
from tests.formats.lowering_checks import behind_transposes, check_lowering

DRAWS = 4
CASES = [case for case in all_cases() if not RULES.keys().isdisjoint(case.ops)]
each_case = pytest.mark.parametrize("case", CASES, ids=str)


def test_every_lowering_has_a_case():
    assert RULES.keys() <= {op for case in CASES for op in case.ops}


@each_case
def test_recorded_examples(case):
    for turn, (example, _) in enumerate(recordings.read(case)):
        check_lowering(behind_transposes(example) if turn % 2 else example, random=case.rule is any_values)


@each_case
def test_drawn_examples(tf, case):
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        example = Draft(lambda low, high, rng=rng: int(rng.integers(low, high + 1)), tf).example(case)
        try:
            run(example)
        except GraphcheckError:
            continue
        check_lowering(behind_transposes(example) if seed % 2 else example, random=case.rule is any_values)
