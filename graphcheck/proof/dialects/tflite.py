"""Reads a TFLite model. An op that touches a quantized tensor is opaque, and the parameters of each are part of it."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphcheck import limits
from graphcheck.engines.tflite_model import TfliteModel
from graphcheck.formats.tflite_reader import Operator, Tensor, TfliteFile, called_subgraphs, listed
from graphcheck.ir import FLOATS, DType
from graphcheck.proof import arithmetic
from graphcheck.proof.dialects.tflite_rules import ELEMENTWISE, RULES, RUNTIME
from graphcheck.proof.reading import Read, Reader
from graphcheck.proof.refusals import Unprovable
from graphcheck.proof.rules import Rule
from graphcheck.proof.terms import Value

_RANDOM = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL", "STABLEHLO_RNG_BIT_GENERATOR")
_STATEFUL = ("VAR_HANDLE", "CALL_ONCE", "HASHTABLE")
_OPTIONS = {
    **dict.fromkeys(("SUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "REDUCER"),
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), "POOL2D"),
    "L2_NORMALIZATION": "L2NORM",
}
"""The tables of options that are not named for their op."""
_NOT_SET = (0, False, "NONE", ())


class TfliteReader(Reader):
    model: TfliteModel

    def read(self, inputs: Mapping[str, Value], outputs: Sequence[str]) -> Read:
        file, self._calls = self.model.file, 0
        values = {name: self._coded(file, file.tensors[name], "codes of", value) for name, value in inputs.items()}
        self._graph(
            file, values, outputs, whole=set(outputs) == set(file.outputs) and inputs.keys() == set(file.inputs)
        )
        values |= {name: self._coded(file, file.tensors[name], "reals of", values[name]) for name in outputs}
        return Read(values, {})

    def _coded(self, file: TfliteFile, tensor: Tensor, way: str, value: Value) -> Value:
        """At the model's ends, codes are compared by what they stand for."""
        if self.unrounding or not (grid := _grid(file, tensor)):
            return value
        return self.table.term((RUNTIME, way), [value], grid, value.dtype, value.shape).value

    def _graph(
        self, file: TfliteFile, values: dict[str, Value], wanted: Sequence[str], *, whole: bool = True
    ) -> list[Value]:
        """LiteRT runs the `whole` of a subgraph, so an operator that nothing reads can still stop it."""

        def value(tensor: Tensor) -> Value:
            if tensor.name not in values:
                if tensor.value is None:
                    raise Unprovable(
                        f"{file.label} keeps {tensor.name!r} as state, or in a form that cannot be compared"
                    )
                values[tensor.name] = self.table.stored(tensor.value)
                if self.unrounding and not self._calls:
                    values[tensor.name] = self.unrounding.decoded(tensor.name, values[tensor.name])
            return values[tensor.name]

        fed, made = set(values), set[str]()
        for operator in file.operators if whole else file.between(fed, wanted):
            self.step()
            results = self._operator(file, operator, [value(each) if each else None for each in operator.operands])
            self.note_risks()
            for tensor, result in zip(operator.results, results, strict=True):
                if tensor.name in made or tensor.table.isVariable or tensor.data is not None:
                    raise Unprovable(f"{file.label} writes to {tensor.name!r}, which already has a value")
                made.add(tensor.name)
                if tensor.name not in fed:
                    values[tensor.name] = result if self._calls else self.assume(tensor.name, result)
        return [value(file.tensors[name]) for name in wanted]

    def _operator(self, file: TfliteFile, operator: Operator, operands: list[Value | None]) -> Sequence[Value]:
        op, table, given = operator.op, operator.table, [each for each in operands if each]
        if op.startswith(_STATEFUL) or file.uses_resources(operator) or table.largeCustomOptionsSize:
            raise Unprovable(f"{file.label} has the op {op}, which may keep or read state")
        tensors = [
            *filter(None, operator.operands),
            *operator.results,
            *(file.by_index[n] for n in listed(table.intermediates)),
        ]
        grids = tuple(_grid(file, each) for each in tensors)
        if called_subgraphs(table):
            return self._with_bodies(file, operator, given)
        dtypes = [each.dtype for each in operator.results]
        is_bare = bool(self.unrounding) and not self._calls
        if self.unrounding and is_bare:
            if self.unrounding.only_rounds(operator.results[0].name):
                return given[:1]
            dtypes = [DType.float32 if _grid(file, each) else each.dtype for each in operator.results]
        while operands and operands[-1] is None:
            operands.pop()
        settings = (
            repr(sorted(operator.attrs.items())),
            bytes(listed(table.customOptions)),
            file.is_custom(table),
            _has_its_own_options(operator),
        )
        rules: list[Rule] = []
        is_plain = (is_bare or not any(grids)) and not file.is_custom(table) and all(operands) and settings[-1]
        if is_plain and op in RULES and (op != "DEQUANTIZE" or given[0].dtype in FLOATS):
            unset = {name: value for name, value in operator.attrs.items() if _is_unset(value)}
            rules.append(partial(RULES.apply, op, operands, operator.attrs, unset, results=dtypes))
        if is_plain and op in ELEMENTWISE:
            rules.append(partial(arithmetic.apply, (RUNTIME, op), *given, dtype=dtypes[0], may_fail=True))
        if rules and (found := self.by_rule((RUNTIME, op, settings, *dtypes, *operands), dtypes, *rules)) is not None:
            return found
        # Some kernels, such as a custom op's, keep the shapes that the file gives their results.
        kinds = tuple((each.type_name, each.dims if file.is_custom(table) else ()) for each in tensors)
        own = settings, () if is_plain and not any(grids) else (grids, kinds), tuple(map(bool, operands)), tuple(dtypes)
        # Kernels work out their shapes afresh, so not even the rank in the file is believed.
        return self.opaque((RUNTIME, op), given, own, [(dtype, None) for dtype in dtypes], is_unique=op in _RANDOM)

    def _with_bodies(self, file: TfliteFile, operator: Operator, operands: Sequence[Value]) -> Sequence[Value]:
        def body(name: str, arguments: Sequence[Value]) -> list[Value]:
            self._calls += 1
            if self._calls > limits.CALL_DEPTH.value:
                raise Unprovable(str(limits.CALL_DEPTH.exceeded(f"{file.label}: the nesting of subgraphs")))
            inner = file.subgraph(operator.attrs[f"{name}SubgraphIndex"])
            results = self._graph(inner, dict(zip(inner.ends[0], arguments, strict=True)), inner.ends[1])
            self._calls -= 1
            return results

        if operator.op == "IF":
            return self.branch(
                f"{RUNTIME} IF", operands[0], [partial(body, way, operands[1:]) for way in ("else", "then")]
            )
        if operator.op != "WHILE":
            raise Unprovable(f"{file.label} has the op {operator.op}, whose subgraph the prover cannot read")
        loop = self.loop((RUNTIME, "WHILE"), operands, lambda each: (body("body", each), body("cond", each)))
        return list(map(loop.final, loop.variables))


def _is_unset(value: Any) -> bool:
    return any(type(value) is type(each) and value == each for each in _NOT_SET)


def _has_its_own_options(operator: Operator) -> bool:
    """LiteRT ignores those of another op."""
    kind = type(operator.table.builtinOptions or operator.table.builtinOptions2).__name__.removesuffix("OptionsT")
    return not operator.attrs or _OPTIONS.get(operator.op, operator.op.replace("_", "")) == kind.upper()


def _grid(file: TfliteFile, tensor: Tensor) -> Hashable:
    """All that says what its codes stand for, or None if it holds none."""
    parameters = tensor.table.quantization
    is_narrow = tensor.bits < 8 or tensor.dtype is None
    if tensor.dtype in FLOATS or not (is_narrow or (parameters and (listed(parameters.scale) or parameters.details))):
        return None
    if parameters is None:
        return tensor.type_name
    details = dict(vars(parameters.details)) if parameters.details else {}
    for name in details.keys() & {"scales", "zeroPoints"}:
        stored = file.by_index[details[name]].data if 0 <= details[name] < len(file.by_index) else None
        details[name] = None if stored is None else stored.tobytes()
    scales, zero_points = (tuple(listed(each)) for each in (parameters.scale, parameters.zeroPoint))
    axis = parameters.quantizedDimension if len(scales) > 1 else 0
    return tensor.type_name, scales, zero_points, axis, tuple((k, np.asarray(v).tobytes()) for k, v in details.items())
