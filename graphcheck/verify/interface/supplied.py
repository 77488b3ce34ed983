"""The user's data, as one model's interface sees it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.model import Model, Values
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, DType, Shape
from graphcheck.verify.interface.data_names import with_names
from graphcheck.verify.interface.ends import find_ends, quoted, resolve
from graphcheck.verify.interface.sizes import Shapes, Sizes, Symbols
from graphcheck.verify.measures import as_numbers, difference, finite, rms
from graphcheck.verify.options import Options
from graphcheck.verify.samples.cutting import Feeds, Samples, large_batch, rows_in_a_part, typed
from graphcheck.verify.samples.data import Data
from graphcheck.verify.samples.domains import Domain
from graphcheck.verify.samples.resampling import LikeData
from graphcheck.verify.samples.stored import Stored

Given = Sequence[Mapping[str, Array]]
"""Samples, as real values."""

_TRIED_ROWS = 4
_ROUNDING = 1e-4


class Supplied:
    def __init__(self, model: Model, options: Options) -> None:
        self._model, self._options = model, options
        self._data = data = with_names(model, options)
        names = data.names or {}
        records = [
            Feeds({names[key]: array for key, array in record.arrays.items() if key in names}, record.where)
            for record in data.records
        ]
        held = list(dict.fromkeys(name for record in records for name in record.arrays))
        self.computed = {
            name: [record.arrays[name] for record in records if name in record.arrays]
            for name in _computed(model, held, options)
        }
        """The arrays of tensors that the model computes from the others, or holds itself."""
        self.inputs = [name for name in held if name not in self.computed]
        for record in records:
            if lacking := [name for name in self.inputs if name not in record.arrays]:
                raise GraphcheckError(f"{record.where} lacks {quoted(lacking)}, which other samples have; add it")
        self._fed = [Feeds({n: each.arrays[n] for n in self.inputs}, each.where) for each in records if self.inputs]

    def settled(self) -> Data:
        """The data with all that this model had a say in, so that the rewrites of it take the same samples."""
        return replace(self._data, by_rows=self._may_part()) if self._data else self._data

    def samples(self, shapes: Shapes | None = None, *, reals: bool = False) -> Samples:
        """`shapes` narrows those that the model declares."""
        return Samples(self._model, self._fed, self._shapes | dict(shapes or {}), self._may_part, reals=reals)

    def is_series(self, samples: Samples) -> bool:
        """Whether the user gave samples side by side, even if only one."""
        first = self._fed[0].arrays
        is_stacked = any(len(first[name].shape) > value.ndim for name, value in samples[0].items())
        return self._data.is_series or is_stacked or len(samples.batches) > 1

    def expected(self, outputs: Sequence[str]) -> Mapping[str, Sequence[Stored]]:
        return {name: arrays for name, arrays in self.computed.items() if name in outputs}

    def notes(self, outputs: Sequence[str], samples: Samples) -> Iterator[str]:
        yield from self._data.notes
        for name in (name for name in self.computed if name not in outputs):
            yield f"the data's {name!r} was not fed, as the model has its own; to feed it, give --inputs"
        if rows := samples.rows_at_a_time:
            yield f"the data's large batch was run {rows:,} rows at a time; --shape sets another number"

    @cached_property
    def _shapes(self) -> dict[str, Shape]:
        return {name: self._model.static(name).shape for name in self.inputs}

    def _may_part(self) -> bool:
        return self._has_independent_rows if self._data.by_rows is None else self._data.by_rows

    @cached_property
    def _has_independent_rows(self) -> bool:
        """A free first axis may also be time, and to cut that up would hide what only a long sequence shows."""
        record = next((each for each in self._fed if large_batch(each, self._shapes)), None)
        if record is None:
            return False
        batched, model = large_batch(record, self._shapes), self._model
        count = next(iter(batched.values())).shape[0]
        spread = sorted({row * (count - 1) // (_TRIED_ROWS - 1) for row in range(_TRIED_ROWS)})

        def run(rows: Sequence[int]) -> Values:
            feeds = {name: _rows(each, rows if name in batched else None) for name, each in record.arrays.items()}
            return model.run({name: typed(model, name, each, record.where) for name, each in feeds.items()}, outputs)

        def can_be_halved(rows: Sequence[int]) -> bool:
            whole, first, second = run(rows), run(rows[: len(rows) // 2]), run(rows[len(rows) // 2 :])
            return all(n in whole and _are_halves(whole[n], first.get(n), second.get(n), len(rows)) for n in outputs)

        try:
            ends = find_ends(model, [*self._options.inputs, *self.inputs], self._options.outputs)
            outputs = ends.outputs
            # A series that looks far back shows that only on as many rows as are really run.
            tried = spread, range(2 * rows_in_a_part(batched))
            return not model.is_stateful(ends.inputs, outputs) and all(map(can_be_halved, tried))
        except GraphcheckError:
            return False


def _rows(array: Stored, rows: Sequence[int] | None) -> Array:
    if rows is None:
        return array.read(0, array.size).reshape(array.shape)
    width = array.size // array.shape[0]
    return np.stack([array.read(row * width, (row + 1) * width).reshape(array.shape[1:]) for row in rows])


def _are_halves(whole: Array, first: Array | None, second: Array | None, rows: int) -> bool:
    if first is None or second is None or whole.shape[:1] != (rows,):
        return False
    if (first.shape, second.shape) != (whole[: rows // 2].shape, whole[rows // 2 :].shape):
        return False
    together, apart = as_numbers(whole), as_numbers(np.concatenate([first, second]))
    return rms(difference(apart, together)) <= _ROUNDING * rms(finite(together))


def _computed(model: Model, held: Sequence[str], options: Options) -> Iterator[str]:
    """Feeding these would cut what computes them out of the comparison, so it is done only to named inputs."""
    listed = [resolve(model, name, "input") for name in options.inputs]
    wanted = {resolve(model, name, "output") for name in options.outputs} or set(model.outputs)
    others = [name for name in held if name not in listed and name not in model.inputs]
    constants = [name for name in others if _is_constant(model, name)]
    for tensor in others:
        above = model.discovery.tensors_read((), [tensor]) - {tensor, *constants}
        if not above.isdisjoint(held) or (tensor in constants and len(constants) < len(held)):
            yield tensor
        elif _is_last(model, tensor, wanted) and (needed := model.discovery.needed_inputs((), [tensor])):
            raise GraphcheckError(f"the data holds the output {tensor!r}, but not its input {quoted(needed)}; add that")


def _is_constant(model: Model, tensor: str) -> bool:
    """As a weight is. Feeding one would hide any change to it."""
    operations = model.operations((), [tensor])
    is_fixed = all(
        each.inputs and each.role is not Role.RANDOM and Fact.IS_INPUT not in each.facts for each in operations
    )
    return is_fixed and model.discovery.tensors_read((), [tensor]).isdisjoint(model.inputs)


def _is_last(model: Model, tensor: str, outputs: Collection[str]) -> bool:
    is_input = tensor in model.discovery.further_inputs((), [tensor])
    return not is_input and tensor in (outputs or model.discovery.outputs(()))


def like(given: Given, name: str, dtype: DType, read: Domain, *, has_other_inputs: bool) -> Domain:
    """The domain of an input that the data holds. `read` is the one that it would have had without."""
    stacked = np.stack([sample[name] for sample in given])
    has_signal = not all(LikeData.looks_like_settings(value[None]) for value in given[0].values())
    knobs = has_other_inputs and LikeData.looks_like_settings(stacked) and has_signal
    return LikeData(stacked, intact=knobs or (read.is_setting and dtype is not DType.bool))


def sizes_beside(sample: Values, usual: Sizes, symbols: Symbols | None) -> Sizes:
    """Of all the inputs, such that one that the data lacks, as a mask, keeps step with a sample of other sizes."""
    sizes = usual | {name: value.shape for name, value in sample.items()}
    if symbols is None or sizes == usual or len(sample) == len(usual):
        return sizes
    changes = {}
    for symbol in symbols.free:
        own = [(name, axis) for name, axis in symbol.slots if name in sample]
        axis, size = symbol.slots[0][1], symbol.of(usual)
        # A size with no name follows one that has the same place and usual value.
        alike = [(name, axis) for name in sample if usual[name][axis : axis + 1] == (size,) and not symbol.is_named]
        for name, at in [(name, at) for name, at in (*own, *alike) if at < len(sizes[name])][:1]:
            changes[symbol] = sizes[name][at]
    return symbols.tied(usual, changes)
