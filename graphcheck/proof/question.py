"""What is to be proved, and the two models' tensors as terms."""

from collections.abc import Sequence
from typing import NamedTuple

from graphcheck.engines.model import Model
from graphcheck.proof import moves
from graphcheck.proof.arithmetic import fitted
from graphcheck.proof.reading import Read, Reader
from graphcheck.proof.refusals import NoRule, Unprovable
from graphcheck.proof.rounding import Unrounding, is_rounded
from graphcheck.proof.sizes import free
from graphcheck.proof.terms import Table, Value

_MOST_COPIED = 2**28


class End(NamedTuple):
    """An input or an output. AFTER's, transposed by `axes`, is in BEFORE's layout."""

    before: str
    after: str
    """Empty for an input that AFTER has dropped."""
    axes: tuple[int, ...] | None = None


class Input(NamedTuple):
    end: End
    shape: tuple[int | str | None, ...] | None
    """Free sizes that have the same name are equal."""


class Question(NamedTuple):
    before: Model
    after: Model
    inputs: Sequence[Input]
    outputs: Sequence[End]

    @property
    def output_names(self) -> tuple[list[str], list[str]]:
        return [end.before for end in self.outputs], [end.after for end in self.outputs]

    def ends(self, *, after: bool) -> tuple[list[str], list[str]]:
        inputs = (each.end.after if after else each.end.before for each in self.inputs)
        return list(filter(None, inputs)), self.output_names[after]

    def new_table(self) -> Table:
        return Table(copies_weights=self.before.size[1] < _MOST_COPIED)

    def reader(self, table: Table, *, after: bool, unrounding: Unrounding | None = None) -> Reader:
        model = self.after if after else self.before
        return _reader_of(model)(model, table, unrounding)

    def read(self, reader: Reader, *, after: bool) -> Read:
        values = {}
        for position, (end, shape) in enumerate(self.inputs):
            sizes = [n if isinstance(n, int) else free(n or (position, at)) for at, n in enumerate(shape or ())]
            dtype = self.before.static(end.before).dtype
            value = reader.table.term("input", [], position, dtype, None if shape is None else sizes).value
            if not after:
                values[end.before] = value
            elif end.after:
                values[end.after] = self._as_after_takes(value, end.after, end.axes, reader)
        return reader.read(values, self.ends(after=after)[1])

    def _as_after_takes(self, value: Value, name: str, axes: tuple[int, ...] | None, reader: Reader) -> Value:
        """The caller has seen to the sizes that AFTER fixes. Converters also add and drop axes of length 1."""
        static = self.after.static(name)
        if static.dtype is not value.dtype and not (reader.unrounding and is_rounded(self.after, name)):
            raise Unprovable(f"the input {name!r} is {value.dtype} before and {static.dtype} after")
        try:
            value = moves.transpose(fitted(value, [None] * len(axes)), moves.undoing(axes)) if axes else value
            is_padded = static.shape is not None and value.shape is not None and len(static.shape) != value.rank
            return moves.reshape(value, [size or 0 for size in static.shape or ()]) if is_padded else value
        except NoRule:
            raise Unprovable(f"the input {name!r} has another shape after") from None

    def in_befores_layout(self, end: End, value: Value) -> Value:
        is_image = end.axes and (value.shape is None or value.rank == len(end.axes))
        return moves.transpose(fitted(value, [None] * len(end.axes)), end.axes) if is_image and end.axes else value


def _reader_of(model: Model) -> type[Reader]:
    """Each imports its format's libraries."""
    if model.format == "onnx":
        from graphcheck.proof.dialects.onnx import OnnxReader

        return OnnxReader
    if model.format == "tflite":
        from graphcheck.proof.dialects.tflite import TfliteReader

        return TfliteReader
    from graphcheck.proof.dialects.tensorflow import GraphReader

    return GraphReader
