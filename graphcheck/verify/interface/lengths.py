"""Inputs that only repeat the sizes of other tensors, as a fused attention is told how long its sequence has become."""

from collections.abc import Iterable, Mapping

import numpy as np

from graphcheck.engines.model import Values
from graphcheck.engines.needs import Want
from graphcheck.ir import Array
from graphcheck.verify.interface.flow import Flow, Use
from graphcheck.verify.interface.meaning import Reading

_LESS = {Want.TOTAL_LENGTH: 0, Want.LAST_POSITION: 1}
_OF_THE_CACHE = 2


class Lengths:
    def __init__(self, flow: Flow, readings: Iterable[Reading]) -> None:
        self._flow = flow
        self.uses: Mapping[str, Use] = {
            each.name: use
            for each in readings
            for use in each.uses
            if use.need and use.need.want in _LESS and len(each.shape or ()) < 2
        }

    def completed(self, values: Values) -> dict[str, Array]:
        found = dict(values)
        for name, use in self.uses.items():
            assert use.need
            length = use.input_for(self._length(use, values) - _LESS[use.need.want])
            found[name] = np.full(values[name].shape, length, values[name].dtype)
        return found

    def _length(self, use: Use, values: Values) -> int:
        """That of the queries, and of the cache if there is one. Only a cache has an axis for the heads."""
        assert use.need
        shapes = [self._flow.shape_on(values, name) or () for name in use.operation.inputs[: use.port]]
        cached = next((shape[_OF_THE_CACHE] for shape in shapes if len(shape) == 4), 0)
        return ((*shapes[0], 1, 1)[use.need.axis] or 1) + (cached or 0)
