"""What a rewrite did to an ONNX model, as far as that shows without a run."""

from collections.abc import Collection, Hashable, Iterator

import numpy as np
import onnx

from graphcheck.engines.model import Values
from graphcheck.engines.naming import agree
from graphcheck.formats.onnx_reader import reads
from graphcheck.fuzz.onnx_graphs.draft import Tensor, all_nodes
from graphcheck.ir import shape_text


def disorder(model: onnx.ModelProto) -> str:
    """Nodes that are out of order, which ONNX forbids and ONNX Runtime overlooks."""
    if any(node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type) for node in all_nodes(model)):
        return ""
    defined = {each.name for each in model.graph.input} | {each.name for each in model.graph.initializer}
    for node in model.graph.node:
        for name in (name for name in reads(node) if name not in defined):
            return f"a {node.op_type} reads {name!r} before any node gives it"
        defined.update(node.output)
    return ""


def interface_changes(before: onnx.ModelProto, after: onnx.ModelProto) -> Iterator[str]:
    outputs = [each.name for each in after.graph.output]
    yield from (f"the output {each.name!r} is gone" for each in before.graph.output if each.name not in outputs)
    old = [each.name for each in before.graph.output]
    if [name for name in outputs if name in old][: len(old)] != old:
        yield "the outputs are in another order"
    known = {each.name for each in before.graph.input} | {each.name for each in after.graph.initializer}
    yield from (f"there is a new input {each.name!r}" for each in after.graph.input if each.name not in known)
    ours, theirs = _required_inputs(before), _required_inputs(after)
    if [name for name in ours if name in theirs] != [name for name in theirs if name in ours]:
        yield "the inputs are in another order"


def _required_inputs(model: onnx.ModelProto) -> list[str]:
    defaults = {each.name for each in model.graph.initializer}
    return [each.name for each in model.graph.input if each.name not in defaults]


def belied_shape(outputs: Values, model: onnx.ModelProto) -> str:
    """Says which output has not the shape that the model declares for it, if one has not."""
    for each in model.graph.output:
        if (declared := Tensor.of(each.name, each.type)) and each.name in outputs:
            shape, sizes = np.shape(outputs[each.name]), [n if isinstance(n, int) else None for n in declared.shape]
            if not agree(tuple(sizes), shape):
                return f"{each.name!r} is declared as {shape_text(tuple(sizes))}, and comes out as {shape_text(shape)}"
    return ""


def bound_to_vary(model: onnx.ModelProto, touched: Collection[str]) -> set[str]:
    """The tensors that both the values of the inputs and the rewrite can reach. Only those can hide a fault."""
    fed, changed = {each.name for each in model.graph.input}, set(touched)
    for node in model.graph.node:
        if node.op_type not in ("Shape", "Size") and not fed.isdisjoint(reads(node)):
            fed.update(node.output)
        if not changed.isdisjoint((*reads(node), *node.output)):
            changed.update(node.output)
    return fed & changed


def changed_nodes(before: onnx.ModelProto, after: onnx.ModelProto) -> dict[str, str]:
    """The result and op of each node that is no longer as it was or, if all are, of each that is new."""

    def outline(model: onnx.ModelProto) -> dict[Hashable, tuple[str, str]]:
        constants = {each.name: each.SerializeToString() for each in model.graph.initializer}
        local = {each.domain for each in model.functions}
        nodes: dict[Hashable, tuple[str, str]] = {}
        for node in (node for node in model.graph.node if node.output):
            operands = tuple(constants.get(name, name) for name in node.input)
            key = node.op_type, operands, tuple(node.output), frozenset(a.SerializeToString() for a in node.attribute)
            nodes[key] = node.output[0], "a function" if node.domain in local else node.op_type
        return nodes

    old, new = outline(before), outline(after)
    changed = [each for key, each in old.items() if key not in new] or [e for key, e in new.items() if key not in old]
    return dict(changed or [("", "a function")] * (list(before.functions) != list(after.functions)))
