import re

import pytest

from graphcheck.errors import GraphcheckError
from graphcheck.passes.pipeline import parse_pipeline


def parsed(text):
    return [(step.name, dict(step.invocations[0].arguments)) for step in parse_pipeline(text)]


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("", []),
        ("\r\n remove_device\r\n\tremove_device() ", [("remove_device", {})] * 2),
        ("remove_nodes(op=Identity, op=CheckNumerics)", [("remove_nodes", {"op": ("Identity", "CheckNumerics")})]),
        ("remove_nodes(op=A max_inputs=2)", [("remove_nodes", {"op": ("A",), "max_inputs": 2})]),
        ("remove_nodes ( op = A , )", [("remove_nodes", {"op": ("A",)})]),
        ('set_device(device="/cpu:0", if_default=1)', [("set_device", {"device": "/cpu:0", "if_default": True})]),
        ('set_device(device="")', [("set_device", {"device": ""})]),
        (r'set_device(device="a\"b) c")', [("set_device", {"device": r"a\"b) c"})]),
        ('strip_unused_nodes(type=float, shape="1,3")', [("strip_unused_nodes", {"type": "float", "shape": "1,3"})]),
        ("fold_constants(exclude_node=a/b-1.c)", [("fold_constants", {"exclude_node": ("a/b-1.c",)})]),
        ("RemoveTrivialSlice", [("remove_trivial_slice", {})]),
    ],
)
def test_text_becomes_steps(text, steps):
    assert parsed(text) == steps


def test_every_step_takes_ignore_errors():
    steps = parse_pipeline("remove_device remove_device(ignore_errors=TRUE) deploy(ignore_errors=true)")
    assert [step.ignore_errors for step in steps] == [False] + [True] * (len(steps) - 1)


@pytest.mark.parametrize(
    ("name", "quantizing"),
    [("deploy", []), ("shrink", ["quantize_weights"]), ("eight_bit", ["quantize_weights", "quantize_nodes"])],
)
def test_named_pipeline_stands_for_its_steps(name, quantizing):
    names = [step.name for step in parse_pipeline(name)]
    assert names[:4] == ["strip_unused_nodes", "inline_partitionedcall", "remove_nodes", "fold_constants"]
    assert [each for each in names if each.startswith("quantize")] == quantizing


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("remove_device fold_constant", "there is no pass 'fold_constant'; did you mean 'fold_constants'?"),
        ("depoly", "did you mean 'deploy'?"),
        ("fold_constants(exclude_ops=A)", "no parameter 'exclude_ops'; did you mean 'exclude_op'?"),
        ("remove_nodes", "needs the parameter 'op'"),
        ("remove_nodes(op=A, max_inputs=1e2)", "must be a whole number, not '1e2'"),
        ("remove_nodes(op=A, max_inputs=1, max_inputs=2)", "is given 2 times"),
        ("set_device(if_default=yes)", "must be true or false"),
        ("remove_nodes(op=Identity", "found the end"),
        ("set_device(device=/cpu:0)", "put double quotes around"),
        ("remove_device, remove_device", "separated by spaces"),
        ("deploy(shape=1)", "takes no parameters"),
        ("fuse_remote_graph", "Hexagon DSP"),
        ("place_remote_graph_arguments(fused_nodes=a, ignore_errors=true)", "Hexagon DSP"),
        ("rewrite_quantized_stripped_model_for_hexagon", "Hexagon DSP"),
    ],
)
def test_mistake_is_named(text, message):
    with pytest.raises(GraphcheckError, match=re.escape(message)):
        parse_pipeline(text)
