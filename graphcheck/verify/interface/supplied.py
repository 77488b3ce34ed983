"""The user's data, as one model's interface sees it."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from graphcheck.engines.model import Model
from graphcheck.ir import Array, DType
from graphcheck.verify.interface import codes
from graphcheck.verify.interface.sizes import Shapes
from graphcheck.verify.options import Options
from graphcheck.verify.samples.data import fed_and_computed, not_fed, split_samples
from graphcheck.verify.samples.domains import Domain
from graphcheck.verify.samples.resampling import LikeData

Given = Sequence[Mapping[str, Array]]
"""Samples, as real values."""


class Supplied:
    def __init__(self, model: Model, options: Options) -> None:
        self._model = model
        self.fed, self._computed = fed_and_computed(model, options.data, options.inputs, options.outputs)

    @property
    def inputs(self) -> list[str]:
        return list(self.fed)

    def samples(self, shapes: Shapes) -> Given:
        return [
            {name: codes.to_real(self._model, name, value) for name, value in sample.items()}
            for sample in split_samples(self._model, self.fed, shapes)
        ]

    def expected(self, outputs: Sequence[str]) -> Mapping[str, Array]:
        return {name: array for name, array in self._computed.items() if name in outputs}

    def notes(self, outputs: Sequence[str]) -> list[str]:
        return [not_fed(name) for name in self._computed if name not in outputs]


def like(given: Given, name: str, dtype: DType, read: Domain, *, has_other_inputs: bool) -> Domain:
    """The domain of an input that the data holds. `read` is the one that it would have had without."""
    stacked = np.stack([sample[name] for sample in given])
    has_signal = not all(LikeData.looks_like_settings(value[None]) for value in given[0].values())
    knobs = has_other_inputs and LikeData.looks_like_settings(stacked) and has_signal
    return LikeData(stacked, intact=knobs or (read.is_setting and dtype is not DType.bool))


def fingerprint(options: Options) -> tuple[object, ...]:
    """Equal for equal data."""
    return tuple((name, _digest(np.asarray(array))) for name, array in options.data.items())


def _digest(array: Array) -> object:
    content = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    return array.dtype, array.shape, zlib.crc32(content), zlib.adler32(content)
