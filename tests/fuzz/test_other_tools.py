"""The stored results of other tools are wrong, by onnx.reference and ONNX Runtime alone."""

import pytest

from benchmarks.other_tools import CASES, agree, read, run, truth


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name.partition(".")[0])
def test_both_runtimes_agree_on_the_original_and_the_result_differs(case):
    before, after, feeds = read(case)
    expected = truth(before, feeds)
    assert agree(expected, run(before, feeds))
    assert not agree(expected, run(after, feeds))
