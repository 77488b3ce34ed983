"""Follows an input through moves and simple scaling, into called functions, to the operations that really use it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphcheck.engines.graph_ends import SHAPE_READERS
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model, Operation, Role
from graphcheck.ir import Array, Graph, Node, execution_order, is_float
from graphcheck.ops.static import Static

_MAX_CALL_DEPTH = 8
_FIRST_ARGUMENT = {"PartitionedCall": 0, "While": 0, "If": 1, "Case": 1}
_HANDS_ON = {"enter", "exit", "nextiteration", "switch", "readvariableop", "ensureshape", "placeholderwithdefault"}
_HANDS_ON |= {"resizebilinear", "resizenearestneighbor", "resize", "pad", "mirrorpad", "unpack", "tensorlistfromtensor"}
_HANDS_ON |= {"tensorlistgetitem"}
_READS = {"readvariableop", "enter"}
_ARITHMETIC = {"add", "addv2", "biasadd", "sub", "mul", "div", "realdiv"}
_JOINS = {"concat", "concatv2", "concatenation", "pack", "merge"}
_DATA_PORT = {"tensorarrayscatterv3": 2, "tensorarrayreadv3": 2}
_SHAPE_READERS = {op.lower() for op in SHAPE_READERS}
_LOOP_COUNT_PORTS = {"loopcond": 1, "loop": 2}


def kind(operation: Operation) -> str:
    """Its op in a spelling that the formats share: `FloorDiv`, `FLOOR_DIV` and `lite.FloorDiv` are `floordiv`."""
    return operation.op.rpartition(".")[2].replace("_", "").lower()


@dataclass(frozen=True)
class Use:
    """An operation reads `gain * input + offset` as its operand `port`."""

    operation: Operation
    port: int
    gain: float = 1.0
    offset: float = 0.0

    @property
    def kind(self) -> str:
        return kind(self.operation)

    @property
    def others(self) -> list[str]:
        return [tensor for port, tensor in enumerate(self.operation.inputs) if tensor and port != self.port]

    def input_for(self, operand: float) -> float:
        return (operand - self.offset) / self.gain


class Flow:
    """The operations between the inputs and outputs, with the bodies of loops and functions laid out among them."""

    def __init__(self, model: Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.model = model
        self._inputs = set(inputs)
        self._inner: dict[str, tuple[Model, str]] = {}
        if isinstance(model, GraphModel):
            self.operations = list(self._lay_out(model, execution_order(model.graph, outputs, inputs), {}, ()))
        else:
            self.operations = model.operations(inputs, outputs)
        self._makers = {tensor: operation for operation in self.operations for tensor in operation.outputs}
        self.readers: dict[str, list[tuple[Operation, int]]] = {}
        for operation in self.operations:
            for port, tensor in enumerate(operation.inputs):
                self.readers.setdefault(tensor, []).append((operation, port))

    def _lay_out(
        self, model: GraphModel, nodes: Sequence[Node], arguments: Mapping[str, str], path: tuple[str, ...]
    ) -> Iterator[Operation]:
        def named(tensor: str) -> str:
            if not path or tensor in arguments:
                return arguments.get(tensor, tensor)
            name = " > ".join((*path, tensor))
            self._inner[name] = (model, tensor)
            return name

        for node in nodes:
            if node.op == "Const":
                continue
            operation = model.operation(node)
            if path:
                inputs, outputs = tuple(map(named, operation.inputs)), tuple(map(named, operation.outputs))
                operation = replace(operation, inputs=inputs, outputs=outputs)
            yield from self._called(model.graph, node, operation, path) if len(path) < _MAX_CALL_DEPTH else ()

    def _called(self, graph: Graph, node: Node, call: Operation, path: tuple[str, ...]) -> Iterator[Operation]:
        """The operation itself, or for a call the bodies that it runs."""
        first = _FIRST_ARGUMENT.get(node.op.removeprefix("Stateless").removeprefix("Stateful"))
        names = [name for name in node.function_names() if name in graph.functions]
        if first is None or not names:
            yield call
            return
        if first:
            yield replace(call, inputs=call.inputs[:first], outputs=())
        for name in names:
            body, inner = graph.functions[name].body.but(functions=graph.functions), (*path, f"{node.name} {name}")
            arguments = dict(zip(body.inputs, call.inputs[first:], strict=False))
            yield from self._lay_out(
                GraphModel(body), execution_order(body, body.outputs, body.inputs), arguments, inner
            )
            results = [arguments.get(tensor, " > ".join((*inner, tensor))) for tensor in body.outputs]
            if name == getattr(node.get("cond"), "name", None):
                yield Operation(node.name, "LoopCond", tuple(results), ())
            else:
                for result, output in zip(results, call.outputs, strict=False):
                    yield Operation(node.name, "Identity", (result,), (output,), role=Role.CONVERT)

    def static(self, tensor: str) -> Static:
        """What is known of it, looking through conversions and reads for a constant or a variable behind it."""
        nearest = self._own_static(tensor)
        for _ in range(16):
            maker = self._makers.get(tensor)
            if not maker or not maker.inputs or (maker.role is not Role.CONVERT and kind(maker) not in _READS):
                break
            tensor = maker.inputs[0]
        behind = self._own_static(tensor)
        if behind.value is None or tensor in self._inputs:
            return Static(nearest.dtype, nearest.shape)
        return Static(nearest.dtype, behind.value.shape) if self.model.encoding(tensor) else behind

    def _own_static(self, tensor: str) -> Static:
        if isinstance(self.model, GraphModel) and tensor in self.model.graph.variables:
            return Static.of(self.model.graph.variables[tensor])
        model, name = self._inner.get(tensor, (self.model, tensor))
        return model.static(name) if name and (tensor in self._inner or " > " not in tensor) else Static()

    def numbers(self, tensor: str) -> Array | None:
        """The elements of a numeric constant."""
        value = self.static(tensor).value
        if value is None or not value.size or not (is_float(value.dtype) or value.dtype.kind in "iu"):
            return None
        return value.astype(np.float64).ravel()

    def uses(self, tensor: str) -> list[Use]:
        """Every reader of the tensor, and of what it becomes by moves, casts and scaling by constants."""
        found: list[Use] = []
        seen, pending = {tensor}, [(tensor, 1.0, 0.0)]
        while pending:
            source, gain, offset = pending.pop()
            for operation, port in self.readers.get(source, ()):
                use = Use(operation, port, gain, offset)
                found.append(use)
                if step := self.step(use):
                    fresh = [each for each in operation.outputs if each not in seen]
                    seen.update(fresh)
                    pending += [(each, gain * step[0], offset * step[0] + step[1]) for each in fresh]
        return found

    def step(self, use: Use) -> tuple[float, float] | None:
        """The gain and offset with which the operation hands its operand on, if that is all it does."""
        name, role = use.kind, use.operation.role
        if name in ("select", "selectv2", "where"):
            return (1.0, 0.0) if use.port else None
        if name in _JOINS or role in (Role.CONVERT, Role.MOVE, Role.LOOKUP) or name in _HANDS_ON or name in _DATA_PORT:
            splits_second = use.operation.op in ("Split", "SPLIT") and self.model.format != "onnx"
            return (1.0, 0.0) if name in _JOINS or use.port == _DATA_PORT.get(name, int(splits_second)) else None
        if name == "neg":
            return -1.0, 0.0
        if name not in _ARITHMETIC or len(use.others) != 1 or (numbers := self.numbers(use.others[0])) is None:
            return None
        # A constant for each colour counts as its mean.
        constant = float(numbers.mean())
        if not np.isfinite(constant) or (numbers.size > 4 and np.ptp(numbers)):
            return None
        if name == "sub":
            return (-1.0, constant) if use.port else (1.0, -constant)
        if name in ("add", "addv2", "biasadd"):
            return 1.0, constant
        if not 1e-12 < abs(constant * use.gain) < 1e12 or (name != "mul" and use.port):
            return None
        return (constant if name == "mul" else 1 / constant), 0.0

    def _behind(self, tensors: Sequence[str]) -> set[str]:
        """The tensors whose values those depend on."""
        seen, pending = set(tensors), list(tensors)
        while pending:
            maker = self._makers.get(pending.pop())
            if maker and kind(maker) not in _SHAPE_READERS:
                pending += [tensor for tensor in maker.inputs if tensor not in seen]
                seen.update(maker.inputs)
        return seen

    @cached_property
    def steers_loops(self) -> set[str]:
        """The tensors whose values decide how long a loop runs."""
        return self._behind(
            [t for each in self.operations for t in each.inputs[: _LOOP_COUNT_PORTS.get(kind(each), 0)]]
        )

    @cached_property
    def steers_lookups(self) -> set[str]:
        """The tensors whose values go into an index."""
        return self._behind([each.inputs[1] for each in self.operations if each.role is Role.LOOKUP])

    @cached_property
    def noise(self) -> set[str]:
        """The tensors that are random numbers, or are made of them and constants alone."""
        found: set[str] = set()
        for operation in self.operations:
            drawn = [tensor in found for tensor in operation.inputs]
            if operation.role is Role.RANDOM or (
                any(drawn) and all(each in found or not self._follows_input(each) for each in operation.inputs)
            ):
                found.update(operation.outputs)
        return found

    def _follows_input(self, tensor: str) -> bool:
        return not self._inputs.isdisjoint(self._behind([tensor]))
