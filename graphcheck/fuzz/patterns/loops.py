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
    shape, tiled, nested, called = (g.choice(2, None), g.size()), g.flag(), g.flag(), g.flag()
    g.arguments = {"max_turns": 1} if g.miss("long") else {"max_nodes": 3} if g.miss("large") else {}

    def turn(body: GraphBuilder, time: str, x: str, weight: str) -> list[str]:
        read = body.ReadVariableOp(weight, dtype=DType.float32) if g.miss("variable") else weight
        x = body.AddV2(body.Mul(x, read), body.Cast(time, DstT=DType.float32))
        if g.miss("random"):
            x = body.AddV2(x, body.RandomUniform([1], dtype=DType.float32))
        x = body.Tile(x, [1, 1]) if tiled else x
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


def _gates(g: Sketch, body: GraphBuilder, x: str, h: str, kernel: str, units: int) -> list[str]:
    """Four dense layers on x and h, in one of their spellings. `kernel` has the rows for x and then those for h."""
    dtype = body.dtype(x)
    if g.flag():
        summed = body.MatMul(body.ConcatV2([x, h], g.choice(1, -1)), kernel)
    else:
        on_x, on_h = body.outputs(body.SplitV(kernel, [-1, units], 0, num_split=2))
        on_h = body.MatMul(h, body.Transpose(on_h, [1, 0]), transpose_b=True)
        summed = body.AddV2(body.MatMul(x, on_x), on_h)
    if g.miss("bias for each row"):
        summed = body.AddV2(summed, body.const(g.values((2, 1))))
    elif g.flag():
        summed = body.BiasAdd(summed, body.const(g.values([4 * units], dtype=dtype)))
    summed = body.Relu(summed) if g.miss("activation") else summed
    if g.flag() and not g.miss("rows reversed") and not g.miss("narrow gate"):
        return body.outputs(body.Split(g.choice(1, -1), summed, num_split=4))
    strides, width = [-1 if g.miss("rows reversed") else 1, 1], 1 if g.miss("narrow gate") else units
    masks = {"begin_mask": 1, "end_mask": 1}
    return [body.StridedSlice(summed, [0, at * units], [0, at * units + width], strides, **masks) for at in range(4)]


@pattern(
    "fuse_lstm_loops",
    misses={
        "relu cell": "",
        "few steps": "fewer than 5 steps",
        "float64": "compute in float32",
        "free batch": "needs a fixed batch size",
        "broadcast state": "state is broadcast",
        "cell state used": "last cell state is used",
        "two frames": "exactly one frame",
        "frame replaced": "not the rows of one tensor",
        "stops early": "each frame in turn",
        "counted by an input": "number of turns depends on the inputs",
        "fed weights": "(MatMul) keeps a gate from being a dense layer",
        "activation": "(Relu) keeps a gate",
        "bias for each row": "(AddV2) keeps a gate",
        "rows reversed": "(StridedSlice) keeps a gate",
        "narrow gate": "not as wide as the state",
        "emits c": "neither h nor a list of it",
        "short list": "outside their list",
    },
)
def lstm_loop(g: Sketch) -> list[str]:
    dtype = DType.float64 if g.miss("float64") else DType.float32
    steps, depth, units, last_only = g.size(2, 4), g.size(), g.size(2, 4), g.flag() and not g.miss("short list")
    g.arguments = {"min_steps": 5} if g.miss("few steps") else {}
    batch, held = None if g.miss("free batch") else 2, {"element_dtype": dtype}
    frames = g.TensorListFromTensor(g.operand((steps, batch, depth), dtype), [-1, depth])
    frames = g.TensorListSetItem(frames, 0, g.operand((batch, depth))) if g.miss("frame replaced") else frames
    emitted = g.TensorListReserve([-1, units], 1 if last_only or g.miss("short list") else steps, **held)
    state = [
        g.operand((rows, units), dtype) if g.flag() else g.weights((rows, units), dtype=dtype)
        for rows in (2, 1 if g.miss("broadcast state") else 2)
    ]
    shape = (depth + units, 4 * units)
    kernel = g.operand(shape) if g.miss("fed weights") else g.weights(shape, -1, 1, dtype)

    def turn(body: GraphBuilder, time: str, h: str, c: str, emitted: str, frames: str, kernel: str) -> list[str]:
        def either_way(op: str, left: str, right: str) -> str:
            return body.op(op, *g.choice((left, right), (right, left)))

        x = body.TensorListGetItem(frames, time, [-1, depth], **held)
        x = body.AddV2(x, body.TensorListGetItem(frames, 0, [-1, depth], **held)) if g.miss("two frames") else x
        gates = _gates(g, body, x, h, kernel, units)
        i, f, candidate, o = (gates[at] for at in g.choice((0, 1, 2, 3), (0, 2, 1, 3), (3, 2, 1, 0)))
        kept = either_way("Mul", body.Sigmoid(body.AddV2(f, 1) if g.flag() else f), c)
        c = either_way("AddV2", kept, either_way("Mul", body.Sigmoid(i), body.Tanh(candidate)))
        h = either_way("Mul", body.Sigmoid(o), body.Relu(c) if g.miss("relu cell") else body.Tanh(c))
        emitted = body.TensorListSetItem(emitted, 0 if last_only else time, c if g.miss("emits c") else h)
        return [body.Identity(h), c, emitted, body.Identity(frames), kernel]

    turns = g.operand((), DType.int32) if g.miss("counted by an input") else steps - g.miss("stops early")
    h, c, emitted, *_ = counted_loop(g, "lstm", turns, [*state, emitted, frames, kernel], turn)
    return [g.TensorListStack(emitted, [-1, units], **held), *[h] * g.flag(), *[c] * g.miss("cell state used")]


@pattern(
    "move_bias_into_summand",
    misses={
        "fed bias": "",
        "has a bias": "",
        "activation": "has a fused activation",
        "sum read": "is an output",
        "narrow product": "is broadcast",
    },
)
def bias_after_two_products(g: Sketch) -> list[str]:
    depth, units = g.size(), g.size(2, 4)
    weights = g.weights((1 if g.miss("narrow product") else units, depth))
    own = [g.weights([units])] if g.miss("has a bias") else []
    activation = "RELU" if g.miss("activation") else "NONE"
    product = g.op("lite.FullyConnected", g.operand((2, depth)), weights, own, activation=activation)
    other = g.operand((2, units))
    total = g.AddV2(*g.choice((product, other), (other, product)))
    bias = g.operand([units]) if g.miss("fed bias") else g.weights([units])
    return [g.BiasAdd(total, bias), *[total] * g.miss("sum read")]
