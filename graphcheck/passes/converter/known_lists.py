"""TensorLists whose length and positions are known ahead of time, so that plain tensors can stand for them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from graphcheck.ir import DType, Node, Shape
from graphcheck.passes.rewriter import Declined, Replacement, Rewriter
from graphcheck.records import record

_MAKERS = ("EmptyTensorList", "TensorListReserve", "TensorListFromTensor")
_USERS = tuple(f"TensorList{name}" for name in ("GetItem", "SetItem", "PushBack", "Length", "Stack", "Gather"))
LIST_OPS = (*_MAKERS, *_USERS)


@record
class KnownList:
    elements: tuple[str | None, ...]
    """None for one that was never set."""
    element_shape: Shape = None
    capacity: int = -1
    whole: str | None = None
    """The tensor whose rows the elements are, if there is one."""


Value: TypeAlias = str | KnownList


def rows_of(tensor: str, rw: Rewriter) -> KnownList:
    count, *element_shape = rw.dims(tensor)
    if count is None:
        raise Declined(f"the first size of {tensor} is free; fix it with --shape")
    rows = rw.outputs(rw.Unpack(tensor, num=count)) if count else []
    return KnownList(tuple(rows), tuple(element_shape), whole=tensor)


def list_op(node: Node, operands: Sequence[Value], rw: Rewriter) -> Value:
    """The result of one of `LIST_OPS`."""
    first, rest = operands[0], [each for each in operands[1:] if isinstance(each, str)]
    rw.require(len(rest) == len(operands) - 1, f"{node.name} puts a list into a list")
    if isinstance(first, str):
        return _new_list(node, first, rest[0], rw)
    elements = list(first.elements)
    match node.op:
        case "TensorListLength":
            return rw.const(len(elements), DType.int32)
        case "TensorListGetItem":
            return _element(first, _positions(node, first, rest[0], rw)[0], node, rw)
        case "TensorListGather":
            return _packed(first, _positions(node, first, rest[0], rw), node, rw)
        case "TensorListStack":
            rw.require(node["num_elements"] in (-1, len(elements)), f"{node.name} expects a list of another length")
            return first.whole or _packed(first, range(len(elements)), node, rw)
        case "TensorListSetItem":
            elements[_positions(node, first, rest[0], rw)[0]] = rest[1]
        case _:
            rw.require(len(elements) != first.capacity, f"{node.name} adds to a list that is full")
            elements.append(rest[0])
    return replace(first, elements=tuple(elements), whole=None)


def _new_list(node: Node, first: str, second: str, rw: Rewriter) -> KnownList:
    if node.op == "TensorListFromTensor":
        return rows_of(first, rw)
    stated, count = rw.static(first), rw.find_constant(second)
    shape = tuple(None if size == -1 else size for size in stated.ints) if stated.shape and stated.size else None
    if count is None:
        raise Declined(f"the length of the list {node.name} is not constant; fix free sizes with --shape")
    if node.op == "EmptyTensorList":
        return KnownList((), shape, capacity=int(count))
    rw.require(0 <= count <= 2**20, f"the list {node.name} has {count} elements")
    return KnownList((None,) * int(count), shape)


def _positions(node: Node, held: KnownList, indices: str, rw: Rewriter) -> list[int]:
    value = rw.find_constant(indices)
    if value is None:
        raise Declined(f"the position that {node.name} takes in its list depends on the inputs")
    positions: list[int] = value.ravel().tolist()
    rw.require(all(0 <= at < len(held.elements) for at in positions), f"{node.name} goes past the end of its list")
    return positions


def _element(held: KnownList, position: int, node: Node, rw: Rewriter) -> str:
    """One that was never set reads as zeros, in the shape of those that were."""
    if element := held.elements[position]:
        return element
    if held.element_shape is not None and None not in held.element_shape:
        return rw.const(np.zeros([size or 0 for size in held.element_shape], node["element_dtype"].numpy))
    if other := next(filter(None, held.elements), None):
        return rw.ZerosLike(other)
    raise Declined(f"{node.name} reads an element that was never set, and whose shape is not known")


def _packed(held: KnownList, positions: Sequence[int], node: Node, rw: Rewriter) -> str:
    rw.require(positions, f"{node.name} stacks no elements")
    return rw.Pack([_element(held, at, node, rw) for at in positions])


def value_before(tensor: str, rw: Rewriter) -> Value:
    """A loop's operand: the tensor itself, or what it holds if it is a list."""
    if rw.dtype(tensor) is not DType.variant:
        return tensor
    maker = rw.find_producer(tensor, "Identity", *LIST_OPS)
    if maker is None:
        raise Declined(f"what the list {tensor} holds is not known")
    operands = [value_before(each, rw) for each in maker.inputs]
    return operands[0] if maker.op == "Identity" else list_op(maker, operands, rw)


def results_after(loop: Node, values: Mapping[int, Value], rw: Rewriter) -> Replacement:
    """The replacement for a loop that leaves these values at its ports. The readers of its lists are replaced too."""
    used = [port for port, tensor in enumerate(loop.outputs) if is_used(tensor, rw)]
    results = {port: _resolved(loop.outputs[port], values[port], rw) for port in used}
    return [results.get(port) for port in range(len(loop.outputs))]


def is_used(tensor: str, rw: Rewriter) -> bool:
    return rw.is_fetched(tensor) or rw.reader_count(tensor) > 0


def _resolved(tensor: str, value: Value, rw: Rewriter) -> str:
    if isinstance(value, str):
        return value
    rw.require(not rw.is_fetched(tensor), f"the list {tensor} is an output")
    for reader in rw.readers(tensor):
        known = reader.op in ("Identity", *_USERS) and reader.inputs[0] == tensor
        rw.require(known, f"the list {tensor} goes to {reader.name} ({reader.op}), which has no plain form")
        operands = [value, *(value_before(each, rw) for each in reader.inputs[1:])]
        result = value if reader.op == "Identity" else list_op(reader, operands, rw)
        rw.also_replace(reader.name, _resolved(reader.name, result, rw))
        if reader.op == "TensorListStack" and not value.whole:
            _skip_stack(reader, value, rw)
    # No reader of the list is left, so this is only for control edges to end on.
    return rw.const(0, DType.int32)


def _skip_stack(stack: Node, held: KnownList, rw: Rewriter) -> None:
    """Stack(list)[i] -> its element, which is how a recurrent layer gives its last output."""
    for reader in rw.readers(stack.name):
        if reader.op != "StridedSlice" or reader["shrink_axis_mask"] != 1 or reader.inputs[0] != stack.name:
            continue
        begin, strides = (rw.find_constant(reader.inputs[at]) for at in (1, 3))
        if begin is None or strides is None or strides.tolist() != [1]:
            continue
        plain = not any(reader[f"{kind}_mask"] for kind in ("begin", "ellipsis", "new_axis"))
        if plain and -len(held.elements) <= begin[0] < len(held.elements):
            rw.also_replace(reader.name, _element(held, int(begin[0]), stack, rw))
