"""Any op beside those that are folded into others, and runs of the very ops that a rewrite names."""

from contextlib import suppress

from graphcheck.fuzz.onnx_graphs.draft import Tensor
from graphcheck.fuzz.onnx_graphs.motifs import moves
from graphcheck.fuzz.onnx_graphs.motifs.chains import any_step
from graphcheck.fuzz.onnx_graphs.motifs.layers import biased, scaled, shifted
from graphcheck.fuzz.onnx_graphs.motifs.pointwise import activation, cast, sign
from graphcheck.fuzz.onnx_graphs.motifs.quantized import quantized_pair
from graphcheck.fuzz.onnx_graphs.motifs.windows import by_channel
from graphcheck.fuzz.onnx_graphs.registry import STEPS, motif
from graphcheck.fuzz.onnx_graphs.sketch import Sketch, Unsuitable, require

_FOLDED = (scaled, shifted, biased, by_channel)
_JOINING = frozenset({"Add", "Sub", "Mul", "Max", "Min"})
_TRIES = 6


def _start(g: Sketch) -> Tensor:
    return g.image() if g.dice.one_in(3) else g.operand(1)


@motif(8)
def op_and_neighbours(g: Sketch) -> Tensor:
    neighbours = (*_FOLDED, *_FOLDED, activation, cast, sign, moves.transpose, moves.reshape, moves.slice_)
    x, way = _start(g), g.dice.pick(3)
    x = any_step(g, g.dice.choice(*neighbours)(g, x) if way else x)
    return g.dice.choice(*neighbours)(g, x) if way < 2 else x


def _sizes(g: Sketch, x: Tensor) -> Tensor:
    return g.op(g.dice.choice("Shape", "Size"), x)


def wanted_ops(g: Sketch) -> Tensor:
    """A few of them in any order. One that does not suit gives way to another, and at last to another start."""
    dice, steps = g.dice, (*STEPS.values(), *_FOLDED, quantized_pair, _sizes)
    ops, chain, start = sorted(dice.wanted), [_start(g)], len(g.nodes)
    for _ in range(dice.choice(2, 2, 3, 3, 4)):
        for _ in range(_TRIES):
            state, count, op = g.state(), len(g.nodes), ops[dice.pick(len(ops))]
            with suppress(Unsuitable), g.throwing(dice.split(frozenset({op}))):
                joins = op in _JOINING and len(chain) > 1 and g.dice.one_in(3)
                y = g.op(op, *g.dice.shuffled(chain)[:2]) if joins else g.dice.choice(*steps)(g, chain[-1])
                require(any(node.op_type == op for node in g.nodes[count:]))
                chain.append(y)
                break
            g.restore(state)
    require(len(g.nodes) > start)
    return chain[-1]
