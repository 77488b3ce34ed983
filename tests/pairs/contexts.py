"""What the blocks stand in: control flow, a state, and large numbers beside their result.

`inner(x, *flag)` builds what is wrapped. The flag of a branch is made outside and handed down, so that both branches
run about as often wherever they stand.
"""

import numpy as np

from tests.pairs.form import apply, block, inlined, recall, traced
from tests.pairs.layers import linear, mask_over


def _decay(side):
    return side.random.uniform(0.3, 0.7) * (1 - side.wrong("state_decay"))


def _loop(side, kind, inner, x, *flag):
    trips, decay = side.random.choice([2, 2, 3]), _decay(side)
    trips += side.random.choice([-1, 1]) * bool(side.wrong("trip_count"))
    body = traced(lambda x, *flag: x * decay + inner(x, *flag) * 0.6, x, *flag)
    if side.recipe.flat_side != side.name:
        return apply("loop", x, *flag, body=body, trips=trips, kind=kind)
    for _ in range(trips):
        x = inlined(body, x, *flag)
    return x


def _branch(side, kind, inner, x, flag):
    bodies = [traced(inner, x, flag), traced(lambda x, _: block(lambda x: linear(side, x, x.width), x), x, flag)]
    if (kind == "else_branch") != bool(side.wrong("swapped_branches")):
        bodies.reverse()
    return apply("branch", flag, x, flag, body=bodies[0], otherwise=bodies[1], kind=kind)


def _scan(side, inner, x):
    decay, first = _decay(side), apply("mean", x, axes=(1,), keep=False)
    return apply("scan", first, x, body=traced(lambda state, item: state * decay + inner(item), first, first))


def wrapped(side, kinds, core, x, *flag):
    """`core(x)` inside each of `kinds`, from the outside in."""
    if not kinds:
        return core(x)

    def inner(x, *flag):
        return wrapped(side, kinds[1:], core, x, *flag)

    kind = kinds[0]
    if "loop" in kind:
        return _loop(side, kind, inner, x, *flag)
    if "branch" in kind:
        return _branch(side, kind, inner, x, *flag)
    if kind == "scan":
        return _scan(side, inner, x)
    if side.recipe.flat_side == side.name:
        return inner(x, *flag)
    return apply("call", x, *flag, body=traced(inner, x, *flag))


def flag_from(side, x):
    """True for half of all ordinary inputs."""
    moved = side.wrong("moved_condition")
    # Far enough to turn a quarter of all calls. A rare wrong turn looks large in an RMS, but no test is owed it.
    level = (0.7 + 2 * moved) / np.sqrt(x.example.size) if moved else 0
    return apply("greater", apply("mean", x, axes=tuple(range(x.rank)), keep=False), level)


def with_state(side, x, fed=None):
    """A running sum that fades. Its past is `fed`, or else kept in a variable."""
    total = (fed or recall(x)) * _decay(side) + x
    return total if fed else apply("remember", total)


def surrounded(side, scores, x):
    """The scores beside their large numbers, and the level around which they vary."""
    kind = side.recipe.surrounding
    if kind in ("mask", "infinite_mask") and not side.wrong("lost_mask"):
        mask = mask_over(scores.width, -1e9 if kind == "mask" else -np.inf)
        return scores + np.roll(mask, -1 if side.wrong("shifted_mask") else 0), 0
    if kind == "offset":
        offset = side.random.choice([100, -300, 1000, 5000])
        return scores + (offset + 2 * side.wrong("wrong_offset")), offset
    if kind == "neighbour":
        huge = apply("channels", x, start=0, stop=1) * side.random.choice([1e4, 1e6, 1e9])
        return apply("concat", scores, huge), 0
    return scores, 0
