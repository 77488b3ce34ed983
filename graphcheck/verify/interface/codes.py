"""Real values to and from what a model's input stores."""

from collections.abc import Iterable

import numpy as np

from graphcheck.engines.model import Encoding, Held, Model
from graphcheck.engines.naming import are_different_formats
from graphcheck.ir import Array, DType, Quantization, is_float
from graphcheck.ir.dtypes import float_limits


def input_quantization(model: Model, tensor: str) -> Quantization | None:
    """How the input's integer codes stand for reals, if they do and the model alone says how."""
    encoding = model.encoding(tensor)
    if encoding is None or encoding.held is not Held.CODES or encoding.dynamic:
        return None
    constants = {name: value for name in encoding.needs if (value := model.static(name).value) is not None}
    if len(constants) < len(set(encoding.needs)):
        return None
    return encoding.read({tensor: np.zeros((), (model.static(tensor).dtype or DType.uint8).numpy), **constants})


def borrowed(model: Model, other: Model, ends: Iterable[tuple[str, str]]) -> dict[str, Encoding]:
    """For those of the model's ends that hold the same codes as the other's, but do not say what they stand for."""
    return {
        own: Encoding.fixed(quantization)
        for own, theirs in ends
        if not are_different_formats(model, other) and (quantization := input_quantization(other, theirs))
        if model.encoding(own) is None and model.static(own).dtype is other.static(theirs).dtype
    }


def real_dtype(model: Model, tensor: str) -> DType | None:
    return DType.float32 if input_quantization(model, tensor) else model.static(tensor).dtype


def to_stored(model: Model, tensor: str, reals: Array) -> Array:
    dtype = model.static(tensor).dtype
    if dtype is None:
        return reals
    quantization = input_quantization(model, tensor)
    return quantization.encode(reals, dtype) if quantization else cast(reals, dtype)


def to_real(model: Model, tensor: str, stored: Array) -> Array:
    quantization = input_quantization(model, tensor)
    return quantization.decode(stored).astype(np.float32) if quantization else stored


def cast(values: Array, dtype: DType) -> Array:
    """A finite value stays finite in a narrower float."""
    if values.dtype != dtype.numpy and is_float(dtype.numpy) and values.dtype.kind == "f":
        largest = np.float64(float_limits(dtype.numpy).max)
        values = np.where(np.isfinite(values), np.clip(values, -largest, largest), values)
    return np.asarray(values, dtype.numpy, order="C")
