"""GraphDef files: reading and writing back loses nothing."""

import subprocess
import sys

import numpy as np
import pytest

from graphcheck.errors import GraphcheckError
from graphcheck.formats import graphdef
from graphcheck.formats.messages import GraphDef, parse_text, serialize
from graphcheck.ir import DType, GraphBuilder, Literal

AWKWARD = r"""
node { name: "later" op: "SomeCustomOp" input: "x:0" input: "c:1" input: "^c" device: "/device:GPU:1"
  attr { key: "_class" value { list { s: "loc:@x" } } }
  attr { key: "bytes" value { s: "\377\000" } }
  attr { key: "empty" value { list {} } }
  attr { key: "unset" value {} }
  attr { key: "ref" value { type: DT_FLOAT_REF } }
  attr { key: "exotic" value { tensor { dtype: DT_FLOAT8_E5M2 tensor_shape {} float8_val: "a" } } }
  attr { key: "named" value { shape { dim { size: -1 name: "batch" } } } }
  attr { key: "f" value { func { name: "twice" attr { key: "T" value { type: DT_INT32 } } } } }
  experimental_debug_info { original_node_names: "before" } }
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "c" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "value" value { tensor { dtype: DT_FLOAT tensor_shape { dim { size: 4 } } float_val: [1, -0.0] } } } }
library {
  function {
    signature { name: "twice" input_arg { name: "a" type_attr: "T" } output_arg { name: "b" type_attr: "T" }
      attr { name: "T" type: "type" } }
    node_def { name: "sum" op: "Add" input: "a" input: "a" attr { key: "T" value { placeholder: "T" } } }
    ret { key: "b" value: "sum:z:0" } }
  gradient { function_name: "twice" gradient_func: "twice" } }
versions { producer: 27 min_consumer: 12 bad_consumers: 13 }
"""
UNKNOWN_FIELD = b"\xf8\x06\x01"


@pytest.mark.parametrize("text", [False, True])
def test_everything_survives_a_round_trip(text):
    written = graphdef.to_bytes(graphdef.from_bytes(AWKWARD.encode()), text=text)
    assert graphdef.to_bytes(graphdef.from_bytes(written)) == serialize(parse_text(GraphDef, AWKWARD))


def test_fields_of_later_versions_survive():
    message = parse_text(GraphDef, AWKWARD)
    for part in (message, message.node[1], message.node[1].attr["dtype"], message.node[2].attr["value"].tensor):
        part.MergeFromString(UNKNOWN_FIELD)
    assert graphdef.to_bytes(graphdef.from_bytes(serialize(message))) == serialize(message)


def test_omitted_attributes_take_their_defaults_and_short_lists_repeat():
    graph = graphdef.from_bytes(AWKWARD.encode())
    assert graph["x"]["shape"].dims is None
    assert graph["c"].literal == Literal.of([1, -0.0, -0.0, -0.0])


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize("dtype", [each for each in DType if each not in (DType.resource, DType.variant)], ids=str)
def test_constants_keep_every_bit(dtype, text):
    if dtype is DType.string:
        value = np.array([[b"", b"\xff\0"]], object)
    else:
        value = np.random.default_rng(0).integers(2 if dtype is DType.bool else 256, size=(3, 32), dtype=np.uint8)
    g = GraphBuilder()
    graph = g.build(c=g.const(value.view(dtype.numpy), dtype))
    assert graphdef.from_bytes(graphdef.to_bytes(graph, text=text))["c"].literal == graph["c"].literal


def test_a_built_function_is_read_back_with_its_ports():
    body, g = GraphBuilder(), GraphBuilder()
    g.function("ranks", body.build(body.outputs(body.TopKV2(body.input("a", None), 1))[1]))
    graph = g.build(y=g.PartitionedCall([g.input("x", (3,))], f="ranks", Tout=[DType.int32]))
    assert graphdef.from_bytes(graphdef.to_bytes(graph)).functions["ranks"].body.outputs == ("TopKV2:1",)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('name: "c"', 'name: "x"', "two nodes are named 'x'"),
        ("float_val: [1, -0.0]", 'tensor_content: "abc"', "needs 16 bytes, but holds 3"),
        ("size: 4 ", "size: 4000000000000 ", "past the limit"),
        ("op:", "opp:", "line 2"),
    ],
)
def test_a_faulty_graph_has_its_cause_named(old, new, cause):
    with pytest.raises(GraphcheckError, match=f"^model.pb.*{cause}"):
        graphdef.from_bytes(AWKWARD.replace(old, new).encode(), "model.pb")


def test_a_node_without_an_op_is_left_for_validation_to_name():
    message = parse_text(GraphDef, AWKWARD)
    message.node[0].op = ""
    assert graphdef.from_bytes(serialize(message))["later"].op == ""


def test_what_tensorflow_wrote_is_written_back_the_same(tf):
    @tf.function
    def model(x):
        return tf.while_loop(lambda y: tf.reduce_sum(y) < 9, lambda y: [tf.nn.softplus(y) + 1], [x])

    original = model.get_concrete_function(tf.TensorSpec((None, 2))).graph.as_graph_def(add_shapes=True)
    for data in (original.SerializeToString(), str(original).encode()):
        assert type(original).FromString(graphdef.to_bytes(graphdef.from_bytes(data))) == original


@pytest.mark.oracle
@pytest.mark.parametrize("order", ["tensorflow, graphcheck.formats.loading", "graphcheck.formats.loading, tensorflow"])
def test_imports_beside_tensorflow(order):
    code = f"import {order}; tensorflow.compat.v1.GraphDef(version=1); graphcheck.formats.messages.GraphDef(version=1)"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
