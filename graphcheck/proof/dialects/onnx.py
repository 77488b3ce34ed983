"""Reads an ONNX model. The shapes that a file declares for its inner tensors may be stale, so none is believed."""

import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from graphcheck.engines.onnx_model import OnnxModel
from graphcheck.engines.onnx_runtime import Session, infer_shapes
from graphcheck.errors import GraphcheckError
from graphcheck.formats.onnx_parts import subgraph_file
from graphcheck.formats.onnx_reader import (
    CARRIERS,
    OnnxFile,
    attributes,
    dtype_of,
    element_type_of,
    shape_of,
    subgraphs,
)
from graphcheck.ir import Array, DType
from graphcheck.proof import arithmetic
from graphcheck.proof.constants import Constant
from graphcheck.proof.dialects.onnx_rules import ELEMENTWISE, OPSETS, RULES, RUNTIME
from graphcheck.proof.reading import Form, Read, Reader, small_array
from graphcheck.proof.refusals import Unprovable
from graphcheck.proof.rules import Rule, words
from graphcheck.proof.sizes import Size
from graphcheck.proof.terms import Value

_RANDOM = words("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli Dropout")
_GIVES_FLAGS = words("And Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not Or Xor")
_OF_CODES = {
    "QLinearConv": (0, 3, 8),
    **dict.fromkeys(("QLinearMatMul", "com.microsoft.QLinearAdd", "com.microsoft.QLinearMul"), (0, 3)),
}
"""With the places of the operands that the float op has."""
_SIZED_AS_INFERRED = words("""
    ArgMax ArgMin BatchNormalization Cast Clip Concat ConstantOfShape CumSum DepthToSpace DequantizeLinear Dropout
    DynamicQuantizeLinear Expand Flatten Gather GatherElements GatherND Gemm GRU InstanceNormalization
    LayerNormalization LogSoftmax LpNormalization LRN LSTM MatMul MatMulInteger QuantizeLinear RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike Reshape RNN ScatterElements ScatterND Shape Softmax
    SpaceToDepth TopK Transpose Trilu Unsqueeze Where
""")
"""Of the other ops, ONNX's inference and ONNX Runtime can disagree about a size, so only the rank is believed."""
_KEEP_THEIR_CHANNELS = words("AveragePool Conv ConvTranspose LpPool MaxPool QLinearConv")
_MOST_NESTED = 16

Scope = MutableMapping[str, Value]
_Operand = tuple[DType | None, Sequence[int | str] | None, Array | None]
"""Its type and shape, and its value if it is to be a constant."""


class _Meaning(NamedTuple):
    """What an op's name stands for in a model."""

    version: int
    defaults: Mapping[str, Any]


class OnnxReader(Reader):
    model: OnnxModel

    def read(self, inputs: Mapping[str, Value], outputs: Sequence[str]) -> Read:
        self._meanings: dict[str, _Meaning] = {}
        self._forms: dict[Hashable, list[tuple[DType | None, list[int | str | None] | None]]] = {}
        self._nesting = 0
        file, values = self.model.file, dict(inputs)
        for name in (name for name in file.inputs if name not in values and name in file.defaults):
            values[name] = self._constant(file.default(name), file.defaults[name].data_type)
        if narrow := [name for name, each in file.inputs.items() if each.type.tensor_type.elem_type in CARRIERS]:
            raise Unprovable(f"the input {narrow[0]!r} of {file.label} is of a type that the prover lacks")
        for each in (each for each in file.model.functions if _is_the_runtimes(each)):
            raise Unprovable(f"the runtime may have its own op in place of the function {each.name} of {file.label}")
        self._graph(
            file, values, outputs, whole=set(outputs) == file.outputs.keys() and values.keys() == file.inputs.keys()
        )
        return Read(values, {})

    def _graph(self, file: OnnxFile, values: Scope, wanted: Sequence[str], *, whole: bool = True) -> list[Value]:
        """ONNX Runtime runs the `whole` of a graph, so a node that nothing reads can still stop it."""

        def value(name: str) -> Value:
            if name not in values:
                if name not in file.constants:
                    raise Unprovable(f"{file.label} keeps {name!r} in a form that cannot be compared")
                values[name] = self._constant(file.value(name), file.constants[name].data_type)
                if self.unrounding and not self._nesting:
                    values[name] = self.unrounding.decoded(name, values[name])
            return values[name]

        fed = set(values)
        for step in file.between(fed, [*wanted, *(file.producers if whole else ())]):
            self.step()
            known = {name: value(name) for name in step.inputs}
            operands = [known[name] if name else None for name in step.node.input]
            while operands and operands[-1] is None:
                operands.pop()
            results = self._node(file, step.node, operands, known)
            self.note_risks()
            for name, result in zip(step.node.output, results, strict=False):
                if name and name not in fed:
                    values[name] = result if self._nesting else self.assume(name, result)
        return list(map(value, wanted))

    def _constant(self, array: Array | None, element_type: int) -> Value:
        """A type that graphcheck holds in a wider one has no type here, so that no rule or runtime is given it."""
        assert array is not None
        if element_type not in CARRIERS or self.unrounding:
            return self.table.stored(array)
        return self.table.term((RUNTIME, "narrow"), [Value.of(array)], element_type, None, array.shape).value

    @cached_property
    def _opsets(self) -> dict[str, int]:
        return {"": self.model.file.opset} | {
            each.domain: each.version for each in self.model.file.inlined.opset_import
        }

    def _meaning(self, op: str, node: NodeProto) -> _Meaning:
        """An op means the same in all opsets until it is defined anew."""
        if op not in self._meanings:
            domain = op.rpartition(".")[0]
            meaning = _Meaning(self._opsets.get(domain, 0), {})
            with suppress(onnx.defs.SchemaError):
                schema = onnx.defs.get_schema(node.op_type, meaning.version, domain)
                given = [each.default_value for each in schema.attributes.values() if each.default_value.name]
                meaning = _Meaning(schema.since_version, attributes(NodeProto(attribute=given)))
            self._meanings[op] = meaning
        return self._meanings[op]

    def _node(
        self, file: OnnxFile, node: NodeProto, operands: Sequence[Value | None], known: Mapping[str, Value]
    ) -> Sequence[Value]:
        op = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        if any((each.domain, each.name) == (node.domain, node.op_type) for each in file.inlined.functions):
            raise Unprovable(f"the function {op} of {file.label} could not be laid out")
        meaning, given = self._meaning(op, node), [each for each in operands if each]
        if any(subgraphs(node)):
            return self._with_bodies(op, node, operands, partial(self._body, file, known))
        if self.unrounding and not self._nesting and self.unrounding.only_rounds(node.output[0]):
            # The scale that is measured in each run is multiplied in again later.
            return [self.unrounding.converted(node.output[0], given[0]), *[Value.of(np.ones((), np.float32))] * 2]
        if self.unrounding and op in ("MatMulInteger", "ConvInteger"):
            return self._of_integers(file, node, given[0], known)
        if self.unrounding and op in _OF_CODES:
            operands = [operands[at] for at in _OF_CODES[op] if at < len(operands)]
            (result,) = self._node(file, _as_float_op(node, len(operands)), operands, known)
            return [self.unrounding.converted(node.output[0], result)]
        attrs = attributes(node) | _tensor_attributes(node)
        if self.unrounding and op == "Cast" and attrs.get("to") in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
            attrs["to"] = TensorProto.FLOAT
        count = max((at + 1 for at, name in enumerate(node.output) if name), default=1)
        if op == "Split":
            count = len(node.output)
        settings = meaning.version, _settings(node, meaning.defaults)
        rules: list[Rule] = []
        is_known = file.opset in OPSETS and len(attrs) == len(node.attribute)
        if is_known and op in RULES:
            rules.append(partial(RULES.apply, op, operands, attrs, meaning.defaults, opset=file.opset, results=count))
        if is_known and op in ELEMENTWISE and all(each.dtype for each in given):
            dtype = DType.bool if op in _GIVES_FLAGS else None
            rules.append(partial(arithmetic.apply, (RUNTIME, op, settings[1]), *given, dtype=dtype, may_fail=True))
        if (found := self.by_rule((RUNTIME, op, settings, count, *operands), [None] * count, *rules)) is not None:
            return found
        places = tuple(map(bool, operands)), tuple(map(bool, node.output))
        forms = self._infer(file, node, operands, (op, settings, places))
        return self.opaque(
            (RUNTIME, op),
            given,
            (settings, places),
            forms,
            evaluate=partial(self._evaluate, file, node, forms) if all(dtype for dtype, _ in forms) else None,
            is_unique=op in _RANDOM or "Dropout" in op or "Sampling" in op,
        )

    def _of_integers(self, file: OnnxFile, node: NodeProto, x: Value, known: Mapping[str, Value]) -> Sequence[Value]:
        """The weights stay in steps, since the ops that follow scale the result."""
        codes, zero = (file.value(name) for name in (node.input[1], [*node.input, "", ""][3]))
        if codes is None:
            raise Unprovable(f"{file.label} multiplies codes that are not weights")
        zero = (
            np.zeros(())
            if zero is None
            else zero.reshape(-1, *[1] * (codes.ndim - 1) * (node.op_type == "ConvInteger"))
        )
        assert self.unrounding is not None
        steps = self.unrounding.in_spacings((file, *node.input[1::2]), codes, zero)
        half = np.broadcast_to(np.float32(0.5), steps.shape)
        weights = Value(DType.float32, codes.shape, offset=Constant(steps, 0, half))
        return self._node(file, _as_float_op(node, 2), [x, weights], known)

    # One node as a model

    def _infer(self, file: OnnxFile, node: NodeProto, operands: Sequence[Value | None], key: Hashable) -> list[Form]:
        """ONNX's own inference, which carries a free size through by its name."""
        free: dict[Size, str] = {}
        described: list[_Operand] = []
        for each in filter(None, operands):
            shape = [n if isinstance(n, int) else free.setdefault(n, f"n{len(free)}") for n in each.shape or ()]
            array = small_array(each) if each.dtype is not DType.string else None
            described.append((each.dtype, None if each.shape is None else shape, array))
        key = key, *((t, None if s is None else tuple(s), None if a is None else a.tobytes()) for t, s, a in described)
        if key not in self._forms:
            self._forms[key] = [(described[0][0] if node.op_type == "Squeeze" else None, None)] * len(node.output)
            with suppress(GraphcheckError):
                # With no axes, they even disagree about the rank that a Squeeze leaves.
                if node.op_type != "Squeeze" and all(dtype not in (None, DType.variant) for dtype, _, _ in described):
                    types = infer_shapes(_alone(file, node, described), file.label).graph.output
                    found = iter(map(_form, types))
                    self._forms[key] = [next(found) if name else (None, None) for name in node.output]
        sizes: dict[int | str | None, Size] = {name: size for size, name in free.items()}
        believed = math.inf if node.op_type in _SIZED_AS_INFERRED else 2 * (node.op_type in _KEEP_THEIR_CHANNELS)

        def size(axis: int, inferred: int | str | None) -> Size | None:
            return None if axis >= believed else inferred if isinstance(inferred, int) else sizes.get(inferred)

        return [
            (dtype, None if shape is None else list(starmap(size, enumerate(shape))))
            for dtype, shape in self._forms[key]
        ]

    def _evaluate(self, file: OnnxFile, node: NodeProto, forms: Sequence[Form], arrays: list[Array]) -> list[Array]:
        model = _alone(file, node, [(DType.of(each.dtype), list(each.shape), None) for each in arrays])
        for output, (dtype, _) in zip(model.graph.output, forms, strict=True):
            output.type.tensor_type.elem_type = element_type_of(dtype or DType.float32)
        feeds = {each.name: array for each, array in zip(model.graph.input, arrays, strict=True)}
        return Session(model, file.label).run(feeds, [each.name for each in model.graph.output])

    # Subgraphs

    def _body(
        self, file: OnnxFile, known: Mapping[str, Value], graph: GraphProto, given: Sequence[Value]
    ) -> list[Value]:
        self._nesting += 1
        if self._nesting > _MOST_NESTED:
            raise Unprovable(f"{file.label} has subgraphs nested more than {_MOST_NESTED} deep")
        inner = subgraph_file(file, graph, {})
        if shadowed := [each.name for each in graph.initializer if each.name in known]:
            raise Unprovable(f"{shadowed[0]!r} names two tensors of {file.label}, and the runtime may read either")
        own = {*(each.name for each in graph.initializer), *inner.producers}
        values = {name: value for name, value in known.items() if name not in own}
        arguments = dict(zip((each.name for each in graph.input), given, strict=True))
        results = self._graph(inner, ChainMap(arguments, values), [each.name for each in graph.output])
        self._nesting -= 1
        return results

    def _with_bodies(
        self,
        op: str,
        node: NodeProto,
        operands: Sequence[Value | None],
        body: Callable[[GraphProto, Sequence[Value]], list[Value]],
    ) -> Sequence[Value]:
        graphs = {each.name: each.g for each in node.attribute}
        given, attrs = [each for each in operands if each], attributes(node)
        if op == "If":
            ways = [partial(body, graphs[name], []) for name in ("else_branch", "then_branch")]
            taken = arithmetic.scalar_of(given[0])
            return self.branch(f"{RUNTIME} If", given[0], ways) if taken is None else ways[bool(taken)]()
        if op == "Loop":
            return self._loop(graphs["body"], [*operands, None, None][: max(len(operands), 2)], body)
        if op == "Scan" and self.model.file.opset >= 9:
            return self._scan(graphs["body"], given, attrs, body)
        raise Unprovable(f"{self.model.label} has the op {op}, whose subgraph the prover cannot read")

    def _loop(
        self,
        graph: GraphProto,
        operands: Sequence[Value | None],
        body: Callable[[GraphProto, Sequence[Value]], list[Value]],
    ) -> list[Value]:
        """ONNX Runtime gives the counter and the condition the rank that the body declares for them."""
        most, going, *starts = operands
        counter, flag = ([1] * len(each.type.tensor_type.shape.dim) for each in graph.input[:2])

        def turn(variables: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            still = self.table.term("going", [self.turn()], tuple(flag), DType.bool, None).value
            goes_on, *made = body(graph, [self.turn(counter), still, *variables])
            return made[: len(starts)], [goes_on, *made[len(starts) :]]

        outer = [each for each in (most, going) if each]
        loop = self.loop((RUNTIME, "Loop", bool(most), bool(going)), [each for each in starts if each], turn, outer)
        # With no turns, the shape of a stacked result is what the body declares.
        declared = [shape_of(each.type) for each in graph.output[1 + len(starts) :]]
        return [*map(loop.final, loop.variables), *map(loop.stacked, loop.others[1:], declared)]

    def _scan(
        self,
        graph: GraphProto,
        operands: Sequence[Value],
        attrs: Mapping[str, Any],
        body: Callable[[GraphProto, Sequence[Value]], list[Value]],
    ) -> list[Value]:
        kept = len(operands) - attrs["num_scan_inputs"]

        def setting(name: str, at: int) -> int:
            return int([*attrs.get(f"scan_{name}", ())[at:], 0][0])

        def turn(variables: Sequence[Value]) -> tuple[list[Value], list[Value]]:
            wholes = enumerate(operands[kept:])
            slices = [
                self.scanned(each, setting("input_axes", at), setting("input_directions", at)) for at, each in wholes
            ]
            made = body(graph, [*variables, *slices])
            return made[:kept], [*made[kept:], *slices]

        loop = self.loop((RUNTIME, "Scan"), operands[:kept], turn)
        rows = enumerate(loop.others[: len(graph.output) - kept])
        stacks = (
            loop.stacked(each, (setting("output_axes", at), setting("output_directions", at))) for at, each in rows
        )
        return [*map(loop.final, loop.variables), *stacks]


def _is_the_runtimes(function: onnx.FunctionProto) -> bool:
    return function.domain in ("", "ai.onnx") or function.domain.startswith(("ai.onnx.", "com.microsoft", "com.ms."))


def _as_float_op(node: NodeProto, operands: int) -> NodeProto:
    plain = helper.make_node(
        node.op_type.removeprefix("QLinear").removesuffix("Integer"), ["x"] * operands, node.output
    )
    plain.attribute.extend(node.attribute)
    return plain


def _tensor_attributes(node: NodeProto) -> dict[str, Array]:
    tensors = (each for each in node.attribute if each.type == AttributeProto.TENSOR)
    return {each.name: numpy_helper.to_array(each.t) for each in tensors if each.t.data_type not in CARRIERS}


def _settings(node: NodeProto, defaults: Mapping[str, Any]) -> Hashable:
    """Each attribute that is not its default, bit for bit."""
    plain = attributes(node)
    found = []
    for each in node.attribute:
        if each.name not in plain or repr(defaults.get(each.name)) != repr(plain[each.name]):
            bare = AttributeProto()
            bare.CopyFrom(each)
            bare.ClearField("doc_string")
            if bare.HasField("t"):
                bare.t.ClearField("name")
            found.append(bare.SerializeToString(deterministic=True))
    return frozenset(found)


def _alone(file: OnnxFile, node: NodeProto, operands: Sequence[_Operand]) -> ModelProto:
    own, graph = NodeProto(), GraphProto(name="node")
    own.CopyFrom(node)
    own.input[:] = [name and f"operand_{at}" for at, name in enumerate(node.input)]
    own.output[:] = [name and f"result_{at}" for at, name in enumerate(node.output)]
    for name, (dtype, shape, array) in zip(filter(None, own.input), operands, strict=True):
        if array is None:
            graph.input.append(helper.make_tensor_value_info(name, element_type_of(dtype or DType.float32), shape))
        else:
            graph.initializer.append(numpy_helper.from_array(np.array(array), name))
    graph.node.append(own)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in own.output if name)
    ir_version = max(file.model.ir_version, 4)
    return ModelProto(ir_version=ir_version, opset_import=file.inlined.opset_import, graph=graph)


def _form(entry: onnx.ValueInfoProto) -> tuple[DType | None, list[int | str | None] | None]:
    tensor = entry.type.tensor_type
    is_plain = tensor.elem_type not in (TensorProto.UNDEFINED, *CARRIERS)
    sizes = [each.dim_value if each.HasField("dim_value") else each.dim_param or None for each in tensor.shape.dim]
    is_ranked = tensor.HasField("shape") and all(not isinstance(size, int) or size >= 0 for size in sizes)
    return dtype_of(tensor.elem_type) if is_plain else None, sizes if is_ranked else None
