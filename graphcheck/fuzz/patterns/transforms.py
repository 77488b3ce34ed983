"""Patterns of the transforms that prune, edit, rename and inline."""

from typing import Any

import numpy as np

from graphcheck.fuzz.patterns.branches import conditional, counted_loop
from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import DType, GraphBuilder, ShapeAttr


def _layer(g: Sketch, **attrs: Any) -> str:
    width = g.size()
    return g.Relu(g.MatMul(g.operand((g.choice(2, None), width)), g.weights((width, g.size())), **attrs))


@pattern("fold_constants", misses={"excluded": "", "too large": "max_constant_size_in_bytes", "default": "can be fed"})
def constant_factor(g: Sketch) -> str:
    dtype, shape = g.choice(DType.float32, DType.float64, DType.int32), g.shape()
    weights = g.weights(shape, dtype=dtype)
    if g.miss("default"):
        weights = g.PlaceholderWithDefault(weights, shape=shape)
    if g.miss("excluded"):
        g.arguments["exclude_op"] = ["Neg"]
    if g.miss("too large"):
        g.arguments["max_constant_size_in_bytes"] = 1
    return g.Mul(g.operand(shape, dtype), g.Square(g.Neg(weights)))


@pattern("fold_constants", misses={"free size": ""})
def size_of_an_input(g: Sketch) -> str:
    x = g.operand((g.choice(None, 2), None if g.miss("free size") else g.size()))
    width = g.StridedSlice(g.Shape(x), [1], [2], [1], shrink_axis_mask=1)
    return g.Mul(x, g.Cast(width, DstT=DType.float32))


@pattern("fold_constants")
def constants_on_branches(g: Sketch) -> str:
    x, weights = g.operand((3,)), g.values((3,))
    return conditional(
        g,
        x,
        g.Greater(g.Sum(x, [0]), 0.0),
        lambda port, pivot: g.Cast(g.Tile(g.Shape(port), g.const([3], controls=[pivot])), DstT=DType.float32),
        lambda port, pivot: g.Neg(g.const(weights, controls=[pivot])),
    )


@pattern("fold_constants")
def size_on_a_branch(g: Sketch) -> str:
    """Nothing but its operand ties the Size to its branch."""
    taken = g.operand((), DType.bool)
    return conditional(
        g, g.operand(g.shape()), taken, lambda port, pivot: g.const(-1, controls=[pivot]), lambda port, _: g.Size(port)
    )


@pattern("fold_constants", "merge_duplicate_nodes")
def constants_in_a_loop(g: Sketch) -> str:
    def body(value: str, pivot: str) -> str:
        steps = [g.Neg(g.const(0.5, controls=[pivot])) for _ in range(2)]
        return g.Mul(g.Add(g.Identity(value), steps[0]), steps[1])

    return counted_loop(g, g.operand(g.shape()), g.size(0, 3), body)


@pattern("remove_nodes")
def identities_in_a_loop(g: Sketch) -> str:
    g.arguments["op"] = ["Identity"]
    return constants_in_a_loop(g)


@pattern("remove_nodes")
def identities_on_branches(g: Sketch) -> str:
    g.arguments["op"] = ["Identity"]
    return g.Neg(g.Identity(constants_on_branches(g)))


@pattern("strip_unused_nodes", "remove_unused_op", misses={"needed": ""})
def leftover(g: Sketch) -> str:
    y = _layer(g)
    loss = g.Square(y)
    return g.Tanh(y, controls=[loss] if g.miss("needed") else [])


@pattern("remove_nodes", misses={"output": "is an output", "two inputs": "max_inputs", "other op": ""})
def identity_between(g: Sketch) -> list[str]:
    g.arguments["op"] = ["Identity", "CheckNumerics", "IdentityN"]
    x = g.operand(g.shape())
    if g.miss("two inputs"):
        return [g.Tanh(g.IdentityN([x, x]))]
    op = "Snapshot" if g.miss("other op") else g.choice("Identity", "CheckNumerics")
    same = g.op(op, x, **({"message": "x"} if op == "CheckNumerics" else {}))
    return [g.Tanh(same), *([same] if g.miss("output") else [])]


@pattern(
    "merge_duplicate_nodes", misses=dict.fromkeys(("other value", "other attribute", "random", "outputs", "inputs"), "")
)
def twins(g: Sketch) -> list[str]:
    shape = g.shape()
    x = g.operand(shape)
    if g.miss("random"):
        size = g.const(shape)
        return [g.Sub(g.RandomUniform(size, dtype=DType.float32), g.RandomUniform(size, dtype=DType.float32))]
    if g.miss("other attribute"):
        return [g.Sub(g.LeakyRelu(x), g.LeakyRelu(x, alpha=0.5))]
    if g.miss("inputs"):
        default = g.weights(shape)
        return [g.Sub(*(g.PlaceholderWithDefault(default, shape=shape) for _ in range(2)))]
    if g.miss("outputs"):
        return [g.Tanh(x), g.Tanh(x)]
    return [g.Mul(g.Add(x, 0.0), g.Add(x, -0.0 if g.miss("other value") else 0.0))]


@pattern("sort_by_execution_order", misses={"sorted": ""})
def listed_backwards(g: Sketch) -> str:
    y = _layer(g)
    if not g.miss("sorted"):
        first = next(iter(g.nodes))
        g.nodes[first] = g.nodes.pop(first)
    return y


@pattern("remove_control_dependencies", misses={"branch": "tie it to a branch"})
def checked_first(g: Sketch) -> str:
    x = g.operand((3,))
    if g.miss("branch"):
        return conditional(
            g,
            x,
            g.Greater(g.Sum(x, [0]), 0.0),
            lambda port, pivot: g.const(1.0, controls=[pivot]),
            lambda port, pivot: g.const(2.0, controls=[pivot]),
        )
    return g.Tanh(x, controls=[g.CheckNumerics(x, message="x")])


@pattern("shorten_control_dependencies", misses={"check": "waits for an effect", "branch": "a branch or a loop"})
def waiting_for_arithmetic(g: Sketch) -> str:
    if g.miss("branch"):
        return checked_first(g)
    x = g.operand((3,))
    checked = g.CheckNumerics(x, message="x") if g.miss("check") or g.flag() else x
    awaited = checked if g.miss("check") else g.NoOp(controls=[g.Square(checked)])
    return g.Tanh(x, controls=[awaited])


@pattern("obfuscate_names", "add_default_attributes")
def colocated_layer(g: Sketch) -> str:
    y = _layer(g)
    return g.Tanh(y, _class=(f"loc:@{y}",))


@pattern("rename_node")
def named_split(g: Sketch) -> str:
    halves = g.Split(0, g.operand((4, g.size())), num_split=2)
    g.arguments |= {"old_node_name": halves, "new_node_name": "scope/halves"}
    return g.Sub(*g.outputs(halves), controls=[halves], _class=(f"loc:@{halves}",))


@pattern("remove_attribute", misses={"other op": ""})
def default_spelt_out(g: Sketch) -> str:
    g.arguments |= {"attribute_name": "transpose_a", "op_name": "Relu" if g.miss("other op") else "MatMul"}
    return _layer(g, transpose_a=False)


@pattern("rename_attribute", misses={"other op": ""})
def recorded_shapes(g: Sketch) -> str:
    g.arguments |= {"old_attribute_name": "_output_shapes", "new_attribute_name": "_shapes"}
    g.arguments["op_name"] = "Relu" if g.miss("other op") else "*"
    return _layer(g, _output_shapes=(ShapeAttr(None),))


@pattern("rename_op", misses={"absent": ""})
def other_activation(g: Sketch) -> str:
    g.arguments |= {"old_op_name": "Elu" if g.miss("absent") else "Relu", "new_op_name": "Relu6"}
    return _layer(g)


@pattern("set_device", misses={"placed": ""})
def unplaced(g: Sketch) -> str:
    g.arguments |= {"device": "/cpu:0", "if_default": g.miss("placed") or g.flag()}
    if g.miss("placed"):
        return g.Const(value=1.0, dtype=DType.float32, device="/device:CPU:0")
    return _layer(g)


@pattern("remove_device")
def placed(g: Sketch) -> str:
    return _layer(g, device="/cpu:0")


@pattern("backport_concatv2")
def concatenated(g: Sketch) -> str:
    shape = g.shape()
    axis = g.const(g.size(-len(shape), len(shape) - 1), g.choice(DType.int32, DType.int64))
    return g.ConcatV2([g.operand(shape) for _ in range(g.size(2, 3))], axis)


@pattern("backport_tensor_array_v3")
def rows_of_an_array(g: Sketch) -> str:
    rows = g.size(2, 4)
    array = g.TensorArrayV3(rows, dtype=DType.float32, identical_element_shapes=g.flag())
    handle = g.Identity(array) if g.flag() else array
    filled = g.TensorArrayScatterV3(handle, np.arange(rows, dtype=np.int32), g.operand((rows, 3)), f"{array}:1")
    return g.TensorArrayReadV3(handle, g.size(0, rows - 1), filled, dtype=DType.float32)


@pattern("inline_partitionedcall", misses={"recursive": "calls itself"})
def nested_calls(g: Sketch) -> list[str]:
    def call(builder: GraphBuilder, name: str, x: str, results: int) -> str:
        return builder.op(
            g.choice("PartitionedCall", "StatefulPartitionedCall"), [x], Tout=["float32"] * results, f=name
        )

    inner = GraphBuilder()
    scaled = inner.Mul(inner.input("a", None), g.values(()))
    g.function("inner", inner.build(call(inner, "outer", scaled, 2) if g.miss("recursive") else scaled))
    outer = GraphBuilder()
    x = outer.input("a", None)
    g.function("outer", outer.build(outer.Tanh(call(outer, "inner", x, 1)), x))
    return g.outputs(call(g, "outer", g.operand(g.shape()), 2))


@pattern("remove_unused_functions", misses={"called": ""})
def spare_function(g: Sketch) -> str:
    for name in ("used", "spare"):
        body = GraphBuilder()
        y = body.Tanh(body.input("a", None))
        is_calling = name == "used" and g.miss("called")
        g.function(name, body.build(body.PartitionedCall([y], Tout=["float32"], f="spare") if is_calling else y))
    return g.PartitionedCall([g.operand(g.shape())], Tout=["float32"], f="used")


@pattern(
    "sparsify_gather",
    misses={"wide": "is not [N, 1]", "columns": "does not gather rows", "float64": "not float32"},
)
def sparse_table(g: Sketch) -> str:
    dtype = DType.float64 if g.miss("float64") else DType.float32
    table = g.values((12, 2 if g.miss("wide") else 1), dtype=dtype)
    table[1::2] = 0
    rows, indices = g.Identity(g.const(table)), g.operand(g.shape(0, 2), g.choice(DType.int32, DType.int64))
    if g.miss("columns") or g.flag():
        return g.GatherV2(rows, indices, int(g.miss("columns")))
    return g.Gather(rows, indices)
