"""The normal form. A tensor is a weighted sum of rearranged terms plus a constant, and a term is an op on tensors.

Both models are read into one table, which gives equal terms the same identity.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from graphcheck.ir import FLOATS, Array, DType, identical
from graphcheck.proof.constants import Classes, Constant, unit_of
from graphcheck.proof.index_maps import IndexMap, in_order
from graphcheck.proof.refusals import NoRule
from graphcheck.proof.sizes import Free, Size, Sizes, fixed, free, typical

FORM = "form"
"""The op of a term that only stands for a `Value`."""
_SAMPLED = 64

Pattern = Sequence[Size | None] | None
"""A shape, with None for a size or a rank of which nothing is known."""


@dataclass(slots=True, eq=False, repr=False)
class Term:
    table: "Table"
    serial: int
    op: Hashable
    operands: tuple["Value", ...]
    """Those that it was first made of."""
    settings: Hashable
    dtype: DType | None
    shape: Sizes | None = None
    weights: Constant | None = None

    def __repr__(self) -> str:
        return f"<{self.serial} {self.op}>"

    @property
    def value(self) -> "Value":
        return Value(self.dtype, self.shape, (Part(self),), sealed=self)


class Part(NamedTuple):
    term: Term
    places: IndexMap | None = None
    """None if the term is read as it is."""
    weight: Constant | None = None

    @property
    def index_map(self) -> IndexMap:
        return self.places or in_order(self.term.shape or ())

    @property
    def rank(self) -> tuple[int, ...]:
        """Its place in a sum."""
        if self.places is None:
            return (self.term.serial,)
        return self.term.serial, typical(self.places.start), *(typical(stride) for _, stride in self.places.pieces)


@dataclass(slots=True, eq=False)
class Value:
    """Only floats have weights, several parts, or both parts and an offset.

    A weight or an offset has either no axes or all of them.
    """

    dtype: DType | None
    shape: Sizes | None
    parts: tuple[Part, ...] = ()
    offset: Constant | None = None
    sealed: Term | None = field(default=None, repr=False)

    @staticmethod
    def of(array: Array, dtype: DType | None = None, error: float = 0.0) -> "Value":
        """`error` is relative."""
        return Value(dtype or DType.of(array.dtype), array.shape, offset=Constant(array, error))

    @staticmethod
    def of_sizes(sizes: Sequence[Size] | Size | Array, dtype: DType | None) -> "Value":
        """Integers of which some may be free sizes."""
        array = np.array(sizes, object)
        if dtype and not any(isinstance(each, Free) for each in array.flat):
            array = array.astype(dtype.numpy)
        return Value(dtype, array.shape, offset=Constant(array))

    @property
    def sizes(self) -> Sizes:
        if self.shape is None:
            raise NoRule
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def is_real(self) -> bool:
        return self.dtype in FLOATS

    @property
    def constant(self) -> Constant:
        """At its full size."""
        if self.parts or self.offset is None:
            raise NoRule
        shape = fixed(self.sizes)
        return (
            self.offset if self.offset.array.shape == shape else self.offset.moved(lambda a: np.broadcast_to(a, shape))
        )

    @property
    def array(self) -> Array:
        """Of a constant that holds no free size."""
        array = self.constant.array
        if array.dtype.hasobject and self.dtype is not None and not self.dtype.numpy.hasobject:
            return np.array(fixed(array.ravel().tolist()), self.dtype.numpy).reshape(array.shape)
        return array

    @property
    def listed(self) -> list[Size]:
        """The elements of an integer constant."""
        array = self.constant.array
        if self.dtype not in (DType.int32, DType.int64):
            raise NoRule
        return list(array.ravel().tolist())

    @property
    def ints(self) -> tuple[int, ...]:
        return fixed(self.listed)

    def made_by(self, op: Hashable) -> Term | None:
        """The term of that op, if this only rearranges one."""
        is_bare = len(self.parts) == 1 and self.offset is None and self.parts[0].weight is None
        return self.parts[0].term if is_bare and self.parts[0].term.op == op else None


class Table:
    def __init__(self, *, copies_weights: bool = True) -> None:
        self.copies_weights = copies_weights
        """Whether what scales a layer's input is folded into its weights, which holds them all a second time."""
        self._terms: dict[Hashable, Term] = {}
        self._classes = Classes()
        self._stored: dict[Hashable, Value] = {}
        self.applied: dict[Hashable, tuple[list[Value] | None, list[Term]]] = {}
        """The results and the risks of each rule, by the op and the very objects that it was applied to."""
        self._ones = {dtype: self._classes.number(Constant(np.ones(())), dtype) for dtype in FLOATS}
        self.layers: dict[Hashable, list[Term]] = {}
        """The terms that have weights, by all else that they consist of."""
        self.bounds: set[tuple[float, float]] = set()
        """Those that anything is clipped to."""
        self.risks: list[Term] = []
        """Each term that could fail to run is added whenever it is asked for."""

    def close(self) -> None:
        """Terms and values refer to each other, so their copies of weights would wait for the garbage collector."""
        for term in self._terms.values():
            term.operands, term.weights = (), None
        vars(self).clear()

    def term(
        self,
        op: Hashable,
        operands: Sequence[Value],
        settings: Hashable,
        dtype: DType | None,
        shape: Pattern,
        *,
        commutes: bool = False,
        may_fail: bool = False,
    ) -> Term:
        """The arguments must settle its elements and their order. It keeps the shape that it was first given."""
        serials = [self.seal(each).serial for each in operands]
        key = op, tuple(sorted(serials) if commutes else serials), settings, dtype
        if (found := self._terms.get(key)) is None:
            found = self._terms[key] = Term(self, len(self._terms), op, tuple(operands), settings, dtype)
            if shape is not None:
                sizes = enumerate(shape)
                found.shape = tuple(free((found.serial, at), may_be_zero=True) if n is None else n for at, n in sizes)
        if may_fail:
            self.risks.append(found)
        return found

    def stored(self, array: Array, dtype: DType | None = None) -> Value:
        """Equal constants are one object, so that what a rewrite has left alone need not be worked out twice."""
        key = dtype, array.dtype, array.shape, array.flat[:_SAMPLED].tobytes()
        if (known := self._stored.get(key)) is None or not identical(known.array, array):
            known = self._stored[key] = Value.of(array, dtype)
        return known

    def seal(self, value: Value) -> Term:
        """The one term for all values that are equal up to the rounding of their constants."""
        if value.sealed is None:
            parts = [(part.term, part.places, self._weight(part.weight, value.dtype)) for part in value.parts]
            offset = value.offset and self._classes.number(value.offset, value.dtype)
            if len(parts) == 1 and parts[0][1:] == (None, None) and offset is None:
                value.sealed = parts[0][0]
            else:
                key = FORM, value.dtype, value.shape, frozenset(Counter(parts).items()), offset
                if (found := self._terms.get(key)) is None:
                    found = self._terms[key] = Term(
                        self, len(self._terms), FORM, (value,), (), value.dtype, value.shape
                    )
                value.sealed = found
        return value.sealed

    def are_same(self, constants: Sequence[Constant], dtype: DType | None) -> bool:
        return len({self._classes.number(each, dtype) for each in constants}) == 1

    def _weight(self, weight: Constant | None, dtype: DType | None) -> int | None:
        if weight is None or dtype is None:
            return None
        number = self._classes.number(weight, dtype)
        return None if number == self._ones[dtype] or weight.is_one(unit_of(dtype)) else number


def summed(parts: Sequence[Part], dtype: DType | None) -> tuple[Part, ...]:
    """In order, and with each rearrangement of a term only once. A slice can make two of them the same."""
    if len(parts) < 2:
        return tuple(parts)
    one, weights = Constant(np.ones(())), dict[Part, Constant | None]()
    for term, places, weight in parts:
        key = Part(term, places)
        weights[key] = (weights[key] or one).plus(weight or one, unit_of(dtype)) if key in weights else weight
    return tuple(sorted((key._replace(weight=weight) for key, weight in weights.items()), key=lambda part: part.rank))


def table_of(*values: Value) -> Table:
    """An op on constants alone is left to the runtime."""
    for value in values:
        if value.parts:
            return value.parts[0].term.table
    raise NoRule


def as_term(value: Value) -> Value:
    """The same value, with nothing left to look into."""
    return table_of(value).seal(value).value
