"""Large tensors go around protobuf. What is read and written must be just what protobuf would make of it."""

import numpy as np
import pytest

from graphcheck.errors import GraphcheckError
from graphcheck.formats import graphdef, large_tensors
from graphcheck.formats.loading import load_graph, save_graph
from graphcheck.formats.messages import GraphDef, serialize
from graphcheck.ir import DType, GraphBuilder
from graphcheck.ir.dtypes import BFLOAT16

WEIGHTS = np.arange(large_tensors.LARGE, dtype=np.float32).reshape(256, -1)
UNKNOWN_FIELD = b"\xf8\x06\x01"


def graph_of(*arrays):
    g = GraphBuilder()
    return g.build(*(g.Identity(g.const(array, name=f"w{index}")) for index, array in enumerate(arrays)))


def sized(field, content):
    """Protobuf writes the length for us, as that of a node's name."""
    name = serialize(GraphDef(node=[{"name": "x" * len(content)}]).node[0])
    return bytes([field << 3 | 2]) + name[1 : -len(content)] + content


@pytest.mark.parametrize(
    "array",
    [WEIGHTS, WEIGHTS.T, np.broadcast_to(np.int64(7), (300, 300)), WEIGHTS.astype(BFLOAT16), WEIGHTS > 9],
    ids=["plain", "transposed", "broadcast", "bfloat16", "bool"],
)
def test_the_file_is_protobufs_and_is_read_into_aligned_constants(tmp_path, array):
    graph = graph_of(array, np.float32(1), array)
    save_graph(graph, tmp_path / "model.pb")
    loaded = load_graph(tmp_path / "model.pb")

    assert (tmp_path / "model.pb").read_bytes() == serialize(graphdef.to_message(graph))
    assert list(loaded) == list(graph)
    assert loaded["w0"].literal.array.flags.aligned
    assert not loaded["w0"].literal.array.flags.writeable


def test_protobuf_is_given_only_the_light_part(tmp_path):
    save_graph(graph_of(WEIGHTS, -WEIGHTS), tmp_path / "model.pb")
    with (tmp_path / "model.pb").open("rb") as stream:
        light, contents = large_tensors.set_aside(stream)

    assert len(light) < 400
    assert [content.tobytes() for content in contents.values()] == [WEIGHTS.tobytes(), (-WEIGHTS).tobytes()]


@pytest.mark.parametrize(
    "change",
    [
        lambda tensor: tensor.MergeFromString(UNKNOWN_FIELD),
        lambda tensor: setattr(tensor, "version_number", 1),
        lambda tensor: setattr(tensor, "dtype", DType.string.value),
        lambda tensor: setattr(tensor, "dtype", 24),
    ],
    ids=["unknown_field", "version", "string", "float8"],
)
def test_an_unusual_large_tensor_survives(change):
    message = graphdef.to_message(graph_of(WEIGHTS))
    change(message.node[0].attr["value"].tensor)

    assert graphdef.to_bytes(graphdef.from_bytes(serialize(message))) == serialize(message)


@pytest.mark.parametrize("ending", [b"", UNKNOWN_FIELD], ids=["repeated_entry", "unknown_field_in_the_entry"])
def test_protobuf_decides_what_an_oddly_spelt_attribute_means(ending):
    first, second = (graphdef.to_message(graph_of(array)).node[0] for array in (WEIGHTS, -WEIGHTS))
    entry = sized(1, b"value") + sized(2, serialize(second.attr["value"])) + ending
    data = sized(1, serialize(first) + sized(5, entry))

    ours, protobufs = graphdef.from_bytes(data), graphdef.from_message(GraphDef.FromString(data))
    assert graphdef.to_bytes(ours) == graphdef.to_bytes(protobufs)


def test_a_file_that_ends_inside_a_large_tensor_is_refused():
    with pytest.raises(GraphcheckError, match="truncated"):
        graphdef.from_bytes(graphdef.to_bytes(graph_of(WEIGHTS, WEIGHTS))[: -WEIGHTS.nbytes // 2])


def test_content_that_does_not_fit_its_shape_is_refused():
    message = graphdef.to_message(graph_of(WEIGHTS))
    message.node[0].attr["value"].tensor.tensor_shape.dim[0].size = 255

    with pytest.raises(GraphcheckError, match=f"'w0'.* holds {WEIGHTS.nbytes}"):
        graphdef.from_bytes(serialize(message))
