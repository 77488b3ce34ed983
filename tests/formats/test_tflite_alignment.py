import numpy as np
import pytest


@pytest.mark.parametrize("padding", range(2))
def test_wide_constants_reach_litert_aligned_and_unchanged(padding):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    import flatbuffers

    from graphcheck.engines.loading import open_model
    from graphcheck.formats.tflite_parts import aligned

    tensor, graph, model, buffer = schema.TensorT(), schema.SubGraphT(), schema.ModelT(), schema.BufferT()
    buffer.data = np.array([3, 2**40], np.int64).view(np.uint8)
    tensor.name, tensor.type, tensor.shape, tensor.buffer = "c", schema.TensorType.INT64, [2], 1
    graph.tensors, graph.inputs, graph.outputs, graph.operators = [tensor], [], [0], []
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT(), buffer], []
    builder = flatbuffers.Builder(0)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    content = bytes(builder.Output())
    if padding:  # Moves everything after the header by four bytes.
        content = (int.from_bytes(content[:4], "little") + 4).to_bytes(4, "little") + b"TFL3" + bytes(4) + content[8:]

    stored = schema.Model.GetRootAs(aligned(open_model(content).file), 0).Buffers(1)
    assert stored._tab.Vector(stored._tab.Offset(4)) % 8 == 0
    assert stored.DataAsNumpy().view(np.int64).tolist() == [3, 2**40]
