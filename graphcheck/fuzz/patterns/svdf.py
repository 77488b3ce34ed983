"""SVDF layers as TensorFlow models spell them."""

from typing import Any

import numpy as np

from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import Array
from graphcheck.records import record


@record
class Layer:
    scope: str
    depth: int
    units: int
    rank: int
    steps: int
    parts: int = 1

    @property
    def filters(self) -> int:
        return self.units * self.rank


def _stored(g: Sketch, name: str, value: Array, parts: int) -> str:
    if parts == 1:
        return g.const(value, name=name)
    axis = int(g.miss("columns") and value.ndim == 2)
    names = [f"{name}/part_{number}" for number in range(parts)]
    if g.miss("foreign part"):
        names[-1] = f"other/{names[-1]}"
    pieces = zip(names, np.array_split(value, parts, axis), strict=True)
    read = [g.Identity(g.const(piece, name=part), name=f"{part}/read") for part, piece in pieces]
    return g.ConcatV2(sorted(read) if g.miss("alphabetical") else read, axis)


def _newest(g: Sketch, layer: Layer, x: str) -> str:
    """The projected frame, as [filters, batch, 1]."""
    shape = (layer.depth, 0 if g.miss("no filters") else layer.filters)
    values = g.values(shape, -1, 1, g.dtype(x))
    weights = _stored(g, f"{layer.scope}/SVDF_weights_feature", values, layer.parts)
    if g.miss("padded") or g.flag():
        frame = g.ExpandDims(g.ExpandDims(x, 2), 1)
        window = {"strides": (1, 1, layer.depth, 1), "padding": "SAME" if g.miss("padded") else "VALID"}
        projected = g.Squeeze(g.Conv2D(frame, g.ExpandDims(g.ExpandDims(weights, 1), 0), **window), squeeze_dims=[1])
    else:
        projected = g.ExpandDims(g.MatMul(x, weights), 1)
    return g.Reshape(projected, (layer.filters, -1, 1)) if g.miss("untransposed") else g.Transpose(projected, (2, 0, 1))


def remembered(g: Sketch, layer: Layer, x: str, memory: str) -> str:
    """The new memory. Like the old, it is [filters, batch, steps]."""
    if g.miss("newest dropped"):
        kept = g.Slice(memory, (0, 0, 0), (-1, -1, layer.steps - 1))
    elif g.flag():
        kept = g.Slice(memory, (0, 0, 1), (-1, -1, -1))
    else:
        kept = g.StridedSlice(memory, (0, 0, 1), (0, 0, 0), (1, 1, 1), begin_mask=3, end_mask=7)
    return g.ConcatV2([kept, _newest(g, layer, x)][:: -1 if g.miss("prepended") else 1], g.choice(2, -1))


def filtered(g: Sketch, layer: Layer, memory: str, controls: tuple[str, ...] = ()) -> str:
    """The layer's result before its activation."""
    scope = f"{layer.scope}0" if g.miss("other scope") else layer.scope
    shape = (1 if g.miss("shared time") else layer.filters, layer.steps)
    time = _stored(g, f"{scope}/SVDF_weights_time", g.values(shape, -1, 1, g.dtype(memory)), layer.parts)
    product = g.BatchMatMulV2(memory, g.ExpandDims(time, 2), adj_x=g.miss("adjoint"), controls=controls)
    grouped = g.Reshape(product, (1, 1, -1) if g.miss("ungrouped") else (layer.units, layer.rank, -1))
    sums = g.Sum(grouped, 0 if g.miss("units summed") else 1)
    y = g.Reshape(sums, (-1, layer.units)) if g.miss("reshaped result") else g.Transpose(sums, (1, 0))
    bias = g.values([1 if g.miss("scalar bias") else layer.units], dtype=g.dtype(memory))
    if g.miss("scalar bias") or g.choice(True, False):
        y = g.op(g.choice("AddV2", "BiasAdd"), y, _stored(g, f"{scope}/SVDF_bias", bias, g.choice(1, layer.parts)))
    return y


def held_layer(g: Sketch, layer: Layer, x: str, batch: int) -> str:
    """With its memory in a variable, in each of the ways in which a model makes the write happen."""
    variable = g.variable(f"{layer.scope}/runtime-memory", np.zeros((layer.filters, batch, layer.steps), np.float32))
    if g.flag():
        new = remembered(g, layer, x, g.ReadVariableOp(variable, dtype="float32"))
        write = g.AssignVariableOp(variable, new)
        if g.flag():
            return filtered(g, layer, g.ReadVariableOp(variable, dtype="float32", controls=[write]))
    else:
        g.nodes[variable] = g.nodes[variable].but(op="VariableV2")
        new = remembered(g, layer, x, g.Identity(variable))
        write = g.Assign(variable, new)
        if g.flag():
            return filtered(g, layer, write)
    return filtered(g, layer, g.Identity(new, controls=[write])) if g.flag() else filtered(g, layer, new, (write,))


def _activated(g: Sketch, y: str) -> str:
    activation = g.choice("Relu", "Relu6", "Tanh", "")
    return g.op(activation, y) if activation else y


@pattern(
    "resolve_svdf_cluster",
    misses={
        "foreign part": "parts of another layer",
        "float64": "float32",
        "alphabetical": "numeric order",
        "columns": "along axis 0",
        "no filters": "malformed",
        "padded": "exactly one frame",
        "prepended": "not appended last",
        "free steps": "not [filters, batch, steps]",
        "newest dropped": "by one step",
        "untransposed": "not one per filter",
        "other scope": "not weighed by cell1/SVDF_weights_time",
        "adjoint": "memory is transposed",
        "shared time": "each filter and step",
        "ungrouped": "[units, rank, -1]",
        "units summed": "not over the rank",
        "reshaped result": "not transposed to [batch, units]",
        "scalar bias": "one for each unit",
        "fetched": "used outside the pattern",
    },
)
def svdf_on_a_fed_memory(g: Sketch) -> list[str]:
    parts = 12 if any(map(g.miss, ("alphabetical", "columns", "foreign part"))) else g.choice(1, 2, 12)
    layer = Layer("cell1", g.size(2, 4) + parts, g.size(2, 4), g.size(1, 3), g.size(2, 4), parts)
    batch = layer.steps if g.miss("adjoint") else g.choice(2, None)
    dtype = "float64" if g.miss("float64") else "float32"
    memory = g.operand((layer.filters, batch, None if g.miss("free steps") else layer.steps), dtype)
    new = remembered(g, layer, g.operand((batch, layer.depth), dtype), memory)
    y = _activated(g, filtered(g, layer, new))
    return [y, *[new] * g.choice(1, 0), *["BatchMatMulV2"] * g.miss("fetched")]


@pattern("resolve_svdf_cluster")
def svdf_on_a_variable(g: Sketch) -> str:
    layer, batch = Layer("svdf", g.size(2, 4), g.size(), g.size(1, 3), g.size(2, 4), g.size(1, 2)), g.size(1, 2)
    return _activated(g, held_layer(g, layer, g.operand((batch, layer.depth)), batch))


@pattern("lower_lite_ops")
def svdf_layer(g: Sketch) -> list[str]:
    batch, depth, units, rank, steps = g.choice(2, None), g.size(), g.size(), g.size(1, 3), g.size()
    weights = [g.weights((units * rank, width)) for width in (depth, steps)]
    bias, state = [g.weights([units])] * g.choice(1, 0), g.operand((batch, units * rank * steps))
    attrs: dict[str, Any] = {"Rank": rank, "ActivationFunction": g.choice("None", "Relu", "Relu6", "Relu1")}
    return g.outputs(g.op("lite.Svdf", g.operand((batch, depth)), *weights, bias, state, **attrs))
