"""A model in no format: values that know their operands, and programs of them.

Besides the ops of `kernels`, there are `input`, the variable's `recall` and `remember`, and those that hold programs:

    block(x)                  a part that AFTER may hold at a lower precision; it is laid out before it is written
    call(x, *fixed)           a function
    loop(x, *fixed)           x = body(x, *fixed), `trips` times
    branch(flag, x, *fixed)   `body` or `otherwise`
    scan(state, items)        state = body(state, item) along axis 1, giving every state

Such a program is closed: it reads only its own inputs, and gives one result of the shape of x.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from tests.pairs.kernels import KERNELS


@dataclass(frozen=True)
class Grid:
    """An int8 code stands for (code - zero) * scale."""

    scale: float
    zero: int

    @classmethod
    def over(cls, low, high):
        low, high = min(float(low), 0), max(float(high), 0)
        scale = float(np.float32(max(high - low, 0.02) / 255))
        return cls(scale, round(-low / scale) - 128)

    @property
    def ends(self):
        return (-128 - self.zero) * self.scale, (127 - self.zero) * self.scale


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    op: str
    operands: tuple
    attrs: dict
    example: np.ndarray
    """An array of its type and shape."""
    free: bool = False
    """Whether the first axis may have any size."""

    def __getitem__(self, attribute):
        return self.attrs[attribute]

    @property
    def dtype(self):
        return self.example.dtype

    @property
    def rank(self):
        return self.example.ndim

    @property
    def width(self):
        return self.example.shape[-1]

    @property
    def shape(self):
        return (None, *self.example.shape[1:]) if self.free else self.example.shape

    def __add__(self, other):
        return apply("add", self, other)

    def __sub__(self, other):
        return apply("sub", self, other)

    def __mul__(self, other):
        return apply("mul", self, other)

    def __truediv__(self, other):
        return apply("div", self, other)


@dataclass(frozen=True, eq=False)
class Program:
    inputs: dict = field(default_factory=dict)
    outputs: dict = field(default_factory=dict)

    @property
    def result(self):
        (only,) = self.outputs.values()
        return only


def placeholder(shape, dtype=np.float32):
    return Value("input", (), {}, np.zeros([size or 1 for size in shape], dtype), None in shape)


def const(array, dtype=np.float32):
    return apply("const", array=np.asarray(array, dtype))


def apply(op, *operands, **attrs):
    """A number or an array among the operands becomes a constant of the first operand's type."""
    operands = tuple(each if isinstance(each, Value) else const(each, operands[0].dtype) for each in operands)
    if op in KERNELS:
        with np.errstate(all="ignore"):
            example = np.asarray(KERNELS[op](*(each.example for each in operands), **attrs))
    else:
        example = operands[op in ("branch", "scan")].example
    free = op == "positions" or (example.ndim > 0 and any(each.free for each in operands))
    return Value(op, operands, attrs, example, free)


def recall(like):
    """What the model's variable held when the call began: zeros at first."""
    return Value("recall", (), {}, np.zeros_like(like.example))


def traced(function, *like):
    inputs = {f"argument_{index}": placeholder(each.shape, each.dtype) for index, each in enumerate(like)}
    return Program(inputs, {"result": function(*inputs.values())})


def block(function, x):
    return apply("block", x, body=traced(function, x))


def rebuilt(program, change, arguments=None):
    """The outputs of `program` on `arguments`, where `change(value, new_operands)` makes each value anew."""
    made = dict(zip(program.inputs.values(), arguments or program.inputs.values(), strict=True))

    def visit(value):
        if value not in made:
            made[value] = change(value, [visit(operand) for operand in value.operands])
        return made[value]

    return {name: visit(value) for name, value in program.outputs.items()}


def copied(value, operands, **attrs):
    return apply(value.op, *operands, **value.attrs | attrs) if operands else value


def inlined(program, *arguments):
    return rebuilt(program, copied, arguments)["result"]


def transposed(weights, order):
    """Constant or stored weights, with their axes in the order that a format wants."""
    arrays = {name: each.transpose(order) for name, each in weights.attrs.items() if isinstance(each, np.ndarray)}
    return replace(weights, attrs=weights.attrs | arrays, example=weights.example.transpose(order))


def channel_axis(stored):
    """The axis along which the scale of stored weights varies, if it does."""
    return int(np.argmax(stored["scale"].shape)) if stored["scale"].size > 1 else None


def evaluate(program, arguments, variable, watch=lambda value, array: None):
    """Run on NumPy, with any batch size. `variable` is a dict that lasts from call to call."""

    def run(body, *given):
        return evaluate(body, given, variable, watch)["result"]

    def compute(value, operands):
        match value.op:
            case "block" | "call":
                return run(value["body"], *operands)
            case "branch":
                return run(value["body" if operands[0] else "otherwise"], *operands[1:])
            case "loop":
                for _ in range(value["trips"]):
                    operands[0] = run(value["body"], *operands)
                return operands[0]
            case "scan":
                states = operands[:1]
                for item in operands[1].swapaxes(0, 1):
                    states.append(run(value["body"], states[-1], item))
                return np.stack(states[1:], 1)
            case "recall":
                return variable.get("held", np.float32(0))
            case "remember":
                variable["held"] = operands[0]
                return operands[0]
        return KERNELS[value.op](*operands, **value.attrs)

    def watched(value, operands):
        array = compute(value, operands)
        watch(value, array)
        return array

    for value, array in zip(program.inputs.values(), arguments, strict=True):
        watch(value, array)
    with np.errstate(all="ignore"):
        return rebuilt(program, watched, arguments)
