"""TFLite files written by hand. A test module that imports this is skipped without LiteRT."""

import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
flatbuffers = pytest.importorskip("flatbuffers")


def table(kind, **fields):
    """Before LiteRT 2.1, the schema's classes take no arguments."""
    made = getattr(schema, f"{kind}T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


class Sketch:
    """Writes a small TFLite file."""

    def __init__(self, caller=None):
        self.tensors, self.operators = [], []
        self.codes, self.buffers = (caller.codes, caller.buffers) if caller else ([], [table("Buffer")])

    def tensor(self, name, shape, dtype="float32", *, scale=None, **fields):
        made = table("Tensor", shape=shape, name=name, type=getattr(schema.TensorType, dtype.upper()), **fields)
        if scale:
            made.quantization = table("QuantizationParameters", scale=scale, zeroPoint=[0] * len(scale))
        self.tensors.append(made)
        return len(self.tensors) - 1

    def constant(self, name, value, *, shape=None, dtype=None, **fields):
        self.buffers.append(table("Buffer", data=np.frombuffer(value.tobytes(), np.uint8)))
        return self.tensor(
            name, shape or value.shape, dtype or value.dtype.name, buffer=len(self.buffers) - 1, **fields
        )

    def op(self, name, inputs, output, options=None, custom=None):
        number = getattr(schema.BuiltinOperator, name)
        self.codes.append(
            table("OperatorCode", deprecatedBuiltinCode=min(number, 127), customCode=custom, builtinCode=number)
        )
        kind = getattr(schema.BuiltinOptions, type(options).__name__[:-1]) if options else 0
        self.operators.append(
            table(
                "Operator",
                opcodeIndex=len(self.codes) - 1,
                inputs=inputs,
                outputs=[] if output is None else [output],
                builtinOptionsType=kind,
                builtinOptions=options,
            )
        )
        return output

    def subgraph(self, inputs, outputs):
        return table("SubGraph", tensors=self.tensors, inputs=inputs, outputs=outputs, operators=self.operators)

    def content(self, inputs, outputs, signatures=None, called=()):
        builder = flatbuffers.Builder()
        model = table(
            "Model",
            version=3,
            operatorCodes=self.codes,
            subgraphs=[self.subgraph(inputs, outputs), *called],
            buffers=self.buffers,
            signatureDefs=signatures,
        )
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())
