"""Sliding windows and data formats: what convolution and pooling share. Arrays here have their channels last."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from graphcheck import limits
from graphcheck.ir import Array, Dims, is_float
from graphcheck.ops.registry import require
from graphcheck.ops.static import Static
from graphcheck.records import record

Ints: TypeAlias = tuple[int, ...]
Pads: TypeAlias = tuple[tuple[int, int], ...]
Item = TypeVar("Item")


def lowest(dtype: np.dtype[Any]) -> Any:
    """What TensorFlow starts a maximum from: the most negative finite value."""
    return np.nextafter(dtype.type(-np.inf), dtype.type(0)) if is_float(dtype) else np.iinfo(dtype).min


@record
class Layout:
    """A `data_format`, with the number of spatial axes."""

    spatial: int
    channels_first: bool = False

    @staticmethod
    def of(data_format: str) -> "Layout":
        require(data_format in ("NHWC", "NCHW", "NDHWC", "NCDHW"), f"the format {data_format} does not run on a CPU")
        return Layout(len(data_format) - 2, data_format[1] == "C")

    def split(self, items: Sequence[Item], what: str = "the input") -> tuple[Item, tuple[Item, ...], Item]:
        """One item for each axis, as those of the batch, the spatial axes and the channels."""
        require(len(items) == self.spatial + 2, f"{what} must have {self.spatial + 2} dimensions, not {len(items)}")
        if self.channels_first:
            return items[0], tuple(items[2:]), items[1]
        return items[0], tuple(items[1:-1]), items[-1]

    def join(self, batch: Item, spatial: Sequence[Item], channels: Item) -> tuple[Item, ...]:
        return (batch, channels, *spatial) if self.channels_first else (batch, *spatial, channels)

    def spatial_part(self, items: Sequence[Item], what: str, neutral: Item) -> tuple[Item, ...]:
        batch, spatial, channels = self.split(items, what)
        require(batch == channels == neutral, f"{what} must be {neutral} for the batch and the channels")
        return spatial

    def dims(self, x: Static) -> Dims:
        """The op fixes the rank, so it is known even where the input's is not."""
        return (None,) * (self.spatial + 2) if x.shape is None else x.shape

    def to_last(self, x: Array) -> Array:
        self.split(x.shape)
        return np.moveaxis(x, 1, -1) if self.channels_first else x

    def from_last(self, x: Array) -> Array:
        return np.moveaxis(x, -1, 1) if self.channels_first else x


NHWC = Layout(2)


@record
class Window:
    """How a filter moves. Each tuple has one entry for each spatial axis."""

    sizes: Ints
    strides: Ints
    dilations: Ints
    padding: str | Pads
    """SAME, VALID, or the amounts before and after."""

    def __post_init__(self) -> None:
        require(min(*self.sizes, *self.strides, *self.dilations) > 0, "sizes, strides and dilations must be positive")

    @staticmethod
    def of(
        sizes: Sequence[int],
        strides: Sequence[int],
        padding: str,
        layout: Layout = NHWC,
        dilations: Sequence[int] = (),
        explicit_paddings: Sequence[int] = (),
    ) -> "Window":
        """From TensorFlow's attributes, which also have entries for the batch and the channels. `sizes` does not."""
        require((padding == "EXPLICIT") == bool(explicit_paddings), "explicit_paddings go with EXPLICIT padding")
        require(min(explicit_paddings, default=0) >= 0, "explicit_paddings must not be negative")
        pairs = list(zip(explicit_paddings[::2], explicit_paddings[1::2], strict=True))
        return Window(
            tuple(sizes),
            layout.spatial_part(strides, "strides", 1),
            layout.spatial_part(dilations, "dilations", 1) if dilations else (1,) * layout.spatial,
            layout.spatial_part(pairs, "explicit_paddings", (0, 0)) if pairs else padding,
        )

    @cached_property
    def is_pointwise(self) -> bool:
        """Whether it meets each element once, alone."""
        return {*self.sizes, *self.strides} == {1} and not any(map(any, self.pads(self.sizes)))

    @cached_property
    def spans(self) -> Ints:
        """How far it reaches, with the gaps that dilation leaves."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations, strict=True))

    def pads(self, sizes: Sequence[int]) -> Pads:
        """The padding around an input of these spatial sizes. SAME puts the odd element after it."""
        if not isinstance(self.padding, str):
            return self.padding
        if self.padding == "VALID":
            return ((0, 0),) * len(self.sizes)
        totals = (
            max(span - (size % stride or stride), 0)
            for size, span, stride in zip(sizes, self.spans, self.strides, strict=True)
        )
        return tuple((total // 2, total - total // 2) for total in totals)

    def output_dims(self, sizes: Dims) -> Dims:
        """The number of positions along each spatial axis, where the input's size is known."""
        stand_ins = [span if size is None else size for size, span in zip(sizes, self.spans, strict=True)]
        counts = self.output_sizes(stand_ins)
        return tuple(None if size is None else count for size, count in zip(sizes, counts, strict=True))

    def output_sizes(self, sizes: Sequence[int]) -> Ints:
        counts = []
        for size, pads, span, stride in zip(sizes, self.pads(sizes), self.spans, self.strides, strict=True):
            reach = size + sum(pads) - span + stride
            require(reach > -stride, f"a window of {span} does not fit in a size of {size}")
            counts.append(max(reach, 0) // stride)
        return tuple(counts)

    def pad(self, x: Array, fill: object = 0) -> Array:
        sizes = x.shape[1:-1]
        pads = self.pads(sizes)
        if not any(map(any, pads)):
            return x
        shape = (len(x), *(size + sum(pair) for size, pair in zip(sizes, pads, strict=True)), x.shape[-1])
        limits.check_tensor(shape, x.itemsize, "the padded input")
        padded = np.empty(shape, x.dtype)
        inside = [slice(None)]
        for size, (before, _) in zip(sizes, pads, strict=True):
            padded[(*inside, slice(before))] = padded[(*inside, slice(before + size, None))] = fill
            inside.append(slice(before, before + size))
        padded[tuple(inside)] = x
        return padded

    def patches(self, x: Array, fill: object = 0) -> Array:
        """A read-only view [batch, *positions, *taps, channels] of `x`, padded with `fill`."""
        positions = self.output_sizes(x.shape[1:-1])
        padded = np.ascontiguousarray(self.pad(x, fill))
        batch_step, *steps, channel_step = padded.strides
        moves = [
            step * by for factors in (self.strides, self.dilations) for step, by in zip(steps, factors, strict=True)
        ]
        shape = (len(x), *positions, *self.sizes, x.shape[-1])
        return as_strided(padded, shape, (batch_step, *moves, channel_step), writeable=False)

    def under(self, tap: Sequence[int], positions: Sequence[int]) -> tuple[slice, ...]:
        """The index into the padded input of all the elements that one tap of the filter meets."""
        starts = (index * dilation for index, dilation in zip(tap, self.dilations, strict=True))
        spans = zip(starts, positions, self.strides, strict=True)
        return (slice(None), *(slice(start, start + count * stride, stride) for start, count, stride in spans))
