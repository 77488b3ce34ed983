"""Every op against TensorFlow: live where it is installed, and from its recorded outputs everywhere."""

import math

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from graphcheck.errors import GraphcheckError
from graphcheck.ir.signatures import is_tensorflow_op
from graphcheck.ops.registry import OPS
from tests.conformance import oracle, recordings
from tests.conformance.cases import all_cases
from tests.conformance.checks import check_kernels, check_shapes, run
from tests.conformance.draft import Draft

SHARE_OF_THE_PROFILE = 0.4
NARROW_FLOATS = {"float16", "bfloat16", "float32", "complex64"}
WITHOUT_ORACLE = {"_Retval", "TopK"}
"""Today's TensorFlow will not run these in a graph that it is given. tests/ops/test_core_ops.py checks them."""
WITHOUT_KERNEL = {"QuantizedReluX"}
"""Ops that TensorFlow defines but cannot run. They are tested in tests/ops/."""

each_case = pytest.mark.parametrize("case", all_cases(), ids=str)


def test_every_op_has_a_case():
    covered = {op for case in all_cases() for op in case.ops}
    assert sorted(set(filter(is_tensorflow_op, OPS)) - covered - WITHOUT_ORACLE - WITHOUT_KERNEL) == []


@each_case
def test_recorded_outputs(case):
    recorded = recordings.read(case)
    assert recorded, f"run: python scripts/record_conformance.py {case.family}"
    for example, expected in recorded:
        check_kernels(case, example, expected)
        check_shapes(example.graph, example.fetches, expected)
        check_shapes(example.declaring(dict.fromkeys(example.feeds)), example.fetches, expected)
        assert NARROW_FLOATS.isdisjoint(output.dtype.name for output in run(example, precise=True))


def partly_unknown(d, shape):
    return None if d.rarely() else tuple(d.choice(size, None) for size in shape)


def check_against_tensorflow(tf, case, d):
    """Whether TensorFlow ran the example."""
    example = d.example(case)
    note(repr(example))
    try:
        expected = oracle.outputs(tf, example)
    except oracle.NoKernel:
        return False
    if isinstance(expected, Exception):
        note(f"TensorFlow refuses it: {str(expected)[:400]}")
        with pytest.raises(GraphcheckError):
            run(example)
        return False
    check_kernels(case, example, expected)
    vague = {name: partly_unknown(d, np.shape(value)) for name, value in example.feeds.items()}
    note(f"partly unknown shapes: {vague}")
    for graph in (example.graph, example.declaring(vague)):
        theirs = oracle.shapes(tf, graph, example.fetches) if case.shapes else None
        check_shapes(graph, example.fetches, expected, theirs)
    return True


@each_case
def test_agrees_with_tensorflow(tf, case):
    ran = []

    @settings(max_examples=math.ceil(settings().max_examples * SHARE_OF_THE_PROFILE * case.weight), database=None)
    @given(st.data())
    def agree(data):
        draft = Draft(lambda low, high: data.draw(st.integers(low, high)), tf)
        ran.append(check_against_tensorflow(tf, case, draft))

    agree()
    assert any(ran), "TensorFlow refused every draw"
