"""Cutting a user's data into the samples that a model takes. Each is read only when it is asked for."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple, overload

import numpy as np

from graphcheck import limits
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, DType, Shape, is_float, shape_text
from graphcheck.ir.dtypes import as_array
from graphcheck.ops.static import fits
from graphcheck.verify.interface.codes import cast, input_quantization, to_real
from graphcheck.verify.samples.stored import Stored

LARGE_BYTES = 16 * 2**20
"""A batch of more is run a few rows at a time, and no more than this is held to draw like samples from."""

_PART_BYTES = 2**20

Size = tuple[int, ...]


class Feeds(NamedTuple):
    """The arrays of one record that are fed, by tensor."""

    arrays: Mapping[str, Stored]
    where: str


class _Cut(NamedTuple):
    pieces: int
    shape: Size
    by_rows: bool = False
    """Whether it is a batch that the model would take whole. Its last piece may be shorter."""

    def span(self, index: int, array: Stored) -> tuple[int, int]:
        size = math.prod(self.shape)
        start = index % self.pieces * size
        return start, min(start + size, array.size)


class Samples(Sequence[dict[str, Array]]):
    """In the types that the model stores, or as `reals`. An input with one value goes with each sample of the rest."""

    def __init__(
        self,
        model: Model,
        records: Sequence[Feeds],
        shapes: Mapping[str, Shape],
        may_part: Callable[[], bool],
        *,
        reals: bool = False,
    ) -> None:
        """`may_part` says whether the rows of a batch can be run apart."""
        self._model, self._records, self._reals = model, records, reals
        known: dict[object, dict[str, _Cut]] = {}
        self._cuts = []
        for record in records:
            key = tuple((name, array.shape, array.dtype) for name, array in record.arrays.items())
            self._cuts.append(known.get(key) or known.setdefault(key, _cuts(record, shapes, may_part)))
        self._starts = [0, *accumulate(max(cut.pieces for cut in cuts.values()) for cuts in self._cuts)]

    def __len__(self) -> int:
        return self._starts[-1]

    @overload
    def __getitem__(self, index: int) -> dict[str, Array]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Array]]: ...
    def __getitem__(self, index: int | slice) -> dict[str, Array] | list[dict[str, Array]]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        index = range(len(self))[index]
        at = bisect_right(self._starts, index) - 1
        record, sample = self._records[at], {}
        for name, cut in self._cuts[at].items():
            flat = record.arrays[name].read(*cut.span(index - self._starts[at], record.arrays[name]))
            piece = flat.reshape((-1, *cut.shape[1:]) if cut.by_rows else cut.shape)
            value = typed(self._model, name, piece, record.where)
            sample[name] = to_real(self._model, name, value) if self._reals else value
        return sample

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return map(self.__getitem__, range(len(self)))

    @property
    def batches(self) -> list[range]:
        """The samples that make up each one that the user gave: several, where a large batch was parted."""
        found: list[range] = []
        for cuts, start, stop in zip(self._cuts, self._starts, self._starts[1:], strict=False):
            is_parted = any(cut.by_rows for cut in cuts.values())
            found += [range(start, stop)] if is_parted else (range(at, at + 1) for at in range(start, stop))
        return found

    @property
    def rows_at_a_time(self) -> int | None:
        return next((cut.shape[0] for cuts in self._cuts for cut in cuts.values() if cut.by_rows), None)

    def typical(self) -> list[dict[str, Array]]:
        """Those of the commonest shapes, or an even spread of them if they are many. Of equals, the largest counts."""
        if not self._cuts:
            return []
        shapes = [tuple(cut.shape for cut in cuts.values()) for cuts in self._cuts]
        spans = [range(*ends) for ends in zip(self._starts, self._starts[1:], strict=False)]
        counts: Counter[tuple[Size, ...]] = Counter()
        for each, span in zip(shapes, spans, strict=True):
            counts[each] += len(span)
        usual = max(counts, key=lambda each: (all(map(math.prod, each)), counts[each], sum(map(math.prod, each))))
        indexes = [index for each, span in zip(shapes, spans, strict=True) if each == usual for index in span]
        size = sum(_bytes_of(value) for value in self[indexes[0]].values())
        step = math.ceil(len(indexes) / max(LARGE_BYTES // max(size, 1), 2))
        return [each for each in map(self.__getitem__, indexes[::step]) if _shapes_of(each) == usual]


def _shapes_of(sample: Mapping[str, Array]) -> tuple[Size, ...]:
    return tuple(value.shape for value in sample.values())


def _bytes_of(value: Array) -> int:
    return value.nbytes + (sum(map(len, value.flat)) if value.dtype.hasobject else 0)


def _cuts(record: Feeds, shapes: Mapping[str, Shape], may_part: Callable[[], bool]) -> dict[str, _Cut]:
    cuts = {name: _cut(name, array.shape, shapes[name], record.where) for name, array in record.arrays.items()}
    if len({cut.pieces for cut in cuts.values()} - {1}) > 1:
        listed = ", ".join(f"{cut.pieces} for {name!r}" for name, cut in cuts.items())
        raise GraphcheckError(f"{record.where} holds different numbers of samples: {listed}")
    if (batched := large_batch(record, shapes)) and may_part():
        rows, each = next(iter(batched.values())).shape[0], rows_in_a_part(batched)
        cuts |= {name: _Cut(math.ceil(rows / each), (each, *held.shape[1:]), True) for name, held in batched.items()}
    for name, cut in cuts.items():
        limits.check_tensor(cut.shape, record.arrays[name].dtype.itemsize, f"{record.where}: one sample of {name!r}")
    return cuts


def large_batch(record: Feeds, shapes: Mapping[str, Shape]) -> dict[str, Stored]:
    """If the record is one large sample: its arrays whose first size is free, and is that of the largest."""
    arrays = record.arrays
    if _total_bytes(arrays) <= LARGE_BYTES or not all(fits(shapes[name], each.shape) for name, each in arrays.items()):
        return {}
    largest = max(arrays, key=lambda name: arrays[name].size)
    rows = arrays[largest].shape[:1]
    batched = {n: each for n, each in arrays.items() if each.shape[:1] == rows and (shapes[n] or [None])[0] is None}
    return batched if largest in batched and len(arrays[largest].shape) > 1 and rows[0] > 1 else {}


def rows_in_a_part(batched: Mapping[str, Stored]) -> int:
    return max(next(iter(batched.values())).shape[0] * _PART_BYTES // _total_bytes(batched), 1)


def _total_bytes(arrays: Mapping[str, Stored]) -> int:
    return sum(each.size * each.dtype.itemsize for each in arrays.values())


def can_cut(held: Size, shape: Shape) -> bool:
    return _found_cut(held, shape) is not None


def _cut(name: str, held: Size, shape: Shape, where: str) -> _Cut:
    if cut := _found_cut(held, shape):
        return cut
    way_out = "give that shape, or several samples along one more leading axis"
    for axes in ((0, 2, 3, 1), (0, 3, 1, 2)) if len(held) == 4 else ():
        if can_cut(tuple(held[axis] for axis in axes), shape):
            way_out = f"if the channels are on another axis, give array.transpose{axes}"
    raise GraphcheckError(
        f"{where}: {name!r} has the shape {shape_text(held)}, but the input takes {shape_text(shape)}; {way_out}"
    )


def _found_cut(held: Size, shape: Shape) -> _Cut | None:
    if shape is None or fits(shape, held):
        return _Cut(1, held)
    if held and held[0]:
        if fits(shape, held[1:]):
            return _Cut(held[0], held[1:])
        batch = shape[0] if shape else None
        for rows, *rest in (held, (math.prod(held[:2]), *held[2:])):
            if batch and rows and rows % batch == 0 and fits(shape[1:], tuple(rest)):
                return _Cut(rows // batch, (batch, *rest))
    # One example, saved without its batch axis.
    return _Cut(1, (1, *held)) if fits(shape, (1, *held)) else None


def typed(model: Model, name: str, value: Array, where: str) -> Array:
    array, dtype = as_array(value), model.static(name).dtype
    if dtype is None or array.dtype == dtype.numpy:
        return array
    if is_float(array.dtype) and (quantization := input_quantization(model, name)):
        return quantization.encode(array, dtype)
    numeric = array.dtype.kind in "biu" or is_float(array.dtype) or array.dtype.kind == dtype.numpy.kind == "c"
    if numeric and dtype is not DType.string:
        with np.errstate(invalid="ignore"):
            converted = cast(array, dtype)
        if dtype.numpy.kind not in "biu" or np.array_equal(converted, array):
            return converted
    held = "text" if array.dtype.kind == "O" else f"{array.dtype} values"
    raise GraphcheckError(f"{where}: {name!r} holds {held} that the input's type, {dtype}, cannot hold; convert it")
