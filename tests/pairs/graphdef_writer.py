"""The neutral form as a GraphDef."""

import numpy as np

from graphcheck import GraphBuilder
from graphcheck.formats import graphdef
from tests.pairs.form import channel_axis

_PLAIN = {
    "add": "AddV2",
    "sub": "Sub",
    "mul": "Mul",
    "div": "RealDiv",
    "maximum": "Maximum",
    "minimum": "Minimum",
    "greater": "Greater",
    "exp": "Exp",
    "sqrt": "Sqrt",
    "round": "Round",
    "tanh": "Tanh",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "elu": "Elu",
    "softmax": "Softmax",
    "positions": "Where",
    "at_positions": "GatherNd",
}


class _Builder(GraphBuilder):
    def __init__(self, fresh):
        super().__init__()
        self.fresh = fresh

    def _name_for(self, op, name):
        return name or self.fresh(op)


class _Scope:
    """One program, written into a graph that it may share with the program around it."""

    def __init__(self, g, program, arguments):
        self.g, self.names = g, dict(zip(program.inputs.values(), arguments, strict=True))

    def name(self, value):
        if value not in self.names:
            self.names[value] = self._write(value, [self.name(each) for each in value.operands])
        return self.names[value]

    def _write(self, value, inputs):
        g = self.g
        match value.op:
            case "const":
                return g.const(value["array"], value.dtype)
            case "stored":
                return self._stored(value)
            case "requantize":
                return self._requantize(value, *inputs)
            case "dense" | "conv":
                x, weights, *bias = inputs
                if value.op == "conv":
                    product = g.Conv2D(x, weights, strides=[1, 1, 1, 1], padding="SAME")
                else:
                    product = g.op("MatMul" if value.rank == 2 else "BatchMatMulV2", x, weights)
                return g.BiasAdd(product, *bias) if bias else product
            case "leaky_relu":
                return g.LeakyRelu(*inputs, alpha=value["slope"])
            case "matmul":
                return g.BatchMatMulV2(*inputs, adj_y=value["transposed"])
            case "mean" | "max" | "sum":
                return g.op(value.op.title(), *inputs, np.int32(value["axes"]), keep_dims=value["keep"])
            case "concat":
                return g.ConcatV2(inputs, np.int32(-1))
            case "channels":
                leading = value.rank - 1
                return g.Slice(
                    *inputs, np.int32([0] * leading + [value["start"]]), np.int32([-1] * leading + [value.width])
                )
            case "cast":
                return g.Cast(*inputs, DstT=value.dtype)
            case "argmax" | "argmin":
                return g.op(f"Arg{value.op[3:].title()}", *inputs, np.int32(-1))
            case "top_ids":
                return g.TopKV2(*inputs, np.int32(value["k"])) + ":1"
            case "lookup":
                return g.GatherV2(*inputs, np.int32(0))
            case "recall":
                return self._recall(value)
            case "remember":
                return g.Identity(*inputs, controls=[g.AssignVariableOp("memory", *inputs)])
            case "call":
                return g.PartitionedCall(inputs, f=self._function_of(value["body"]), Tout=[value.dtype])
            case "loop" | "branch":
                return getattr(self, f"_{'v1_' * ('v1' in value['kind'])}{value.op}")(value, *inputs)
        return g.op(_PLAIN[value.op], *inputs)

    def _recall(self, value):
        """A GraphDef has nowhere to keep a variable's starting value, so the first call takes zeros in its place."""
        g = self.g
        handle = g.VarHandleOp(name="memory", dtype=value.dtype, shape=value.shape, shared_name="memory")
        started = g.VarIsInitializedOp(handle)
        held = g.ReadVariableOp(g.Switch(handle, started) + ":1", dtype=value.dtype)
        return g.Merge([g.Switch(g.const(value.example), started), held])

    def _stored(self, value):
        g, codes = self.g, value["codes"]
        if value["scale"] is None:
            return g.Cast(g.const(codes, np.float16), DstT=np.float32)
        axis, end = channel_axis(value), value["scale"].squeeze() * (2 ** (value["bits"] - 1) - 1)
        if value["bits"] == 4:
            return g.FakeQuantWithMinMaxVarsPerChannel(value.example, -end, end, num_bits=4, narrow_range=True)
        settings = {"mode": "SCALED", "narrow_range": True, "axis": -1 if axis is None else axis}
        return g.Dequantize(g.const(codes, "qint8"), -end, end, **settings)

    def _requantize(self, value, x):
        write, read = (np.float32(value[side].ends) for side in ("write", "read"))
        if value.attrs.get("fake"):
            return self.g.FakeQuantWithMinMaxVars(x, *write)
        return self.g.Dequantize(self.g.QuantizeV2(x, *write, T="quint8", mode="MIN_FIRST"), *read, mode="MIN_FIRST")

    def _function(self, parameters, results):
        """`results(g, *arguments)` writes the body. `parameters` are pairs of a shape and a type."""
        g = _Builder(self.g.fresh)
        arguments = [g.input(f"argument_{index}", *each) for index, each in enumerate(parameters)]
        outputs = [g.Identity(each) for each in results(g, *arguments)]
        return self.g.function(g.fresh("function"), g.build(*outputs))

    def _function_of(self, body):
        parameters = [(each.shape, each.dtype) for each in body.inputs.values()]
        return self._function(parameters, lambda g, *arguments: [_Scope(g, body, arguments).name(body.result)])

    def _branch(self, value, flag, *arguments):
        branches = {
            "then_branch": self._function_of(value["body"]),
            "else_branch": self._function_of(value["otherwise"]),
        }
        return self.g.StatelessIf(flag, arguments, Tout=[value.dtype], **branches)

    def _loop(self, value, *arguments):
        def step(g, turn, x, *fixed):
            return [g.AddV2(turn, 1), _Scope(g, value["body"], [x, *fixed]).name(value["body"].result), *fixed]

        parameters = [((), np.int32), *((each.shape, each.dtype) for each in value.operands)]
        cond = self._function(parameters, lambda g, turn, *_: [g.Less(turn, value["trips"])])
        return (
            self.g.While([self.g.const(0, np.int32), *arguments], cond=cond, body=self._function(parameters, step))
            + ":1"
        )

    def _gated(self, body, x, *fixed):
        """A v1 body, whose constants must wait for `x` in order to be in its frame or branch."""
        g, earlier = self.g, len(self.g.nodes)
        pivot = g.Identity(x)
        result = _Scope(g, body, [pivot, *fixed]).name(body.result)
        for node in list(g.nodes.values())[earlier:]:
            if not node.inputs and not node.controls:
                g.nodes[node.name] = node.but(controls=(pivot,))
        return result

    def _v1_branch(self, value, flag, *arguments):
        switches = [self.g.Switch(each, flag) for each in arguments]
        taken = self._gated(value["body"], *(f"{each}:1" for each in switches))
        return self.g.Merge([self._gated(value["otherwise"], *switches), taken])

    def _v1_loop(self, value, x, *fixed):
        g, frame = self.g, self.g.fresh("frame")
        constants = [g.const(value["trips"], np.int32), g.const(1, np.int32), *fixed]
        trips, one, *fixed = (g.Enter(each, frame_name=frame, is_constant=True) for each in constants)
        merges = [g.Merge([g.Enter(each, frame_name=frame)] * 2) for each in (g.const(0, np.int32), x)]
        going = g.LoopCond(g.Less(merges[0], trips))
        turn, carried = (g.Switch(each, going) for each in merges)
        results = g.AddV2(g.Identity(f"{turn}:1"), one), self._gated(value["body"], f"{carried}:1", *fixed)
        for merge, result in zip(merges, results, strict=True):
            g.nodes[merge] = g.nodes[merge].but(inputs=(g.nodes[merge].inputs[0], g.NextIteration(result)))
        return g.Exit(carried)


def write(program, fresh, random):
    g = _Builder(fresh)
    scope = _Scope(g, program, [g.input(name, value.shape, value.dtype) for name, value in program.inputs.items()])
    return graphdef.to_bytes(g.build(**{name: scope.name(value) for name, value in program.outputs.items()}))
