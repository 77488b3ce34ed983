"""The grids of integer lite ops, and how a rule gets a float tensor's codes on one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from graphcheck.ir import Annotation, Array, DType, Node, Quantization, Range
from graphcheck.ops.lite.quantized import FLOAT_OP, INTEGER_OP, channel_grid, grid_of, operand_grids
from graphcheck.passes.converter.ranges import FIXED_RANGES, range_of
from graphcheck.passes.rewriter import Declined, Rewriter
from graphcheck.records import record

NO_RANGE = "has no range"
CODES = "/codes"
"""Ends the name of the integer tensor that stands for a float one."""
KERNEL_RANGES: Mapping[str, Range] = {**FIXED_RANGES, "LogSoftmax": Range(-255 / 16, 0)}


@record
class Grid:
    """A scale and a zero point, as the attributes of a lite op hold them."""

    scale: float
    zero_point: int
    dtype: DType = DType.uint8
    channels: tuple[float, ...] = ()
    """A scale for each place along `axis`. `scale` is then the largest."""
    axis: int = 0

    @staticmethod
    def by_channel(scales: Array | float, axis: int, dtype: DType = DType.int8) -> "Grid":
        channels = tuple(np.asarray(scales, np.float32).tolist())
        return Grid(max(channels), 0, dtype, channels, axis)

    @staticmethod
    def covering(span: Range, dtype: DType = DType.uint8) -> "Grid":
        """Real 0 is always a code. Sixteen-bit grids are symmetric."""
        low, high = min(span.low, 0), max(span.high, 0)
        if dtype is DType.int16:
            return Grid(float(np.float32(max(-low, high) / 2**15)) or 1.0, 0, dtype)
        scale = float(np.float32((high - low) / (255 - span.narrow))) or 1 / 255
        return Grid(scale, min(int(span.narrow - low / scale + 0.5), 255) + int(np.iinfo(dtype.numpy).min), dtype)

    @staticmethod
    def of_conversion(node: Node) -> "Grid":
        return Grid(node["scale"], node["zero_point"], node["T"], node.get("channel_scales", ()), node.get("axis", 0))

    @staticmethod
    def of_operand(node: Node, position: int) -> "Grid":
        found = operand_grids(FLOAT_OP[node.op], node.all_attrs)[position] if node.get("channel_scales") else None
        if found and found.axis is not None:
            return Grid.by_channel(found.scale, found.axis, node["Tcodes"][position])
        return Grid(node["scales"][position], node["zero_points"][position], node["Tcodes"][position])

    @staticmethod
    def of_result(node: Node) -> "Grid":
        return Grid(node["scales"][-1], node["zero_points"][-1], node["Tresult"])

    @property
    def quantization(self) -> Quantization:
        if self.channels:
            return channel_grid(self.channels, self.axis, self.dtype)
        return grid_of(self.scale, self.zero_point, self.dtype)

    @property
    def attrs(self) -> dict[str, Any]:
        """Of a conversion to it or from it."""
        channels = {"channel_scales": self.channels, "axis": self.axis} if self.channels else {}
        return {"scale": self.scale, "zero_point": self.zero_point, "T": self.dtype, **channels}

    def convert(self, op: str, tensor: str, rw: Rewriter) -> str:
        name = f"{tensor.replace(':', '_')}{CODES}" if op == "lite.Quantize" else None
        return rw.op(op, tensor, name=name, **self.attrs)


@record
class Operand:
    tensor: str
    grid: Grid = Grid(0, 0)


def coded(tensor: str, grid: Grid, rw: Rewriter) -> Operand:
    rw.annotate(tensor, quantization=grid.quantization)
    return Operand(tensor, grid)


def integer_op(node: Node, operands: list[Operand], grid: Grid, rw: Rewriter) -> list[str]:
    grids = [*(each.grid for each in operands), grid]
    attrs = {name: value for name, value in node.all_attrs.items() if not name.startswith("_")}
    attrs |= {"channel_scales": grids[1].channels} if grids[1].channels else {}
    made = rw.op(
        INTEGER_OP[node.op],
        [each.tensor for each in operands],
        name=f"{node.name}{CODES}",
        Tresult=grid.dtype,
        results=len(node.outputs),
        scales=[each.scale for each in grids],
        zero_points=[each.zero_point for each in grids],
        **attrs,
    )
    return [coded(tensor, grid, rw).tensor for tensor in rw.outputs(made)]


def storage_of(note: Annotation) -> DType:
    return note.storage if note.storage and note.storage is not DType.float32 else DType.uint8


def recorded_grid(tensor: str, rw: Rewriter, dtype: DType | None = None) -> Grid:
    span, note = range_of(tensor, rw), rw.annotation(tensor)
    if span is None:
        raise Declined(f"{tensor} {NO_RANGE}")
    if dtype:
        return Grid.covering(span, dtype)
    # Weights that are free to choose avoid code 0, which some fast kernels cannot take twice in a row.
    return Grid.covering(span if note.range else replace(span, narrow=True), storage_of(note))


def as_codes(tensor: str, rw: Rewriter, wanted: Grid | None = None) -> Operand:
    if rw.dtype(tensor) is not DType.float32:
        return Operand(tensor)
    if decoded := rw.find_producer(tensor, "lite.Dequantize"):
        held = Operand(decoded.inputs[0], Grid.of_conversion(decoded))
        if wanted in (None, held.grid):
            return held
        change = Node(f"{rw.root.name}/operand", "Identity", attrs={"T": DType.float32})
        return Operand(integer_op(change, [held], wanted or held.grid, rw)[0], wanted or held.grid)
    grid = wanted or recorded_grid(tensor, rw)
    if (value := rw.find_constant(tensor)) is not None:
        codes = grid.quantization.encode(value.astype(np.float64), grid.dtype)
        return coded(rw.const(codes, name=f"{tensor.replace(':', '_')}{CODES}"), grid, rw)
    done = (each for each in rw.readers(tensor) if each.op == "lite.Quantize" and Grid.of_conversion(each) == grid)
    return coded(next((each.name for each in done), "") or grid.convert("lite.Quantize", tensor, rw), grid, rw)
