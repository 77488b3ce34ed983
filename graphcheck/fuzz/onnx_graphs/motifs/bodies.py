"""A few ops in a loop, a branch or a function, which optimisers inline, fold or hoist out of."""

from graphcheck.fuzz.onnx_graphs.draft import Tensor
from graphcheck.fuzz.onnx_graphs.enclosing import into_branch, into_function, into_loop, run_of
from graphcheck.fuzz.onnx_graphs.motifs.pointwise import activation, binary, sign
from graphcheck.fuzz.onnx_graphs.registry import motif
from graphcheck.fuzz.onnx_graphs.sketch import Sketch


def _with_a_setting(g: Sketch, x: Tensor) -> Tensor:
    return g.op(g.dice.choice("LeakyRelu", "Elu", "HardSigmoid"), x, alpha=g.dice.choice(0.5, 0.3))


@motif(4)
def enclosed(g: Sketch) -> Tensor:
    x = g.operand(1, 3, "f")
    start, y = len(g.nodes), x
    for _ in range(g.dice.size(1, 2)):
        y = g.dice.choice(activation, sign, binary, _with_a_setting)(g, y)
    if g.dice.flag():
        y = g.either_way(g.dice.choice("Add", "Mul"), y, sign(g, g.input(y.shape[-1:], y.dtype)))
    enclose = g.dice.choice(into_loop, into_branch, into_function)
    enclose(g, run_of(g, start, len(g.nodes), [*g.outputs, y.name]))
    if enclose is into_function and g.dice.one_in(3):
        y = sign(g, y)
        g.dice.usually(into_function, into_branch)(g, run_of(g, start, len(g.nodes), [*g.outputs, y.name]))
    return y
