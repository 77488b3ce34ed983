"""Passes that drop ops which Keras's stock networks leave around their layers."""

from graphcheck.fidelity import EXACT
from graphcheck.ir import DType, Node
from graphcheck.ops.windows import Window
from graphcheck.passes.converter.lite_forms import some_constant
from graphcheck.passes.converter.standing_in import passed_on
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter


@rule(roots={"lite.Conv", "lite.DepthwiseConv"}, fidelity=EXACT)
def fuse_pad_into_same_padding(node: Node, rw: Rewriter) -> Replacement:
    """conv(Pad(x), VALID) -> conv(x, SAME), where SAME would add just those zeros."""
    pad = rw.producer(node.inputs[0], "Pad")
    rw.match(node["padding"] == "VALID")
    amounts, sizes = rw.constant(pad.inputs[1]).tolist(), rw.dims(pad.inputs[0])[1:3]
    rw.require(all(sizes), "the height and width are not static")
    window = Window(rw.static_shape(node.inputs[1])[1:3], node["strides"], node["dilations"], "SAME")
    same = [[0, 0], *map(list, window.pads([size or 0 for size in sizes])), [0, 0]]
    rw.require(amounts == same, "SAME would pad otherwise")
    return rw.copy(node, [pad.inputs[0], *node.inputs[1:]], padding="SAME")


@rule(roots={"Mean"}, fidelity=EXACT)
def remove_trivial_mean(node: Node, rw: Rewriter) -> Replacement:
    """Mean(x) -> x, where it keeps its axes and each has size 1. The sign of a zero may change."""
    axes, dims = some_constant(node.inputs[1], rw).ravel().tolist(), rw.dims(node.inputs[0])
    rw.match(node["T"] is DType.float32 and node["keep_dims"])
    rw.match(all(-len(dims) <= axis < len(dims) and dims[axis] == 1 for axis in axes))
    return passed_on(node.inputs[0], rw)
