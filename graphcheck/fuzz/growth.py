"""Random graphs that are valid by construction, grown one op at a time.

Each tensor carries bounds on its values, given inputs within `INPUT_BOUND`, so that no op leaves its domain.
Every free size is the same batch size: nothing here pads, slices or joins along one. A slice may be empty.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from graphcheck.errors import GraphcheckError, suggestion
from graphcheck.fuzz.sketch import Pick, Sketch
from graphcheck.ir import FLOATS, Array, Dims, DType, Graph
from graphcheck.ir.cutting import prune
from graphcheck.ops.inference import infer_node
from graphcheck.ops.registry import Refusal
from graphcheck.ops.static import Static
from graphcheck.records import record

T = TypeVar("T")

INPUT_BOUND = 4
DTYPES = (DType.float32, DType.float64, DType.int32, DType.int64)
SPECIAL_NUMBERS = (0.0, 1.0, -1.0, 1e-6, 1e4)
_LARGEST = 1e9
_MOST_ELEMENTS = 2000
_NO_GRAPH = Graph({})


class Unfit(Exception):
    """The op cannot be applied to the tensors at hand."""


@record
class Tensor:
    name: str
    dtype: DType
    dims: Dims
    low: float
    high: float

    @property
    def bound(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def fixed_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.dims) if size is not None]


Grow = Callable[["Grower", str], Tensor]
GROWTH: dict[str, Grow] = {}
"""How to add each op."""


def grows(*ops: str) -> Callable[[Grow], Grow]:
    def register(function: Grow) -> Grow:
        GROWTH.update(dict.fromkeys(ops, function))
        return function

    return register


@record
class Limits:
    ops: tuple[str, ...]
    dtypes: tuple[DType, ...]
    max_ops: int
    max_rank: int
    max_size: int
    free_sizes: bool

    @staticmethod
    def of(
        ops: Collection[str] | None, dtypes: Collection[Any], max_ops: int, max_rank: int, max_size: int, free: bool
    ) -> "Limits":
        for op in ops or ():
            if op not in GROWTH:
                raise GraphcheckError(
                    f"random graphs cannot hold {op!r}{suggestion(op, GROWTH) or '; give an example'}"
                )
        known = {dtype.name: dtype for dtype in DTYPES}
        names = [getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype) for dtype in dtypes]
        if not names or not known.keys() >= set(names):
            raise GraphcheckError(f"dtypes must be some of {', '.join(known)}, not {list(dtypes)}")
        if min(max_ops, max_size, max_rank + 1, len(GROWTH if ops is None else ops)) < 1:
            raise GraphcheckError("a graph needs at least one op, a size of at least 1 and a rank of at least 0")
        listed = tuple(op for op in GROWTH if ops is None or op in ops)
        return Limits(listed, tuple(known[name] for name in names), max_ops, max_rank, max_size, free)


class Grower(Sketch):
    def __init__(self, pick: Pick, limits: Limits) -> None:
        super().__init__(pick)
        self.limits = limits
        self._tensors: list[Tensor] = []
        self._constants: list[Tensor] = []
        self._statics: dict[str, Static] = {}

    def one_of(self, options: Sequence[T]) -> T:
        if not options:
            raise Unfit
        return self.choice(*options)

    def rarely(self) -> bool:
        return self.size(0, 4) == 4

    def extent(self) -> int:
        return self.size(1, self.limits.max_size)

    def axis(self, x: Tensor, axes: Sequence[int] | None = None) -> int:
        """Counted from either end."""
        return self.one_of(range(len(x.dims)) if axes is None else axes) - self.flag() * len(x.dims)

    def tensor(
        self, *, ranks: Sequence[int] = range(6), floats: bool = False, empty: bool = False, where: Any = None
    ) -> Tensor:
        """An existing tensor that fits, the latest by preference, or else a new input. It may be `empty` if so told."""

        def fits(x: Tensor) -> bool:
            usable = len(x.dims) in ranks and (x.is_float or not floats) and (empty or 0 not in x.dims)
            return usable and (where is None or where(x))

        if fitting := [x for x in reversed(self._tensors) if fits(x)]:
            return self.choice(*fitting[:1] * len(fitting), *fitting)
        dtype = self.one_of([dtype for dtype in self.limits.dtypes if dtype in FLOATS or not floats])
        rank = self.one_of([rank for rank in ranks if rank <= self.limits.max_rank])
        dims: list[int | None] = [self.extent() for _ in range(rank)]
        if rank and self.limits.free_sizes and self.rarely():
            dims[0] = None
        made = self._input(tuple(dims), dtype)
        if not fits(made):
            raise Unfit
        return made

    def _input(self, dims: Dims, dtype: DType) -> Tensor:
        self._tensors.append(Tensor(self.operand(dims, dtype), dtype, dims, -INPUT_BOUND, INPUT_BOUND))
        return self._tensors[-1]

    def partner(self, dims: Dims, dtype: DType) -> Tensor:
        """A second operand of that shape: a constant, a tensor that is there already, or a new input."""
        kind = self.size(0, 3)
        if kind < 2 and None not in dims:
            return self.constant(dims, dtype)
        alike = [x for x in self._tensors if (x.dims, x.dtype) == (dims, dtype)]
        return self.choice(*alike) if alike and kind != 3 else self._input(dims, dtype)

    def constant(self, dims: Dims, dtype: DType, low: float = -2, high: float = 2) -> Tensor:
        """Sometimes one that another op reads too, and sometimes of special numbers."""
        alike = [c for c in self._constants if (c.dims, c.dtype) == (dims, dtype) and (low <= 0 or c.low > 0)]
        if alike and self.flag():
            return self.choice(*alike)
        shape = [1 if size is None else size for size in dims]
        value: Array = self.values(shape, low, high, dtype)
        if self.rarely():
            value = np.full(shape, self.one_of([n for n in SPECIAL_NUMBERS if low <= 0 or n > 0])).astype(dtype.numpy)
        span = (float(value.min()), float(value.max())) if value.size else (low, high)
        self._constants.append(Tensor(self.const(value), dtype, dims, *span))
        return self._constants[-1]

    def apply(self, op: str, *operands: Any, span: tuple[float, float], port: int = 0, **attrs: Any) -> Tensor:
        """`span` bounds the result's values."""

        def named(operand: Any) -> Any:
            if isinstance(operand, list) and operand and isinstance(operand[0], Tensor):
                return [each.name for each in operand]
            return operand.name if isinstance(operand, Tensor) else operand

        waits = [self.choice(*self._tensors).name.partition(":")[0]] if self.size(0, 11) == 11 else []
        name = self.outputs(self.op(op, *map(named, operands), controls=waits, **attrs))[port]
        static = self._static(name)
        dims = static.shape
        if dims is None or static.dtype is None or not max(map(abs, span)) <= _LARGEST:
            raise Unfit
        if len(dims) > self.limits.max_rank or math.prod(n for n in dims if n) >= _MOST_ELEMENTS:
            raise Unfit
        return Tensor(name, static.dtype, dims, *span)

    def _static(self, tensor: str) -> Static:
        if tensor not in self._statics:
            node = self.nodes[tensor.partition(":")[0]]
            try:
                inferred = infer_node(node, [*map(self._static, node.inputs)], _NO_GRAPH, strict=True)
            except Refusal:
                raise Unfit from None
            self._statics |= dict(zip(node.outputs, inferred, strict=True))
        return self._statics[tensor]

    def _grown(self) -> Iterator[Tensor]:
        for _ in range(self.limits.max_ops):
            op = self.choice(*self.limits.ops)
            with suppress(Unfit):
                self._tensors.append(GROWTH[op](self, op))
                yield self._tensors[-1]
                # Asking after each op, rather than for a count, lets shrinking delete an op from the middle.
                if not self.size(0, self.limits.max_ops - 1):
                    return

    def grow(self) -> Graph | None:
        """None if no op that was drawn found operands."""
        made = [x.name for x in self._grown()]
        read = {tensor for x in made for tensor in self.nodes[x.partition(":")[0]].inputs}
        outputs = [name for name in made if name not in read or self.rarely()]
        return prune(self.build(*outputs), outputs) if outputs else None


def span_of(*numbers: float) -> tuple[float, float]:
    return (min(numbers), max(numbers)) if all(map(math.isfinite, numbers)) else (-math.inf, math.inf)
