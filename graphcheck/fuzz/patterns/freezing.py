"""Patterns of freeze_variables."""

from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import DType, GraphBuilder


@pattern("freeze_variables", misses={"written": "writes to it"})
def variable_read_in_the_graph(g: Sketch) -> str:
    dtype, width = g.choice(DType.float32, DType.float64), g.size()
    handle = g.variable("w", g.values((3, width), dtype=dtype))
    x = g.operand((width,), dtype)
    writes = (
        [g.AssignAddVariableOp(handle, g.weights((3, width), dtype=dtype), dtype=dtype)] if g.miss("written") else []
    )
    if g.flag():
        return g.Mul(x, g.ResourceGather(handle, [2, 0], dtype=dtype, controls=writes))
    return g.Mul(x, g.ReadVariableOp(handle, dtype=dtype, controls=writes))


@pattern("freeze_variables", misses={"written": "writes to it"})
def variable_read_in_a_function(g: Sketch) -> str:
    width = g.size()
    body = GraphBuilder()
    x, handle = body.input("x", None), body.input("handle", None, DType.resource)
    y = body.AddV2(x, body.ReadVariableOp(handle, dtype=DType.float32))
    writes = [body.AssignVariableOp(handle, y, dtype=DType.float32)] if g.miss("written") else []
    layer = g.function("layer", body.build(y), writes)
    arguments = [g.operand((width,)), g.variable("w", g.values((width,)))]
    if g.flag():
        return g.If(g.const(g.flag()), arguments, then_branch=layer, else_branch=layer, Tout=[DType.float32])
    return g.StatefulPartitionedCall(arguments, f=layer, Tout=[DType.float32])
