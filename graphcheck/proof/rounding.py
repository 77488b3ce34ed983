"""Reading a quantized model as the float model that it stands for. That only shows what else has changed."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from graphcheck.engines.facts import Role
from graphcheck.engines.model import Held, Model
from graphcheck.ir import DType
from graphcheck.ir.dtypes import float_limits
from graphcheck.proof.constants import Constant
from graphcheck.proof.terms import Value

HALVES = (DType.float16, DType.bfloat16)


def is_rounded(model: Model, tensor: str) -> bool:
    return model.encoding(tensor) is not None or model.static(tensor).dtype in HALVES


class Unrounding:
    def __init__(self, model: Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._model, operations = model, model.operations(inputs, outputs)
        used = dict.fromkeys(tensor for each in operations for tensor in (*each.inputs, *each.outputs[:1]))
        self.rounded = {tensor: None for tensor in used if tensor and is_rounded(model, tensor)}
        self._conversions = {
            each.outputs[0]
            for each in operations
            if each.role is Role.CONVERT and not self.rounded.keys().isdisjoint((each.inputs[0], each.outputs[0]))
        }

    def only_rounds(self, tensor: str) -> bool:
        """Whether the op that makes it only changes how its operand is held."""
        return tensor in self._conversions

    def decoded(self, name: str, stored: Value) -> Value:
        """A constant's real values, each of which may be off by half a step."""
        model, encoding = self._model, self._model.encoding(name)
        if stored.dtype in HALVES:
            limits, reals = float_limits(stored.array.dtype), stored.array.astype(np.float32)
            lost = np.full(reals.shape, float(limits.smallest_subnormal), np.float32)
            return Value(DType.float32, stored.shape, offset=Constant(reals, float(limits.eps) / 2, lost))
        with suppress(KeyError, ValueError, IndexError):
            if encoding and encoding.held is Held.CODES and (codes := model.static(name).value) is not None:
                known = {each: value for each in encoding.needs if (value := model.static(each).value) is not None}
                grid = encoding.read({name: codes, **known})
                half_step = np.broadcast_to(grid.step(codes.ndim).astype(np.float32) / 2, codes.shape)
                return Value(
                    DType.float32, codes.shape, offset=Constant(grid.decode(codes).astype(np.float32), 0, half_step)
                )
        return stored
