"""The neutral form as an ONNX file."""

from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tests.pairs.form import channel_axis, transposed

_OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
_PLAIN = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "greater": "Greater",
    "exp": "Exp",
    "sqrt": "Sqrt",
    "round": "Round",
    "tanh": "Tanh",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "elu": "Elu",
    "softmax": "Softmax",
    "lookup": "Gather",
    "at_positions": "GatherND",
}


@dataclass
class _File:
    fresh: object
    uses_gemm: bool
    unsigned_codes: bool
    weights_outside_bodies: bool
    functions: list = field(default_factory=list)


def _info(name, dtype, shape):
    dims = ["rows" if size is None else size for size in shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), dims)


class _Scope:
    """A graph or a function. A function has no initializers, so it holds its constants as nodes."""

    def __init__(self, file, names, initializers):
        self.file, self.names, self.initializers, self.nodes = file, names, initializers, []

    def node(self, op, *inputs, results=1, **attrs):
        outputs = [self.file.fresh(op.lower()) for _ in range(results)]
        self.nodes.append(helper.make_node(op, inputs, outputs, name=self.file.fresh(op), **attrs))
        return outputs[0] if results == 1 else outputs

    def tensor(self, proto):
        if self.initializers is None:
            return self.node("Constant", value=proto)
        proto.name = self.file.fresh("constant")
        self.initializers.append(proto)
        return proto.name

    def const(self, array, dtype=None):
        return self.tensor(numpy_helper.from_array(np.asarray(array, dtype)))

    def name(self, value):
        if value not in self.names:
            self.names[value] = self._weighted(value) if value.op in ("dense", "conv") else self._write(value)
        return self.names[value]

    def _write(self, value):
        inputs = [self.name(each) for each in value.operands]
        match value.op:
            case "const":
                return self.const(value["array"])
            case "stored":
                return self._stored(value)
            case "requantize":
                codes = self.node("QuantizeLinear", *inputs, *self._grid(value["write"]))
                return self.node("DequantizeLinear", codes, *self._grid(value["read"]))
            case "leaky_relu":
                return self.node("LeakyRelu", *inputs, alpha=value["slope"])
            case "layer_norm":
                return self.node("LayerNormalization", *inputs, epsilon=value["epsilon"])
            case "matmul":
                right = self.node("Transpose", inputs[1], perm=[0, 2, 1]) if value["transposed"] else inputs[1]
                return self.node("MatMul", inputs[0], right)
            case "mean" | "max" | "sum":
                axes = self.const(value["axes"], np.int64)
                return self.node(f"Reduce{value.op.title()}", *inputs, axes, keepdims=int(value["keep"]))
            case "concat":
                return self.node("Concat", *inputs, axis=-1)
            case "channels":
                bounds = (self.const([each], np.int64) for each in (value["start"], value["stop"], -1))
                return self.node("Slice", *inputs, *bounds)
            case "cast":
                return self.node("Cast", *inputs, to=helper.np_dtype_to_tensor_dtype(value.dtype))
            case "argmax" | "argmin":
                return self.node(f"Arg{value.op[3:].title()}", *inputs, axis=-1, keepdims=0)
            case "top_ids":
                _, ids = self.node("TopK", *inputs, self.const([value["k"]], np.int64), results=2)
                return self.node("Cast", ids, to=TensorProto.INT32)
            case "positions":
                return self.node("Transpose", self.node("NonZero", *inputs), perm=[1, 0])
            case "loop" | "branch" | "scan" | "call":
                return getattr(self, f"_{value.op}")(value, *inputs)
        return self.node(_PLAIN[value.op], *inputs)

    def _grid(self, grid):
        zero = np.uint8(grid.zero + 128) if self.file.unsigned_codes else np.int8(grid.zero)
        return self.const(grid.scale, np.float32), self.const(zero)

    def _stored(self, value):
        codes = value["codes"]
        if value["scale"] is None:
            return self.node("Cast", self.const(codes), to=TensorProto.FLOAT)
        if value["bits"] == 4:
            held = self.tensor(helper.make_tensor("", TensorProto.INT4, codes.shape, codes.ravel()))
        else:
            held = self.const(codes)
        return self.node("DequantizeLinear", held, self.const(value["scale"].squeeze()), axis=channel_axis(value) or 0)

    def _weighted(self, value):
        x, weights, *bias = value.operands
        x, bias = self.name(x), [self.name(each) for each in bias]
        if value.op == "conv":
            image, kernel = self.node("Transpose", x, perm=[0, 3, 1, 2]), self.name(transposed(weights, (3, 2, 0, 1)))
            result = self.node("Conv", image, kernel, *bias, pads=[weights.shape[0] // 2] * 4)
            return self.node("Transpose", result, perm=[0, 2, 3, 1])
        if value.attrs.get("hybrid"):
            product = self._integer_product(x, weights)
        elif value.rank == 2 and self.file.uses_gemm:
            return self.node("Gemm", x, self.name(transposed(weights, (1, 0))), *bias, transB=1)
        else:
            product = self.node("MatMul", x, self.name(weights))
        return self.node("Add", product, *bias) if bias else product

    def _integer_product(self, x, weights):
        codes, scale, zero = self.node("DynamicQuantizeLinear", x, results=3)
        # Unsigned weights, because products of uint8 with int8 saturate on some processors.
        held = self.const(weights["codes"].astype(int) + 128, np.uint8)
        sums = self.node("MatMulInteger", codes, held, zero, self.const(128, np.uint8))
        step = self.node("Mul", scale, self.const(weights["scale"].squeeze()))
        return self.node("Mul", self.node("Cast", sums, to=TensorProto.FLOAT), step)

    def _inner(self, body, arguments):
        """The scope of a subgraph, and its result. An argument may be a tensor of an outer scope."""
        outside = self.file.weights_outside_bodies
        scope = _Scope(self.file, dict(zip(body.inputs.values(), arguments, strict=True)), [])
        if outside:
            scope.initializers = self.initializers
        return scope, scope.name(body.result)

    def _subgraph(self, scope, inputs, outputs):
        own = [] if self.file.weights_outside_bodies else scope.initializers
        return helper.make_graph(scope.nodes, self.file.fresh("body"), inputs, outputs, own)

    def _loop(self, value, x, *fixed):
        turn, going, carried = map(self.file.fresh, ("turn", "going", "carried"))
        scope, result = self._inner(value["body"], [carried, *fixed])
        if value["kind"] == "counted_loop":
            limit, start, again = value["trips"], "", scope.node("Identity", going)
        else:
            limit, start = np.iinfo(np.int64).max, self.const(True)
            again = scope.node("Less", turn, scope.const(value["trips"] - 1, np.int64))
        inputs = [_info(turn, np.int64, ()), _info(going, bool, ()), _info(carried, value.dtype, value.shape)]
        body = self._subgraph(scope, inputs, [_info(again, bool, ()), _info(result, value.dtype, value.shape)])
        return self.node("Loop", self.const(limit, np.int64), start, x, body=body)

    def _branch(self, value, flag, *arguments):
        def graph(body):
            scope, result = self._inner(body, arguments)
            return self._subgraph(scope, [], [_info(result, value.dtype, value.shape)])

        return self.node("If", flag, then_branch=graph(value["body"]), else_branch=graph(value["otherwise"]))

    def _scan(self, value, first, items):
        arguments, shape = [self.file.fresh("state"), self.file.fresh("item")], value.operands[0].shape
        scope, result = self._inner(value["body"], arguments)
        ends = arguments, [result, scope.node("Identity", result)]
        body = self._subgraph(scope, *([_info(name, value.dtype, shape) for name in names] for names in ends))
        axes = {"scan_input_axes": [1], "scan_output_axes": [1]}
        return self.node("Scan", first, items, results=2, body=body, num_scan_inputs=1, **axes)[1]

    def _call(self, value, *arguments):
        parameters = {each: self.file.fresh("parameter") for each in value["body"].inputs.values()}
        scope, name = _Scope(self.file, dict(parameters), None), self.file.fresh("Layer")
        result = scope.name(value["body"].result)
        self.file.functions.append(
            helper.make_function("local", name, parameters.values(), [result], scope.nodes, _OPSETS)
        )
        return self.node(name, *arguments, domain="local")


def write(program, fresh, random):
    """`fresh(hint)` names a tensor, and `random` chooses among the usual ways to write the same thing."""
    file = _File(fresh, *(random.random() < 0.5 for _ in range(3)))
    scope = _Scope(file, {value: name for name, value in program.inputs.items()}, [])
    public = {scope.name(value): name for name, value in program.outputs.items()}
    for node in scope.nodes:
        for names in (node.input, node.output):
            names[:] = [public.get(name, name) for name in names]
    inputs = [_info(name, value.dtype, value.shape) for name, value in program.inputs.items()]
    outputs = [_info(name, value.dtype, value.shape) for name, value in program.outputs.items()]
    for info, value in zip(outputs, program.outputs.values(), strict=True):
        if "positions" in value.op:
            info.type.tensor_type.shape.dim[0].dim_param = "found"
    graph = helper.make_graph(scope.nodes, "model", inputs, outputs, scope.initializers)
    opsets = _OPSETS if file.functions else _OPSETS[:1]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=file.functions).SerializeToString()
