"""A tensor at which values can cross between the two models."""

from collections.abc import Container

import numpy as np

from graphcheck.engines.model import Held, Values
from graphcheck.ir import Array, DType, is_float
from graphcheck.ir.dtypes import float_limits
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.side import Side


class Cut:
    """In AFTER it is a chain of conversions. Values enter at its start, and its readers see its end."""

    def __init__(self, link: Link, name: str, after: Side, trace: Values, others: Container[str]) -> None:
        """`name` is its tensor in BEFORE, `trace` any run of AFTER, and `others` has AFTER's tensors of all cuts."""
        self.link, self.name, self._after = link, name, after
        self.chain = [link.after]
        for tensor in after.conversions(link.after)[1:]:
            if tensor in others or not after.is_real(tensor, trace):
                break
            self.chain.insert(0, tensor)
        self.entry = self.chain[0]
        self._types = {name: trace[name].dtype for name in self.chain}
        self._ranges = {need: trace[need] for name in self.chain for need in after.needs(name)}
        self.enters_as_float = not self._rounds(self.entry)
        follows_data = any(each and each.dynamic for each in map(after.encoding, self.chain))
        self.is_rounded = any(map(self._rounds, self.chain)) and not (self.enters_as_float and follows_data)
        """Not by a reader that quantizes it for itself as it runs, since that is the reader's doing."""
        self.exit = link.after if self.is_rounded else self.entry
        self.is_pinned = any(self._rounds(name) for name in self.chain if name in (*after.inputs, *after.outputs))
        """Whether it is rounded in the model's interface, which keeping layers in float does not change."""

    def _rounds(self, tensor: str) -> bool:
        encoding, dtype = self._after.encoding(tensor), self._types[tensor]
        return encoding.held is not Held.UNTIL_READ if encoding else is_float(dtype) and dtype.itemsize == 2

    def read(self, tensor: str, values: Values) -> Array:
        """One tensor of the chain, as reals in BEFORE's layout."""
        return self._to_before(self._after.reals(tensor, values))

    def entering(self, reals: Array) -> dict[str, Array]:
        """What AFTER has to be fed for those values."""
        reals, encoding = self._to_after(reals), self._after.encoding(self.entry)
        if not self._after.holds_codes(self.entry):
            return {self.entry: reals.astype(self._types[self.entry])}
        ranges = {name: self._ranges[name] for name in self._after.needs(self.entry)}
        if encoding and encoding.dynamic and len(ranges) == 2:
            low, high = float(reals.min(initial=0)), float(reals.max(initial=0))
            # Sums of 32 bits are read as centred on zero.
            ends = (low, high) if self._types[self.entry].itemsize == 1 else (min(low, -high), max(-low, high))
            ranges = {name: np.full_like(ranges[name], end) for name, end in zip(ranges, ends, strict=True)}
        quantization = self._after.quantization(self.entry, {**ranges, self.entry: reals})
        return {**ranges, self.entry: quantization.encode(reals, DType.of(self._types[self.entry]))}

    def rounded(self, reals: Array, trace: Values | None = None) -> Array:
        """As AFTER's readers would see those values. A range that follows the data is that in the `trace`."""
        values = self._to_after(reals)
        for tensor in filter(self._rounds, self.chain if self.is_rounded else ()):
            if self._after.encoding(tensor):
                grid = self._after.quantization(tensor, {tensor: values, **self._ranges, **(trace or {})})
                is_whole = grid.levels is None
                values = grid.decode(grid.encode(values, DType.int64 if is_whole else DType.float32))
            else:
                values = values.astype(self._types[tensor])
        return self._to_before(values).astype(reals.dtype)

    def held(self, reals: Array) -> Array:
        """Brought into the range that AFTER has for it, and not rounded."""
        values = self._to_after(reals)
        for tensor in filter(self._rounds, self.chain if self.is_rounded else ()):
            if not (encoding := self._after.encoding(tensor)):
                most = float(float_limits(self._types[tensor]).max)
                values = np.clip(values, -most, most)
            elif not encoding.dynamic:
                grid = self._after.quantization(tensor, {tensor: values, **self._ranges})
                values = np.clip(values, *grid.limits(values.ndim))
        return self._to_before(values).astype(reals.dtype)

    def _to_before(self, values: Array) -> Array:
        return values.transpose(self.link.axes) if self.link.axes else values

    def _to_after(self, values: Array) -> Array:
        return values.transpose(np.argsort(self.link.axes)) if self.link.axes else values
