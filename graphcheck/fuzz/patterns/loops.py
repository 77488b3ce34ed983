"""Patterns of the passes on functional loops."""

from collections.abc import Callable, Sequence

from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import DType, GraphBuilder

FLOAT = {"element_dtype": DType.float32}

Turn = Callable[..., Sequence[str]]
"""Given a body's builder, the number of the turn and the loop's other values, builds their next values."""


def counted_loop(g: GraphBuilder, name: str, turns: str | int, initial: Sequence[str], turn: Turn) -> list[str]:
    """What `for time in range(turns)` leaves of the values."""
    operands = [g.const(0), turns if isinstance(turns, str) else g.const(turns), *initial]
    body, condition = GraphBuilder(), GraphBuilder()
    (time, limit, *values), (seen, last, *_) = (
        [each.input(f"value_{at}", None, g.dtype(tensor)) for at, tensor in enumerate(operands)]
        for each in (body, condition)
    )
    functions = {
        "cond": g.function(f"{name}_cond", condition.build(condition.Less(seen, last))),
        "body": g.function(f"{name}_body", body.build(body.AddV2(time, 1), limit, *turn(body, time, *values))),
    }
    return g.outputs(g.While(operands, **functions))[2:]


@pattern(
    "unroll_loops",
    misses={
        "counted by an input": "number of turns depends on the inputs",
        "long": "more than 1 turns",
        "large": "more than 3 nodes",
        "random": "does more than compute a value",
        "variable": "run freeze_variables first",
    },
)
def loop_on_tensors(g: Sketch) -> str:
    shape, nested, called = (g.choice(2, None), g.size()), g.flag(), g.flag()
    g.arguments = {"max_turns": 1} if g.miss("long") else {"max_nodes": 3} if g.miss("large") else {}

    def turn(body: GraphBuilder, time: str, x: str, weight: str) -> list[str]:
        read = body.ReadVariableOp(weight, dtype=DType.float32) if g.miss("variable") else weight
        x = body.AddV2(body.Mul(x, read), body.Cast(time, DstT=DType.float32))
        if g.miss("random"):
            x = body.AddV2(x, body.RandomUniform([1], dtype=DType.float32))
        if nested:
            (x,) = counted_loop(body, "inner", time, [x], lambda inner, _, y: [inner.Tanh(y)])
        if called:
            callee = GraphBuilder()
            negate = body.function("negate", callee.build(callee.Neg(callee.input("x", None))))
            x = body.PartitionedCall([x], f=negate, Tout=[DType.float32])
        return [x, weight]

    weight = g.variable("w", g.values(shape[1:])) if g.miss("variable") else g.weights(shape[1:])
    turns = g.operand((), DType.int32) if g.miss("counted by an input") else g.size(2, 3)
    return counted_loop(g, "loop", turns, [g.operand(shape), weight], turn)[0]


@pattern(
    "unroll_loops",
    misses={
        "free steps": "is free; fix it with --shape",
        "free length": "length of the list",
        "position from an input": "depends on the inputs",
        "past the end": "past the end of its list",
        "full": "list that is full",
        "other length": "a list of another length",
        "resized inside": "works on a list",
        "resized before": "holds is not known",
        "resized after": "has no plain form",
        "list fetched": "is an output",
        "never set": "never set",
    },
)
def loop_on_lists(g: Sketch) -> list[str]:
    steps, batch, width = g.size(2, 4), g.choice(2, None), g.size()
    element = [-1, width]
    pushes = g.miss("full") or (g.flag() and not g.miss("free length") and not g.miss("never set"))
    frames = g.TensorListFromTensor(g.operand((None if g.miss("free steps") else steps, batch, width)), element)
    frames = g.TensorListResize(frames, steps) if g.miss("resized before") else frames
    length = steps if pushes else steps + g.size(0, 1)
    if pushes:
        emitted = g.EmptyTensorList(element, 1 if g.miss("full") else g.choice(-1, steps), **FLOAT)
    else:
        emitted = g.TensorListReserve(element, g.operand((), DType.int32) if g.miss("free length") else length, **FLOAT)
    offset = g.operand((), DType.int32) if g.miss("position from an input") else g.const(int(g.miss("past the end")))

    def turn(body: GraphBuilder, time: str, h: str, emitted: str, frames: str, offset: str) -> list[str]:
        h = body.Tanh(body.AddV2(h, body.TensorListGetItem(frames, body.AddV2(time, offset), element, **FLOAT)))
        if not g.miss("never set"):
            emitted = body.TensorListPushBack(emitted, h) if pushes else body.TensorListSetItem(emitted, time, h)
        return [h, body.TensorListResize(emitted, length) if g.miss("resized inside") else emitted, frames, offset]

    h, emitted, *_ = counted_loop(g, "scan", steps, [g.operand((batch, width)), emitted, frames, offset], turn)
    emitted = g.TensorListResize(emitted, length) if g.miss("resized after") else emitted
    emitted = g.Identity(emitted) if g.flag() else emitted
    stated = length + 1 if g.miss("other length") else g.choice(length, -1)
    stack = g.TensorListStack(emitted, element, num_elements=stated, **FLOAT)
    others: list[Callable[[], str]] = [
        lambda: h,
        lambda: g.TensorListGather(emitted, [1, 0], element, **FLOAT),
        lambda: g.Mul(h, g.Cast(g.TensorListLength(emitted), DstT=DType.float32)),
    ]
    y = g.StridedSlice(stack, [g.choice(-1, 0)], [0], [1], shrink_axis_mask=1) if g.flag() else stack
    return [y, emitted if g.miss("list fetched") else g.choice(*others)()]
