"""move_bias_into_summand: a recurrent cell adds its bias after two products, where no dense layer can take it."""

from graphcheck.fidelity import ROUNDING
from graphcheck.ir import Node
from graphcheck.passes.converter.lite_forms import ADDS, require_no_activation, some_constant
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter


@rule(roots={"BiasAdd"}, fidelity=ROUNDING)
def move_bias_into_summand(node: Node, rw: Rewriter) -> Replacement:
    """(FullyConnected(x, w) + y) + bias -> FullyConnected(x, w, bias) + y."""
    total = rw.producer(node.inputs[0], *ADDS)
    side, product = rw.operand_made_by(total, "lite.FullyConnected")
    rw.match(not product["N"])
    bias = some_constant(node.inputs[1], rw)
    require_no_activation(product, rw)
    rw.require_private(total, product)
    rw.require(len(rw.dims(total.name)) == 2 and rw.dims(product.name)[1:] == bias.shape, "the product is broadcast")
    return rw.copy_with_input(total, side, rw.copy(product, [*product.inputs, node.inputs[1]], N=1))
