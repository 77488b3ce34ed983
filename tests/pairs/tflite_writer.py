"""The neutral form as a TFLite file. An op between quantizers becomes the int8 kernel, where there is one."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.pairs.form import apply, channel_axis, const, placeholder, transposed
from tests.tflite_sketch import table

_PLAIN = {
    "add": "ADD",
    "sub": "SUB",
    "mul": "MUL",
    "div": "DIV",
    "maximum": "MAXIMUM",
    "minimum": "MINIMUM",
    "greater": "GREATER",
    "exp": "EXP",
    "sqrt": "SQRT",
    "round": "ROUND",
    "tanh": "TANH",
    "relu": "RELU",
    "sigmoid": "LOGISTIC",
    "elu": "ELU",
    "cast": "CAST",
    "positions": "WHERE",
    "at_positions": "GATHER_ND",
}
_REDUCTIONS = {"mean": "MEAN", "max": "REDUCE_MAX", "sum": "SUM"}
_INT8_KERNELS = ("add", "sub", "mul", "relu", "tanh", "sigmoid", "softmax", "matmul")
_COUNTER = placeholder((), np.int32)


def _options(kind, **fields):
    options = table(f"{kind}Options", **fields)
    return {"builtinOptionsType": getattr(schema.BuiltinOptions, f"{kind}Options"), "builtinOptions": options}


def _quantization(scale, zero=0, axis=None):
    scale = np.ravel(scale).astype(np.float32)
    zeros = np.full(len(scale), zero, np.int64)
    return table("QuantizationParameters", scale=scale, zeroPoint=zeros, quantizedDimension=axis or 0)


class _AlignedBuffer(schema.BufferT):
    def __init__(self, data):
        super().__init__()
        self.data = data

    def Pack(self, builder):
        builder.Prep(16, len(self.data))
        return super().Pack(builder)


class _Subgraph:
    def __init__(self, model, fresh):
        self.model, self.fresh, self.index = model, fresh, len(model.subgraphs)
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[], name=fresh("subgraph"))
        self.tensors, self.coded = {}, {}
        model.subgraphs.append(self.graph)

    def tensor(self, hint, shape, dtype, quantization=None, data=None):
        """`dtype` is NumPy's, or the schema's name for one that NumPy lacks."""
        kind = getattr(schema.TensorType, dtype if isinstance(dtype, str) else np.dtype(dtype).name.upper())
        sizes = [1 if size is None else size for size in shape]
        tensor = table("Tensor", shape=sizes, type=kind, name=self.fresh(hint), quantization=quantization, hasRank=True)
        if None in shape:
            tensor.shapeSignature = [-1 if size is None else size for size in shape]
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(_AlignedBuffer(data=np.frombuffer(data.tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def like(self, value):
        return self.tensor(value.op, value.shape, value.dtype)

    def integers(self, values):
        return self.of(const(values, np.int32))

    def operator(self, name, inputs, outputs, options=None):
        code, codes = getattr(schema.BuiltinOperator, name), self.model.operatorCodes
        known = [each.builtinCode for each in codes]
        if code not in known:
            codes.append(table("OperatorCode", deprecatedBuiltinCode=min(code, 127), builtinCode=code))
        index = [*known, code].index(code)
        self.graph.operators.append(
            table("Operator", opcodeIndex=index, inputs=inputs, outputs=outputs, **options or {})
        )

    def parameters(self, values):
        self.tensors |= {value: self.like(value) for value in values}
        self.graph.inputs = [self.tensors[value] for value in values]

    def of(self, value):
        """The tensor that holds a value."""
        if value in self.tensors:
            return self.tensors[value]
        if value.op == "const":
            result = self.tensor("constant", value.shape, value.dtype, data=value["array"])
        elif value.op in ("stored", "requantize"):
            self.operator("DEQUANTIZE", [self.codes(value)], [result := self.like(value)])
        elif value.op in ("dense", "conv"):
            x, weights, *bias = value.operands
            held = (self.codes if value.attrs.get("hybrid") else self.of)(_outputs_first(weights))
            bias = bias[0] if bias else const(np.zeros(value.width))
            self._compute(value, [self.of(x), held, self.of(bias)], result := self.like(value))
        else:
            self._compute(value, [self.of(each) for each in value.operands], result := self.like(value))
        self.tensors[value] = result
        return result

    def codes(self, value):
        """The tensor that holds the codes of stored weights, or of a quantizer."""
        if value not in self.coded:
            self.coded[value] = self._stored(value) if value.op == "stored" else self._quantized(value)
        return self.coded[value]

    def _stored(self, value):
        codes = value["codes"]
        if value["scale"] is None:
            return self.tensor("weights", codes.shape, np.float16, data=codes)
        grid = _quantization(value["scale"], axis=channel_axis(value))
        if value["bits"] == 8:
            return self.tensor("weights", codes.shape, np.int8, grid, codes)
        nibbles = np.append(codes, [0] * (codes.size % 2)).astype(np.uint8) & 15
        return self.tensor("weights", codes.shape, "INT4", grid, nibbles[::2] | nibbles[1::2] << 4)

    def _quantized(self, value):
        (source,), grid = value.operands, value["write"]
        result = self.tensor("codes", value.shape, np.int8, _quantization(grid.scale, grid.zero))
        makers = [each.op for each in source.operands]
        if makers[:2] == ["requantize", "stored"] and source.op in ("dense", "conv"):
            x, weights, *bias = source.operands
            step = x["read"].scale * weights["scale"].ravel()
            sums = np.rint((bias[0]["array"] if bias else np.zeros(source.width)) / step).clip(-(2**30), 2**30)
            held = self.tensor("bias", sums.shape, np.int32, _quantization(step), sums.astype(np.int32))
            self._compute(source, [self.codes(x), self.codes(_outputs_first(weights)), held], result)
        elif source.op in _INT8_KERNELS and set(makers) == {"requantize"}:
            self._compute(source, [self.codes(each) for each in source.operands], result)
        else:
            self.operator("QUANTIZE", [self.of(source)], [result])
        return result

    def _compute(self, value, inputs, result):
        outputs, options = [result], None
        match value.op:
            case "dense":
                settings = {"keepNumDims": value.rank > 2, "asymmetricQuantizeInputs": value.attrs.get("hybrid", False)}
                name, options = "FULLY_CONNECTED", _options("FullyConnected", **settings)
            case "conv":
                name, options = "CONV_2D", _options("Conv2D", padding=schema.Padding.SAME, strideW=1, strideH=1)
            case "add" | "sub" | "mul" | "div":
                name, options = _PLAIN[value.op], _options(value.op.title())
            case "matmul":
                name, options = "BATCH_MATMUL", _options("BatchMatMul", adjY=value["transposed"])
            case "leaky_relu":
                name, options = "LEAKY_RELU", _options("LeakyRelu", alpha=value["slope"])
            case "softmax":
                name, options = "SOFTMAX", _options("Softmax", beta=1.0)
            case "mean" | "max" | "sum":
                name, options = _REDUCTIONS[value.op], _options("Reducer", keepDims=value["keep"])
                inputs.append(self.integers(value["axes"]))
            case "concat":
                name, options = "CONCATENATION", _options("Concatenation", axis=-1)
            case "channels":
                name, leading = "SLICE", value.rank - 1
                inputs += map(self.integers, ([0] * leading + [value["start"]], [-1] * leading + [value.width]))
            case "argmax" | "argmin":
                end = value.op[3:]
                name, options = f"ARG_{end.upper()}", _options(f"Arg{end.title()}", outputType=schema.TensorType.INT64)
                inputs.append(self.integers(value.rank))
            case "top_ids":
                name, outputs = "TOPK_V2", [self.tensor("top", value.shape, np.float32), result]
                inputs.append(self.integers(value["k"]))
            case "lookup":
                name, options = "GATHER", _options("Gather")
            case "recall":
                self._start_variable(value)
                name, inputs = "READ_VARIABLE", [self._handle()]
            case "remember":
                self.operator("ASSIGN_VARIABLE", [self._handle(), *inputs], [])
                name, inputs = "READ_VARIABLE", [self._handle()]
            case "branch":
                first, second = (self._body(value[each]).index for each in ("body", "otherwise"))
                name, options = "IF", _options("If", thenSubgraphIndex=first, elseSubgraphIndex=second)
            case "loop":
                name, options, inputs = "WHILE", self._loop(value), [self.integers(0), *inputs]
                outputs = [self.like(_COUNTER), result, *map(self.like, value.operands[1:])]
            case _:
                name = _PLAIN[value.op]
        self.operator(name, inputs, outputs, options)

    def _inner(self, parameters, results):
        inner = _Subgraph(self.model, self.fresh)
        inner.parameters(parameters)
        inner.graph.outputs = [inner.of(each) for each in results]
        return inner

    def _body(self, body):
        return self._inner(list(body.inputs.values()), [body.result])

    def _loop(self, value):
        x, *fixed = value["body"].inputs.values()
        cond = self._inner([_COUNTER, x, *fixed], [apply("greater", const(value["trips"], np.int32), _COUNTER)])
        body = self._inner([_COUNTER, x, *fixed], [_COUNTER + 1, value["body"].result, *fixed])
        return _options("While", condSubgraphIndex=cond.index, bodySubgraphIndex=body.index)

    def _handle(self):
        if "handle" not in self.tensors:
            self.tensors["handle"] = self.tensor("handle", (), "RESOURCE")
            options = _options("VarHandle", container="", sharedName="memory")
            self.operator("VAR_HANDLE", [], [self.tensors["handle"]], options)
        return self.tensors["handle"]

    def _start_variable(self, value):
        start = self._inner([], [])
        start.operator("ASSIGN_VARIABLE", [start._handle(), start.of(const(value.example))], [])
        self.operator("CALL_ONCE", [], [], _options("CallOnce", initSubgraphIndex=start.index))


def _outputs_first(weights):
    return transposed(weights, (weights.rank - 1, *range(weights.rank - 1)))


def write(program, fresh, random):
    model = table("Model", version=3, operatorCodes=[], subgraphs=[], buffers=[table("Buffer")])
    main = _Subgraph(model, fresh)
    main.parameters(list(program.inputs.values()))
    main.graph.outputs = [main.of(value) for value in program.outputs.values()]
    for name, value in (program.inputs | program.outputs).items():
        main.graph.tensors[main.of(value)].name = name
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
