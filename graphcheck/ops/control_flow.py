"""Branches, loops and calls. The engine schedules Switch and Merge graphs; the kernels here give their values."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from graphcheck.ir import Array, FunctionRef, Shape
from graphcheck.ops.context import Context
from graphcheck.ops.registry import OPAQUE, op, require
from graphcheck.ops.static import Static, common_shape, same_as_input, unknown

DEAD = np.empty(0, "V1")
"""What the untaken port of a Switch carries. A node that is handed it does not run."""


@op("Switch", "RefSwitch", shape=same_as_input, traits={OPAQUE})
def switch(data: Array, predicate: Array) -> tuple[Array, Array]:
    require(predicate.ndim == 0, "the predicate must be a scalar")
    return (DEAD, data) if predicate else (data, DEAD)


def _merge_shape(*inputs: Static) -> list[Shape]:
    return [reduce(common_shape, (each.shape for each in inputs)), ()]


@op("Merge", "RefMerge", shape=_merge_shape, traits={OPAQUE})
def merge(*inputs: Array) -> tuple[Array, Array]:
    live = [index for index, value in enumerate(inputs) if value is not DEAD]
    if not live:
        return DEAD, DEAD
    require(
        all(np.array_equal(inputs[live[0]], inputs[index]) for index in live[1:]),
        "several of its inputs are live at once, so TensorFlow takes whichever comes first",
    )
    return inputs[live[0]], np.array(live[0], np.int32)


@op(
    *("Enter", "RefEnter", "Exit", "RefExit", "NextIteration", "RefNextIteration", "LoopCond"),
    shape=same_as_input,
    traits={OPAQUE},
)
def cross_frames(x: Array) -> Array:
    return x


def _is_true(condition: Array) -> bool:
    # TensorFlow's rule, not NumPy's: any tensor but a scalar is true when it is not empty.
    return bool(condition.item()) if condition.ndim == 0 else condition.size > 0


@op("If", "StatelessIf", shape=unknown, traits={OPAQUE})
def if_(
    condition: Array, *arguments: Array, then_branch: FunctionRef, else_branch: FunctionRef, ctx: Context
) -> list[Array]:
    return ctx.call(then_branch if _is_true(condition) else else_branch, arguments)


@op("Case", "StatelessCase", shape=unknown, traits={OPAQUE})
def case(index: Array, *arguments: Array, branches: Sequence[FunctionRef], ctx: Context) -> list[Array]:
    require(index.ndim == 0, "the branch index must be a scalar")
    return ctx.call(branches[int(index) if 0 <= index < len(branches) else -1], arguments)


@op("While", "StatelessWhile", shape=unknown, traits={OPAQUE})
def while_(*initial: Array, cond: FunctionRef, body: FunctionRef, ctx: Context) -> list[Array]:
    values = list(initial)
    while _is_true(ctx.call(cond, values)[0]):
        ctx.count_iteration()
        values = ctx.call(body, values)
    return values


@op("PartitionedCall", "StatefulPartitionedCall", shape=unknown, traits={OPAQUE})
def partitioned_call(*arguments: Array, f: FunctionRef, ctx: Context) -> list[Array]:
    return ctx.call(f, arguments)
