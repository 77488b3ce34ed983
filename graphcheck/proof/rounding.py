"""Reading a quantized model as the float model that it stands for. That only shows what else has changed."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from graphcheck import mapping, working
from graphcheck.engines.facts import Role
from graphcheck.engines.model import Held, Model
from graphcheck.ir import Array, DType, Quantization
from graphcheck.ir.dtypes import float_limits
from graphcheck.proof.arithmetic import clip
from graphcheck.proof.constants import Constant
from graphcheck.proof.terms import Value, table_of

HALVES = (DType.float16, DType.bfloat16)


def is_rounded(model: Model, tensor: str) -> bool:
    return model.encoding(tensor) is not None or model.static(tensor).dtype in HALVES


class Unrounding:
    def __init__(self, model: Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._model, operations = model, model.operations(inputs, outputs)
        used = dict.fromkeys(tensor for each in operations for tensor in (*each.inputs, *each.outputs[:1]))
        self.rounded = {tensor: None for tensor in used if tensor and is_rounded(model, tensor)}
        self._spacings: dict[Hashable, Array] = {}
        self._conversions = {
            each.outputs[0]
            for each in operations
            if each.role is Role.CONVERT and not self.rounded.keys().isdisjoint((each.inputs[0], each.outputs[0]))
        }

    def in_spacings(self, key: Hashable, codes: Array, zero: Array) -> Array:
        """Made once for each key."""
        if key not in self._spacings:
            self._spacings[key] = working.keep(np.subtract(codes, zero, dtype=np.float32))
        return self._spacings[key]

    def only_rounds(self, tensor: str) -> bool:
        """Whether the op that makes it only changes how its operand is held."""
        return tensor in self._conversions

    def converted(self, tensor: str, x: Value) -> Value:
        """Quantizers leave out an activation whose work the range of the codes does for them."""
        grid = self._grid(tensor, np.zeros(()))
        if grid is None or not (len(x.parts) > 1 or any(part.term.weights for part in x.parts)):
            return x
        (low, high), spacing = (float(np.mean(each)) for each in grid.limits(1)), float(grid.spacing(1).max())
        fitting = (each for each in table_of(x).bounds if abs(each[0] - low) < spacing and high < each[1] + spacing)
        return clip(x, *min(fitting, key=lambda each: each[1], default=()))

    def _grid(self, tensor: str, value: Array) -> Quantization | None:
        """Unless it takes a run to know."""
        encoding = self._model.encoding(tensor)
        with suppress(KeyError, ValueError, IndexError):
            if encoding and encoding.held is not Held.UNTIL_READ and not encoding.dynamic:
                known = ((name, self._model.static(name).value) for name in encoding.needs)
                return encoding.read({tensor: value, **{name: each for name, each in known if each is not None}})
        return None

    @cached_property
    def _reals(self) -> dict[str, Array]:
        """Of its stored constants. A model is read several times."""

        def decoded() -> Iterator[tuple[str, Array]]:
            for name in self.rounded:
                if (static := self._model.static(name)).value is not None and static.dtype in HALVES:
                    yield name, static.value.astype(np.float32)
                elif static.value is not None and (grid := self._grid(name, static.value)):
                    yield name, grid.decode_narrowly(static.value)

        return mapping.spilled(decoded())

    def decoded(self, name: str, stored: Value) -> Value:
        """A constant's real values, each of which may be off by half a spacing."""
        if stored.dtype in HALVES:
            limits, known = float_limits(stored.array.dtype), self._reals.get(name)
            reals = (
                known if known is not None and known.shape == stored.array.shape else stored.array.astype(np.float32)
            )
            # Converters lift a tinier weight to two of these.
            lost = np.broadcast_to(2 * np.float32(limits.smallest_subnormal), reals.shape)
            return Value(DType.float32, stored.shape, offset=Constant(reals, float(limits.eps) / 2, lost))
        codes = self._model.static(name).value
        if codes is None or (grid := self._grid(name, codes)) is None or (stored.is_real and grid.levels is None):
            return stored
        reals = self._reals[name] if name in self._reals else grid.decode_narrowly(codes)
        half_spacing = np.broadcast_to(
            (grid.spacing(codes.ndim) * grid.gaps(codes) / 2).astype(np.float32), codes.shape
        )
        return Value(DType.float32, codes.shape, offset=Constant(reals, 0, half_spacing))
