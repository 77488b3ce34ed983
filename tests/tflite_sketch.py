"""TFLite files written by hand. A test module that imports this is skipped without LiteRT."""

import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
flatbuffers = pytest.importorskip("flatbuffers")


class Sketch:
    """Writes a small TFLite file."""

    def __init__(self, caller=None):
        self.tensors, self.operators = [], []
        self.codes, self.buffers = (caller.codes, caller.buffers) if caller else ([], [schema.BufferT()])

    def tensor(self, name, shape, dtype="float32", *, scale=None, **fields):
        table = schema.TensorT(shape=shape, name=name, type=getattr(schema.TensorType, dtype.upper()), **fields)
        if scale:
            table.quantization = schema.QuantizationParametersT(scale=scale, zeroPoint=[0] * len(scale))
        self.tensors.append(table)
        return len(self.tensors) - 1

    def constant(self, name, value, *, shape=None, dtype=None, **fields):
        self.buffers.append(schema.BufferT(data=np.frombuffer(value.tobytes(), np.uint8)))
        return self.tensor(
            name, shape or value.shape, dtype or value.dtype.name, buffer=len(self.buffers) - 1, **fields
        )

    def op(self, name, inputs, output, options=None, custom=None):
        number = getattr(schema.BuiltinOperator, name)
        self.codes.append(schema.OperatorCodeT(min(number, 127), custom, 1, number))
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        self.operators.append(
            schema.OperatorT(len(self.codes) - 1, inputs, [] if output is None else [output], kind, options)
        )
        return output

    def subgraph(self, inputs, outputs):
        return schema.SubGraphT(self.tensors, inputs, outputs, self.operators)

    def content(self, inputs, outputs, signatures=None, called=()):
        builder = flatbuffers.Builder()
        model = schema.ModelT(
            3, self.codes, [self.subgraph(inputs, outputs), *called], buffers=self.buffers, signatureDefs=signatures
        )
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())
