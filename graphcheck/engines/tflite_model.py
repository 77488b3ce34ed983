"""A TFLite model as a `Model`, run by LiteRT."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from graphcheck import files
from graphcheck.engines import tflite_keys
from graphcheck.engines.bodies import Body, Call
from graphcheck.engines.ends import Discovery
from graphcheck.engines.facts import Fact, Role, facts_of, role_table
from graphcheck.engines.litert import Session
from graphcheck.engines.model import SAME_NAMES, Encoding, Model, Names, Operation, Runner, Values, spelt_in
from graphcheck.engines.recent import Recent
from graphcheck.engines.tflite_bodies import Subgraphs
from graphcheck.engines.tflite_encodings import feedback_ports, signed_in_truth, tflite_encodings
from graphcheck.errors import GraphcheckError, InvalidModelError, UnsupportedError, suggestion
from graphcheck.formats.tflite_parts import Part, aligned, can_shift, shift_zero
from graphcheck.formats.tflite_reader import Operator, Tensor, TfliteFile, called_subgraphs
from graphcheck.ir import FLOATS, Array, DType
from graphcheck.ops.static import Static

_ROLES = role_table(
    CONVERT="QUANTIZE DEQUANTIZE FAKE_QUANT",
    MOVE="CAST RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE SLICE STRIDED_SLICE SPLIT SPLIT_V CONCATENATION PACK UNPACK TILE "
    "BROADCAST_TO DEPTH_TO_SPACE SPACE_TO_DEPTH BATCH_TO_SPACE_ND REVERSE_V2 REVERSE_SEQUENCE MIRROR_PAD GATHER_ND",
    LOOKUP="GATHER EMBEDDING_LOOKUP",
    COMPARE="GREATER GREATER_EQUAL LESS LESS_EQUAL EQUAL NOT_EQUAL MINIMUM MAXIMUM",
    MONOTONE="EXP LOG SQRT LOGISTIC TANH",
    SOFTMAX="SOFTMAX LOG_SOFTMAX",
    ARGMAX="ARG_MAX ARG_MIN",
    RANDOM="RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
)
_CUSTOM_OPS_IN_LITERT = frozenset({"Mfcc", "AudioSpectrogram", "TFLite_Detection_PostProcess", "NumericVerify"})

_Started = tuple[Session, Mapping[str, int], Mapping[str, int]]
"""A session, with the indexes of its inputs and outputs."""


class _WithKeys(Discovery):
    def __init__(self, model: "TfliteModel") -> None:
        super().__init__(model)
        self._file = model.file

    def keys(self, operation: Operation) -> list[float | bytes]:
        makers = (each for each in self._file.operators if operation.name in (made.name for made in each.results))
        return [key for maker in makers for key in tflite_keys.keys(self._file, maker)]


class TfliteModel(Model):
    format = "tflite"
    has_ordered_ends = False

    def __init__(self, file: TfliteFile, *, xnnpack: bool = False) -> None:
        self._xnnpack, self.is_provable, self._was_delegated = xnnpack, not xnnpack, False
        self.file, self.entry_point, self.signature_names = file, file.entry_point, file.signatures
        self.label, self.inputs, self.outputs = file.label + " (on XNNPACK)" * xnnpack, file.inputs, file.outputs
        self._parts: Recent[Part] = Recent(len(file.data), 32)
        self._callers: dict[str, Operator] = {}
        self._subgraphs: dict[str, Subgraphs] = {}
        self._signed = signed_in_truth(file)
        self._made = {each.name for operator in file.operators for each in operator.results}

    @cached_property
    def discovery(self) -> Discovery:
        return _WithKeys(self)

    def in_turn(self, entered: Mapping[str, Model]) -> Model:
        from graphcheck.formats.tflite_turns import in_turn

        files = {name: each.file for name, each in entered.items() if isinstance(each, TfliteModel)}
        return TfliteModel(in_turn(files), xnnpack=self._xnnpack)

    def on_xnnpack(self) -> "TfliteModel":
        def at(name: str) -> Model:
            entered = self.signatures[name]()
            assert isinstance(entered, TfliteModel)
            return TfliteModel(entered.file, xnnpack=True)

        other = TfliteModel(self.file, xnnpack=True)
        other.signatures = {name: partial(at, name) for name in self.signatures}
        return other

    def find(self, name: str) -> str | None:
        alias = spelt_in(name, self.file.aliases)
        return (
            self.file.aliases[alias] if alias and name not in self.file.tensors else spelt_in(name, self.file.tensors)
        )

    def tensor_names(self) -> Sequence[str]:
        return list(self.file.tensors)

    def problems(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
        self._check_supported(inputs, outputs)
        try:
            self._check_supported(self.inputs, self.outputs)
        except UnsupportedError:
            return []  # The part that is asked for leaves the custom ops out, and is checked when it runs.
        try:
            session = Session(self._whole, self.label)
            shapes = [self.static(name).shape for name in self.inputs]
            # With a free size, whether the shapes fit together depends on what is fed.
            if self.file.entry == 0 and all(shape is not None and None not in shape for shape in shapes):
                session.prepare({})
        except InvalidModelError as error:
            return [str(error).removeprefix(f"{self.label}: ")]
        return []

    @cached_property
    def _whole(self) -> bytes:
        return aligned(self.file)

    def _check_supported(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        tables = self.file.reachable(operator.table for operator in self.file.between(inputs, outputs))
        if lacking := sorted({self.file.op_name(t) for t in tables if self.file.is_custom(t)} - _CUSTOM_OPS_IN_LITERT):
            raise UnsupportedError(
                f"{self.label}: LiteRT alone cannot run the Flex or custom ops {', '.join(map(repr, lacking))}; "
                "convert with builtin ops only, or choose inputs and outputs that leave them out"
            )

    def operations(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[Operation]:
        return [
            self._operation(operator)
            for operator in self.file.between(set(inputs), outputs)
            if any(map(self._is_visible, operator.results))
        ]

    def _is_visible(self, tensor: Tensor) -> bool:
        """State, resources and sparse or string constants stay inside the operators that use them."""
        has_source = tensor.is_dense_constant or tensor.name in self._made or tensor.name in self.inputs
        return has_source and not tensor.table.isVariable and tensor.dtype not in (None, DType.resource, DType.variant)

    def _operation(self, operator: Operator) -> Operation:
        writes = self.file.effects_before(operator) if self.file.uses_resources(operator) else []
        operands = (
            each
            for reader in (operator, *writes, *self.file.state_writers_before(operator))
            for each in reader.operands
        )
        inputs = tuple(each.name for each in operands if each and self._is_visible(each))
        outputs = tuple(each.name for each in operator.results if self._is_visible(each))
        attrs, role = operator.attrs, self._role(operator)
        if operator.op == "EMBEDDING_LOOKUP":
            inputs, attrs = inputs[::-1], {"axis": 0}
        elif role is Role.ARGMAX:
            axis = self.static(inputs[-1]).value
            attrs = {**attrs, "axis": 0 if axis is None else int(axis.flat[0])}
        elif role is Role.LOOKUP:
            attrs = {"axis": 0, **attrs}
        facts = facts_of(operator.op, role, attrs, len(inputs))
        facts = replace(facts, hands_on=(1,)) if operator.op == "SPLIT" else facts
        facts = replace(facts, ports=ports) if (ports := feedback_ports(operator, inputs)) else facts
        if called_subgraphs(operator.table):
            self._callers[outputs[0]] = operator
        rounds = any(map(self._rounds_inside, (operator, *(each for each in writes if each.results))))
        later = self.file.effects_before(None) if Fact.READS_STORE in facts else []
        carried = tuple(each.name for write in later for each in write.operands if each and self._is_visible(each))
        return Operation(outputs[0], operator.op, inputs, outputs, attrs, role, facts, None, rounds, carried=carried)

    def _rounds_inside(self, operator: Operator) -> bool:
        bodies = map(self.file.subgraph, called_subgraphs(operator.table))
        return any(
            tflite_encodings(body) or any(each.dtype is DType.float16 for each in body.by_index) for body in bodies
        )

    def bodies(self, operation: Operation) -> Sequence[Body]:
        """Each body runs in an interpreter of its own, so none is offered where it would have to share state."""
        operator = self._callers.get(operation.name)
        if operator is None or self.file.uses_resources(operator):
            return ()
        if not all(each and self._is_visible(each) for each in (*operator.operands, *operator.results)):
            return ()
        if operation.name not in self._subgraphs:
            self._subgraphs[operation.name] = Subgraphs(self.file, operator, TfliteModel)
        return self._subgraphs[operation.name].bodies

    def drive(self, operation: Operation, operands: Values, call: Call) -> dict[str, Array]:
        return self._subgraphs[operation.name].drive(operands, call)

    def _role(self, operator: Operator) -> Role:
        if any(_ROLES.get(self.file.op_name(table)) is Role.RANDOM for table in self.file.reachable([operator.table])):
            return Role.RANDOM
        operands = [each for each in operator.operands if each]
        if not operands or not all(map(self._is_visible, operands)):
            return Role.OTHER
        if operator.op == "CAST" and {operands[0].dtype, operator.results[0].dtype} <= FLOATS:
            return Role.CONVERT
        plain = operator.attrs.get("fusedActivationFunction", "NONE") == "NONE"
        return _ROLES.get(operator.op, Role.OTHER) if plain else Role.OTHER

    def static(self, name: str) -> Static:
        tensor = self.file.tensors[name]
        if tensor.value is not None and name not in self.inputs:
            return Static.of(tensor.value.view(np.int8) if name in self._signed else tensor.value)
        # Converters write a shape that they do not know as a scalar's.
        known = tensor.dims or tensor.table.hasRank or (name in self.inputs and not self._tells_ranks)
        return Static(tensor.dtype, tensor.shape if known else None)

    @cached_property
    def _tells_ranks(self) -> bool:
        """Older converters never say whether a tensor has a rank."""
        return any(each.table.hasRank for each in self.file.by_index)

    @cached_property
    def _encodings(self) -> Mapping[str, Encoding]:
        return tflite_encodings(self.file)

    def encoding(self, tensor: str) -> Encoding | None:
        return self._encodings.get(tensor)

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
        # A new interpreter costs little, starts from the initial state, and has cached nothing of the last weights.
        return self._run({}, feeds, fetches, forced=forced, shifted=shifted)

    def running(self, seed: int = 0) -> Runner:
        return partial(self._run, {})

    def _run(
        self,
        started: dict[object, _Started],
        feeds: Values,
        fetches: Sequence[str],
        *,
        forced: Values | None = None,
        shifted: Values | None = None,
    ) -> dict[str, Array]:
        for name in (*feeds, *fetches):
            if name not in self.file.tensors:
                raise GraphcheckError(f"{self.label} has no tensor {name!r}{suggestion(name, self.file.tensors)}")
        known = {name: value for name in fetches if (value := feeds.get(name, self.static(name).value)) is not None}
        if not (wanted := [name for name in dict.fromkeys(fetches) if name not in known]):
            return known
        forced, tensors = forced or {}, self.file.tensors
        shifts = {
            n: by + np.int16(shift_zero(tensors[n])) for n, by in (shifted or {}).items() if can_shift(tensors[n])
        }
        key = tuple(map(frozenset, (feeds, wanted, forced, shifts)))
        if key not in started:
            started[key] = self._start(key, feeds, wanted, forced, shifts)
        session, inputs, outputs = started[key]
        given = {**feeds, **forced, **shifts}
        results = session.run({n: self._as_stored(name, given[name]) for name, n in inputs.items()}, outputs)
        if self._xnnpack and not self._was_delegated and set(wanted) >= set(self.outputs):
            if not session.is_delegated:
                raise UnsupportedError(f"{self.file.label}: XNNPACK takes none of its operators; leave --runtime out")
            self._was_delegated = True
        return known | results

    def _start(self, key: object, feeds: Values, wanted: Sequence[str], forced: Values, shifted: Values) -> _Started:
        whole = feeds.keys() == set(self.inputs) and set(wanted) <= set(self.outputs)
        if whole and not (forced or shifted) and self._runs_whole:
            indexes = {tensor.name: index for index, tensor in enumerate(self.file.by_index)}
            fed, fetched = ({name: indexes[name] for name in names} for names in (feeds, wanted))
            return Session(self._whole, self.label, self._xnnpack), fed, fetched
        part = self._parts.get(key, lambda: self._part(feeds, wanted, forced, shifted))
        return Session(part.content(forced), self.label, self._xnnpack), part.inputs, part.outputs

    @cached_property
    def _runs_whole(self) -> bool:
        try:
            self._check_supported(self.inputs, self.outputs)
        except UnsupportedError:
            return False
        return self.file.entry == 0

    def _part(self, feeds: Values, outputs: Sequence[str], forced: Values, shifted: Collection[str] = ()) -> Part:
        self._check_supported(list(feeds), outputs)
        return Part(self.file, {name: value.shape for name, value in feeds.items()}, outputs, forced, shifted)

    def _as_stored(self, name: str, value: Array) -> Array:
        dtype = self.file.tensors[name].dtype
        return np.asarray(value).astype(dtype.numpy if dtype else np.uint8, order="C", copy=False)

    @cached_property
    def runs_in_windows(self) -> bool:
        is_random = any(each.role is Role.RANDOM for each in self.operations(self.inputs, self.outputs))
        return not (is_random or self.is_stateful(self.inputs, self.outputs))

    def is_stateful(self, inputs: Sequence[str], outputs: Sequence[str]) -> bool:
        operators = self.file.between(inputs, outputs)
        variables = {
            each.name for operator in operators for each in operator.operands if each and each.table.isVariable
        }
        # A variable tensor that is some operator's result is filled anew in every run.
        return bool(variables - self._made) or self._assigns(operators)

    @property
    def writes_variables(self) -> bool:
        return self._assigns(self.file.operators)

    def _assigns(self, operators: Sequence[Operator]) -> bool:
        return any(self.file.assigns(operator) for operator in operators if operator.op != "CALL_ONCE")

    def write_part(self, feeds: Values, outputs: Sequence[str], stem: Path, names: Names = SAME_NAMES) -> Path:
        path = stem.with_suffix(".tflite")
        files.write_file(path, self._part(feeds, outputs, {}).content({}))
        return path

    @property
    def size(self) -> tuple[int, int]:
        return sum(len(subgraph.operators or ()) for subgraph in self.file.model.subgraphs), len(self.file.data)
