"""An ONNX model as a `Model`, run by ONNX Runtime."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper

from graphcheck import files, limits, mapping
from graphcheck.engines import needs, onnx_bodies
from graphcheck.engines.bodies import Body, Call
from graphcheck.engines.ends import Discovery
from graphcheck.engines.facts import Role, facts_of, kind_of, role_table
from graphcheck.engines.model import (
    SAME_NAMES,
    Encoding,
    Held,
    Model,
    Names,
    Operation,
    Place,
    Values,
    spelt_in,
)
from graphcheck.engines.onnx_encodings import OnnxEncodings
from graphcheck.engines.onnx_packed import PackedWeights, packed_weights
from graphcheck.engines.onnx_runtime import (
    CPU,
    OPENVINO,
    OpenVinoSession,
    Session,
    check_level,
    fed_weights,
    infer_shapes,
)
from graphcheck.engines.places import place_in_onnx
from graphcheck.engines.recent import Recent
from graphcheck.errors import GraphcheckError, InvalidModelError, UnsupportedError, suggestion
from graphcheck.formats.onnx_containers import has_containers, with_tensor_ends
from graphcheck.formats.onnx_halves import declared_halves, hold_halves
from graphcheck.formats.onnx_parts import CROSSING, Part, inferred_types, saturating_weights, skeleton, with_weights
from graphcheck.formats.onnx_reader import (
    OnnxFile,
    Step,
    attributes,
    dtype_of,
    element_type_of,
    nested_nodes,
    shape_of,
    subgraphs,
)
from graphcheck.ir import FLOATS, Array, DType
from graphcheck.ops.context import boxed
from graphcheck.ops.static import Static
from graphcheck.records import record

_ROLES = role_table(
    CONVERT="Identity Dropout QuantizeLinear DequantizeLinear DynamicQuantizeLinear",
    MOVE="Cast CastLike Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Concat Expand Tile DepthToSpace "
    "SpaceToDepth ReverseSequence GatherElements GatherND",
    LOOKUP="Gather",
    COMPARE="Greater GreaterOrEqual Less LessOrEqual Equal Min Max Clip",
    MONOTONE="Exp Log Sqrt Sigmoid Tanh Softplus QLinearSigmoid",
    SOFTMAX="Softmax LogSoftmax QLinearSoftmax",
    ARGMAX="ArgMax ArgMin",
    RANDOM="RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli",
)
_FIRST_OPSET_WITH_SOFTMAX_OVER_LAST_AXIS = 13
_FIRST_OPSET_WITH_REGION_IN_RESIZE = 11
_STANDARD = ("", "ai.onnx", "ai.onnx.ml")
_MOST_SESSIONS = 32
_SIZE_NAME = re.compile(r"(?!None$)[^\W\d]\w*( *\+ *\w+)*")


@record
class _Loaded:
    session: Session
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    """What the session calls each of the model's tensors."""


class _WithDefaults(Discovery):
    def __init__(self, model: "OnnxModel") -> None:
        super().__init__(model)
        self._file = model.file

    def default(self, tensor: str) -> Array | None:
        return self._file.default(tensor)


class OnnxModel(Model):
    format = "onnx"
    keeps_free_sizes = has_channels_first = True

    def __init__(
        self, file: OnnxFile, *, optimization: str = "none", holds_halves: bool = False, provider: str | None = None
    ) -> None:
        """`optimization` is ONNX Runtime's level: none, basic, extended or all. A `provider` is on trial."""
        check_level(optimization)
        self.file, self.optimization, self._holds_halves = file, optimization, holds_halves
        self.label = file.label if optimization == "none" else f"{file.label} (optimisation level {optimization})"
        self._provider, self.is_provable, self._shares = provider, not provider, list[str]()
        self.is_fused = optimization != "none"
        if provider not in (None, CPU):
            self.label = f"{file.label} (on {provider})"
        self.inputs, self.outputs = tuple(file.inputs), tuple(file.outputs)
        shared = sum(file.mapped[name].nbytes for name in fed_weights(file.model, file.mapped, optimization))
        self._loaded: Recent[_Loaded] = Recent(2 * (file.size - shared), _MOST_SESSIONS)
        self._with_subgraphs: dict[str, Step] = {}
        self._bodies: dict[Step, list[Body]] = {}

    @cached_property
    def discovery(self) -> Discovery:
        return _WithDefaults(self)

    def optimized(self, level: str) -> "OnnxModel":
        """The same model as ONNX Runtime runs it at that level."""
        return self._but(optimization=level)

    def deployed(self, level: str, provider: str) -> "OnnxModel":
        return self._but(optimization=level, provider=provider)

    def _but(self, **settings: Any) -> "OnnxModel":
        other = OnnxModel(self.file, **settings)
        other.containers = self.containers
        return other

    def with_tensor_ends(self, pair: Sequence[Model]) -> Model:
        if self.containers or not has_containers(self.file) or self.problems(self.inputs, self.outputs):
            return self
        file, containers = with_tensor_ends(self.file, [each.file for each in pair if isinstance(each, OnnxModel)])
        other = OnnxModel(file, optimization=self.optimization, provider=self._provider)
        other.containers = containers
        return other if containers and not other.problems(other.inputs, other.outputs) else self

    @cached_property
    def on_a_device(self) -> Model:
        is_hidden = self.optimization == "none" and not (self._holds_halves or self._provider) and self._halves
        return self._but(holds_halves=True) if is_hidden else self

    @cached_property
    def as_it_is(self) -> Model:
        return self._but() if self._holds_halves else self

    @cached_property
    def _halves(self) -> set[str]:
        found = {name for name in self.file.producers if self._element_types.get(name) == TensorProto.FLOAT16}
        inner = [node for step in self.file.steps for each in subgraphs(step.node) for node in nested_nodes(each.node)]
        if inner and (found or any(map(_rounds, inner))):
            with suppress(GraphcheckError):
                found |= declared_halves(infer_shapes(skeleton(self.file), self.label).graph)
        return found

    def find(self, name: str) -> str | None:
        return spelt_in(name, self.file.names)

    def tensor_names(self) -> Sequence[str]:
        return list(self.file.names)

    def problems(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
        try:
            self.file.check_node_names()
            self.file.between((), self.file.producers)
            is_changed = self._provider == OPENVINO or not self._runs_unchanged
            if is_changed and TensorProto.BFLOAT16 not in self._element_types.values():
                Session(self.file.model, self.label, self.optimization, mapped=self.file.mapped)
            self._load(dict.fromkeys(self.inputs), self.outputs, {}, seed=0)
        except InvalidModelError as error:
            return [str(error).removeprefix(f"{self.label}: ")]
        except UnsupportedError:
            if self._provider:
                raise
            # The part that is asked for may leave a custom op out.
            if set(inputs) >= set(self.inputs) and set(outputs) >= set(self.outputs):
                raise
        return []

    def operations(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[Operation]:
        return [self._operation(step) for step in self.file.between(set(inputs), outputs)]

    def _operation(self, step: Step) -> Operation:
        role = self._role(step)
        attrs = {"axis": 0, **step.attrs} if role in (Role.LOOKUP, Role.ARGMAX) else step.attrs | step.tables
        facts = replace(facts_of(step.op, role, attrs, len(step.inputs)), needs=self._needs(step))
        facts, rounds = facts.among(step.node.input), False
        if any(subgraphs(step.node)):
            self._with_subgraphs[step.name] = step
            rounds = any(map(_rounds, nested_nodes([step.node])))
        return Operation(step.name, step.op, step.inputs, step.outputs, attrs, role, facts, None, rounds)

    def _needs(self, step: Step) -> needs.Needs:
        is_upsample = step.op == "Resize" and self.file.opset < _FIRST_OPSET_WITH_REGION_IN_RESIZE
        kind = "upsample" if is_upsample else kind_of(step.op)
        return needs.ONNX.get(kind if step.node.domain in _STANDARD else f"{step.node.domain}.{kind}", {})

    def bodies(self, operation: Operation) -> Sequence[Body]:
        if (step := self._with_subgraphs.get(operation.name)) and step not in self._bodies:
            open_file = partial(OnnxModel, holds_halves=self._holds_halves)
            self._bodies[step] = onnx_bodies.onnx_bodies(self.file, step, self._types, open_file)
        return self._bodies[step] if step else ()

    def drive(self, operation: Operation, operands: Values, call: Call) -> dict[str, Array]:
        return onnx_bodies.drive(self._with_subgraphs[operation.name], self.bodies(operation), operands, call)

    def _role(self, step: Step) -> Role:
        if step in self._random_steps:
            return Role.RANDOM
        role = _ROLES.get(step.op, Role.OTHER) if step.inputs and step.outputs else Role.OTHER
        if step.op in ("Cast", "CastLike") and role is Role.MOVE:
            return Role.CONVERT if {self._dtype(step.inputs[0]), self._dtype(step.outputs[0])} <= FLOATS else role
        if role is Role.SOFTMAX:
            axis = step.attrs.get("axis", -1 if self.file.opset >= _FIRST_OPSET_WITH_SOFTMAX_OVER_LAST_AXIS else 1)
            return role if axis in (-1, len(self.static(step.inputs[0]).shape or ()) - 1) else Role.OTHER
        return Role.OTHER if role is Role.CONVERT and step in self._encodings.reinterpreting else role

    @property
    def runs_in_windows(self) -> bool:
        return not self._random_steps

    @cached_property
    def _random_steps(self) -> set[Step]:
        random = {op for op, role in _ROLES.items() if role is Role.RANDOM}
        functions = self.file.inlined.functions
        while callers := {f.name for f in functions if any(n.op_type in random for n in nested_nodes(f.node))} - random:
            random |= callers

        def trains(step: Step) -> bool:
            mode = self.file.value(step.operand(2))
            return bool(step.operand(2)) and (mode is None or bool(mode.any()))

        return {
            step
            for step in self.file.steps
            if any(node.op_type in random for node in nested_nodes([step.node]))
            or (step.op == "Dropout" and trains(step))
        }

    @cached_property
    def _types(self) -> Mapping[str, TypeProto]:
        types = inferred_types(self.file, infer_shapes)
        if missing := [name for name in self.file.producers if name not in types]:
            # Only the runtime knows the types that its private ops give.
            with suppress(GraphcheckError):
                model = skeleton(self.file)
                model.graph.output.extend(ValueInfoProto(name=name) for name in missing)
                types |= Session(model, self.label).output_types()
        return types

    @cached_property
    def _element_types(self) -> Mapping[str, int]:
        return {name: each.tensor_type.elem_type for name, each in self._types.items()}

    def _dtype(self, tensor: str) -> DType | None:
        if tensor in self._types and not self._types[tensor].HasField("tensor_type"):
            return DType.variant
        return dtype_of(self._element_types.get(tensor, TensorProto.UNDEFINED))

    @cached_property
    def _packed(self) -> Mapping[str, PackedWeights]:
        return packed_weights(self.file)

    def _constant(self, name: str) -> Array | None:
        return self._packed[name].codes if name in self._packed else self.file.value(name)

    def static(self, tensor: str) -> Static:
        if (value := self._constant(tensor)) is not None:
            return Static.of(value)
        shape = shape_of(self._types[tensor]) if tensor in self._types else None
        return Static(self._dtype(tensor), shape)

    def size_names(self, tensor: str) -> Sequence[str | None]:
        """Some exporters give every free size the same name, such as `?`."""
        dims = self.file.inputs[tensor].type.tensor_type.shape.dim if tensor in self.file.inputs else ()
        names = [each.dim_param for each in dims]
        return [name if _SIZE_NAME.fullmatch(name) and names.count(name) == 1 else None for name in names]

    @cached_property
    def _encodings(self) -> OnnxEncodings:
        return OnnxEncodings(self.file, self._element_types)

    def encoding(self, tensor: str) -> Encoding | None:
        if tensor in self._packed:
            return Encoding(Held.CODES, lambda _: self._packed[tensor].quantization())
        return self._encodings.get(tensor)

    def _given_type(self, name: str, value: Array | None) -> TypeProto:
        """A tensor in the middle of the model may come in any shape, since a free size may have been declared as 1."""
        if (
            value is None
            or name in self.file.inputs
            or name in self.file.constants
            or self._dtype(name) is DType.variant
        ):
            return self._types.get(name, TypeProto())
        return helper.make_tensor_type_proto(
            self._element_types.get(name) or element_type_of(DType.of(value.dtype)), None
        )

    def _load(
        self,
        feeds: Mapping[str, Array | None],
        fetches: Sequence[str],
        forced: Values,
        seed: int,
        shifted: Collection[str] = (),
    ) -> _Loaded:
        own_ends = feeds.keys() == self.file.inputs.keys() and self.file.outputs.keys() >= set(fetches)
        whole = own_ends and not (forced or shifted)

        def load() -> _Loaded:
            if whole and self._runs_unchanged:
                file = self.file
                session = self._session(file.model, file.mapped, seed, file.take_content(), whole=True)
                return _Loaded(session, {name: name for name in feeds}, {name: name for name in self.outputs})
            given = {name: self._given_type(name, value) for name, value in {**feeds, **forced}.items()}
            part = Part(self.file, feeds, self.outputs if whole else fetches, given, self._element_types, shifted)
            if self._holds_halves:
                hold_halves(part.model.graph, self._halves)
            return _Loaded(self._session(part.model, part.mapped, seed, None, whole=whole), part.inputs, part.outputs)

        if self._random_steps:
            return load()  # A session's random streams go on from run to run.
        return self._loaded.get(whole or tuple(map(frozenset, (feeds, fetches, forced, shifted))), load)

    def _session(self, model: ModelProto, mapped: Values, seed: int, content: bytes | None, *, whole: bool) -> Session:
        if self._provider == OPENVINO and whole:
            return OpenVinoSession(with_weights(model, mapped), self.label)
        if self._provider == OPENVINO:
            # It takes no tensor of unknown rank, which a part may start at.
            return Session(model, self.label, seed=seed, mapped=mapped)
        session = Session(model, self.label, self.optimization, seed, content, mapped, self._provider or CPU)
        if whole and self._provider and self._provider != CPU:
            # The runtime hands to the CPU whatever a provider cannot take, and says nothing.
            nodes = session.nodes_by_provider()
            if nodes.get(self._provider, 0) == 0:
                raise UnsupportedError(f"{self.file.label}: {self._provider} takes none of its nodes; choose another")
            self._shares = [f"{self._provider} left {nodes[CPU]:,} nodes to the CPU"] if nodes.get(CPU) else []
        return session

    def notes(self) -> list[str]:
        return self._shares

    @cached_property
    def _runs_unchanged(self) -> bool:
        if self._holds_halves or any(saturating_weights(step, self._element_types) for step in self.file.steps):
            return False
        interface = {self._element_types.get(name) for name in (*self.inputs, *self.outputs)}
        return TensorProto.BFLOAT16 not in self._element_types.values() and interface.isdisjoint(CROSSING)

    def _as_stored(self, name: str, value: Array) -> Array:
        dtype = self._dtype(name)
        return np.asarray(value, dtype.numpy if dtype else None)

    def _as_fed(self, name: str, value: Array) -> Array:
        if name in self._packed:
            return self._packed[name].pack(value)
        if self._dtype(name) is DType.variant and value.dtype.kind != "O":
            return boxed(value)
        widened = self._dtype(name) is DType.bfloat16
        return value.astype(np.float32) if widened else self._as_stored(name, value)

    def _as_fetched(self, name: str, value: Array) -> Array:
        """The runtime gives an optional that holds a tensor as that tensor, and so does a model's own output."""
        if self._dtype(name) is DType.variant and value.dtype.kind != "O" and name not in self.outputs:
            return boxed(value)
        return self._as_stored(name, value) if self._dtype(name) is DType.bfloat16 else value

    def run(
        self,
        feeds: Values,
        fetches: Sequence[str],
        *,
        forced: Values | None = None,
        shifted: Values | None = None,
        precise: bool = False,
        seed: int = 0,
    ) -> dict[str, Array]:
        for name in (*feeds, *fetches):
            if name not in self.file.names:
                raise GraphcheckError(f"{self.label} has no tensor {name!r}{suggestion(name, self.file.names)}")
        mapping.check_unchanged(self.file.mapped.values())
        defaults = {name: self.file.default(name) for name in self.file.defaults if name in self.file.inputs}
        feeds = {**{name: value for name, value in defaults.items() if value is not None}, **feeds}
        shifts = {name: by for name, by in (shifted or {}).items() if self._element_types.get(name)}
        known = {name: feeds[name] if name in feeds else self._constant(name) for name in fetches}
        results = {name: value for name, value in known.items() if value is not None}
        if wanted := [name for name in known if name not in results]:
            loaded, given = self._load(feeds, wanted, forced or {}, seed, shifts), {**feeds, **(forced or {})}
            arrays = {
                alias: np.asarray(shifts[name], np.float32) if name in shifts else self._as_fed(name, given[name])
                for name, alias in loaded.inputs.items()
            }
            computed = loaded.session.run(arrays, [loaded.outputs[name] for name in wanted])
            for name, value in zip(wanted, computed, strict=True):
                results[name] = self._as_fetched(name, value)
        return results

    def place_of(self, node: str) -> Place | None:
        found = next((step.node for step in self.file.steps if step.name == node), None)
        notes = {each.key: each.value for each in found.metadata_props} if found else {}
        return place_in_onnx(found.name, notes, found.doc_string) if found else None

    def write_part(self, feeds: Values, outputs: Sequence[str], stem: Path, names: Names = SAME_NAMES) -> Path:
        given = {
            name: helper.make_tensor_type_proto(self._given_type(name, value).tensor_type.elem_type, value.shape)
            for name, value in feeds.items()
        }
        part = Part(self.file, feeds, outputs, given, self._element_types)
        limits.FILE_BYTES.check(sum(each.nbytes for each in part.mapped.values()), f"{self.label}: the part to write")
        model = with_weights(part.model, part.mapped)
        results = self.run(feeds, outputs)
        for entry, name in zip(model.graph.output, outputs, strict=True):
            value = self._as_fed(name, results[name])
            entry.type.CopyFrom(helper.make_tensor_type_proto(element_type_of(DType.of(value.dtype)), value.shape))
        rename_tensors(model.graph, names)
        path = stem.with_suffix(".onnx")
        files.write_file(path, model.SerializeToString())
        return path

    @property
    def size(self) -> tuple[int, int]:
        return len(self.file.model.graph.node), self.file.size


def _rounds(node: NodeProto) -> bool:
    halves = node.op_type == "Cast" and attributes(node).get("to") in (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    return halves or "Quantize" in node.op_type


def rename_tensors(graph: GraphProto, names: Names) -> None:
    """A tensor that already has one of the new names steps aside."""
    names = {new: f"{new}_displaced" for new in names.values()} | dict(names)
    for entry in (*graph.input, *graph.output, *graph.value_info):
        entry.name = names.get(entry.name, entry.name)
    for tensor in graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)
    for node in nested_nodes(graph.node):
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
