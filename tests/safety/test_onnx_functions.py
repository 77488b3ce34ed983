"""An ONNX file's own functions are laid out by native code, which must not be handed what would never end."""

import pytest

import graphcheck
from graphcheck.errors import LimitError
from tests.verify.written import ROWS, written


def function(name, body):
    return f'<domain: "local", opset_import: ["" : 21, "local" : 1]> {name} (a) => (b) {{ {body} }}'


def doubling(times):
    levels = [function(f"f{n}", f"h = local.f{n + 1}(a) b = local.f{n + 1}(h)") for n in range(times)]
    return written(ROWS, "y = local.f0(x)", " ".join([*levels, function(f"f{times}", "b = Tanh(a)")]))


def test_functions_that_call_each_other_a_few_times_are_compared():
    assert graphcheck.compare(doubling(3), doubling(3), samples=2).equivalent


def test_functions_that_double_past_the_limit_are_refused():
    with pytest.raises(LimitError, match="GRAPHCHECK_MAX_INLINED_NODES"):
        graphcheck.compare(doubling(40), doubling(3))


def test_a_function_that_calls_itself_is_refused():
    endless = written(ROWS, "y = local.f(x)", function("f", "b = local.f(a)"))
    with pytest.raises(LimitError, match="the nesting of its functions"):
        graphcheck.compare(endless, doubling(1))
