"""Resolving an SVDF layer. The names of its weights propose a cluster, and its structure has to confirm it."""

import itertools
import math
import re
from typing import Any

import numpy as np

from graphcheck.fidelity import ROUNDING
from graphcheck.ir import Array, Node
from graphcheck.ir.variables import ASSIGNS
from graphcheck.ops.layouts import LAYOUT_OPS, comes_out_as, numbered, sent_through
from graphcheck.passes.clusters import Cluster
from graphcheck.passes.converter.lite_forms import ADDS, require_float32
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Rewriter
from graphcheck.records import record

_FEATURE, _TIME, _BIAS = "SVDF_weights_feature", "SVDF_weights_time", "SVDF_bias"
_PART = re.compile(r"/part_(\d+)", re.IGNORECASE)
_BATCH_MATMULS = ("BatchMatMul", "BatchMatMulV2")


@record
class _Stored:
    """How a tensor of weights is put together: parts, perhaps a Concat of them, and then changes of layout."""

    parts: list[Node]
    concat: Node | None
    chain: list[Node]

    @staticmethod
    def behind(tensor: str, rw: Rewriter) -> "_Stored":
        chain: list[Node] = []
        while node := rw.find_producer(tensor, *LAYOUT_OPS):
            chain.insert(0, node)
            tensor = node.inputs[0]
        concat = rw.find_producer(tensor, "ConcatV2", "Concat")
        parts = []
        for part in _joined(concat)[0] if concat else [tensor]:
            while node := rw.find_producer(part, "Identity", "ReadVariableOp"):
                part = node.inputs[0]
            parts.append(rw.node(part))
        return _Stored(parts, concat, chain)

    def is_named(self, stem: str) -> bool:
        return all(part.name.startswith(stem) for part in self.parts)

    def merged(self, rw: Rewriter) -> Array:
        numbers = {part.name: int(found[1]) if (found := _PART.search(part.name)) else 0 for part in self.parts}
        names = [part.name for part in self.parts]
        ordered = sorted(names, key=numbers.__getitem__)
        rw.require(names == ordered, f"the parts of {names[0]} are not joined in numeric order")
        values = [rw.constant(name) for name in ordered]
        if self.concat:
            axis = rw.constant(_joined(self.concat)[1]).item()
            rw.require(axis in (0, -values[0].ndim), f"the parts of {names[0]} are not joined along axis 0")
        whole = sent_through(np.concatenate(values) if self.concat else values[0], self.chain, rw.find_constant)
        return rw.decline(f"the layout of {names[0]} is not constant") if whole is None else whole


def _joined(concat: Node) -> tuple[tuple[str, ...], str]:
    """A Concat's parts and its axis."""
    return (concat.inputs[:-1], concat.inputs[-1]) if concat.op == "ConcatV2" else (concat.inputs[1:], concat.inputs[0])


@record
class _Memory:
    """The memory is [filters, batch, steps]."""

    old: str
    new: str
    write: Node | None
    batch: int
    """A size to try layouts with. For a free batch, it is one that cannot be mistaken for the number of filters."""
    steps: int


@rule(roots={"MatMul", "Conv2D"}, fidelity=ROUNDING, aliases=("SvdfCluster",))
def resolve_svdf_cluster(node: Node, rw: Rewriter) -> None:
    """The ops around SVDF_weights_feature, SVDF_weights_time and SVDF_bias -> Svdf, with the same memory."""
    stored = _Stored.behind(node.inputs[1], rw)
    scope, proposed, _ = stored.parts[0].name.partition(_FEATURE)
    rw.match(proposed)
    rw.require(stored.is_named(scope + _FEATURE), "the feature weights have parts of another layer")
    require_float32(node, rw)
    cluster = Cluster(rw)
    x, feature = _projection(node, stored.merged(rw), rw)
    memory = _memory(node, len(feature), cluster, rw)
    product, time = _time_filter(memory, scope, len(feature), cluster, rw)
    y, rank = _units(product, memory.batch, len(feature), cluster, rw)
    y, bias = _bias(y, scope, len(feature) // rank, cluster, rw)
    activation = cluster.find_reader(y, "Relu", "Relu6")
    y = cluster.add(activation).name if activation else y

    stores = [(_FEATURE, np.ascontiguousarray(feature)), (_TIME, time), *((_BIAS, each) for each in bias)]
    weights = [rw.const(value, name=f"{scope}{name}/merged") for name, value in stores]
    state = rw.Reshape(rw.Transpose(memory.old, (1, 0, 2)), (-1, time.size))
    attrs: dict[str, Any] = {"Rank": rank, "ActivationFunction": activation.op if activation else "None"}
    svdf = rw.op("lite.Svdf", x, *weights[:2], weights[2:], state, name=f"{scope}Svdf", **attrs)
    results = {y: svdf, memory.new: rw.Transpose(rw.Reshape(f"{svdf}:1", (-1, *time.shape)), (1, 0, 2))}
    if memory.write:
        results[memory.write.name] = rw.copy_with_input(memory.write, 1, results[memory.new])
        results[y] = rw.Identity(svdf, controls=[results[memory.write.name]])
    cluster.replace(results, read_by_all=[node.inputs[0], memory.old])


def _next(tensor: str, what: str, ops: tuple[str, ...], cluster: Cluster, rw: Rewriter) -> Node:
    found = [each for each in rw.readers(tensor) if rw.find_producer(each.name, *ops)]
    return cluster.add(found[0]) if found else rw.decline(f"{tensor} does not go on to {what}")


def _projection(node: Node, weights: Array, rw: Rewriter) -> tuple[str, Array]:
    """The frame as [batch, depth], and the feature weights as [filters, depth]."""
    x = node.inputs[0]
    rw.require(weights.size and weights.ndim == (2 if node.op == "MatMul" else 4), "the feature weights are malformed")
    if node.op == "MatMul":
        return rw.Transpose(x, (1, 0)) if node["transpose_a"] else x, weights if node["transpose_b"] else weights.T
    plain = (node["padding"], node["data_format"], set(node["dilations"])) == ("VALID", "NHWC", {1})
    rw.require(plain and rw.dims(x)[1:] == weights.shape[:3], "the convolution does not cover exactly one frame")
    return rw.Reshape(x, (-1, math.prod(weights.shape[:3]))), weights.reshape(-1, weights.shape[3]).T


def _memory(projection: Node, filters: int, cluster: Cluster, rw: Rewriter) -> _Memory:
    chain = cluster.add_all(cluster.follow(projection.name, *LAYOUT_OPS))
    newest = [projection, *chain][-1].name
    concat = _next(newest, "a Concat with the memory", ("ConcatV2", "Concat"), cluster, rw)
    parts, axis = _joined(concat)
    rw.require(parts[1:] == (newest,) and rw.constant(axis).item() in (2, -1), "the new frame is not appended last")
    shift = rw.find_producer(parts[0], "StridedSlice", "Slice") or rw.decline("the memory is not shifted")
    old = cluster.add(shift).inputs[0]
    dims = rw.dims(old)
    rw.require(len(dims) == 3 and dims[0] == filters and dims[2], "the memory is not [filters, batch, steps]")
    batch = dims[1] or next(size for size in itertools.count(11) if math.gcd(size, filters) == 1)
    held, frame = numbered((filters, batch, dims[2] or 0)), numbered((batch, filters))
    rw.require(comes_out_as(held[..., 1:], held, [shift], rw.find_constant), "the memory does not move by one step")
    made = frame if projection.op == "MatMul" else frame[:, None, None]
    rw.require(comes_out_as(frame.T[..., None], made, chain, rw.find_constant), "the new frame is not one per filter")
    writes = (each for each in rw.readers(concat.name) if each.op in ASSIGNS and each.inputs[1] == concat.name)
    return _Memory(
        old, concat.name, next((each for each in writes if _is_awaited(each, rw)), None), batch, dims[2] or 0
    )


def _is_awaited(write: Node, rw: Rewriter) -> bool:
    """Whether the time filter runs after it. Any other write stays outside, so the result does not come to need it."""
    return any(
        follows or write.name in each.controls
        for tensor, follows in _copies(write.inputs[1], write, rw)
        for each in rw.readers(tensor)
        if each.op in _BATCH_MATMULS
    )


def _copies(new: str, write: Node | None, rw: Rewriter) -> list[tuple[str, bool]]:
    """The tensors that hold the new memory, the variable just after the write included, and which follow the write."""
    found = [(new, False)]
    if write:
        reads = (each for each in rw.readers(write.inputs[0]) if each.op == "ReadVariableOp")
        found += [(t, True) for t in (*write.outputs, *(each.name for each in reads if each.controls == (write.name,)))]
    for tensor, follows in found:
        passing = (each for each in rw.readers(tensor) if each.op == "Identity")
        found += [(each.name, follows or bool(write and write.name in each.controls)) for each in passing]
    return found


def _time_filter(memory: _Memory, scope: str, filters: int, cluster: Cluster, rw: Rewriter) -> tuple[str, Array]:
    """The product, and the time weights as [filters, steps]."""
    copies = _copies(memory.new, memory.write, rw)
    used = next((t for t, _ in copies if any(each.op in _BATCH_MATMULS for each in rw.readers(t))), memory.new)
    product = _next(used, "a batched MatMul", _BATCH_MATMULS, cluster, rw)
    while rw.node(used).op == "Identity":
        used = cluster.producer(used).inputs[0]
    cluster.add(rw.node(used))
    if memory.write:
        cluster.add(memory.write)
    stored = _Stored.behind(product.inputs[1], rw)
    rw.require(stored.is_named(scope + _TIME), f"the memory is not weighed by {scope}{_TIME}")
    rw.require(not product["adj_x"], "the memory is transposed")
    time = stored.merged(rw)
    expected = (filters, 1, memory.steps) if product["adj_y"] else (filters, memory.steps, 1)
    rw.require(time.shape == expected, "the time weights are not one for each filter and step")
    return product.name, time.reshape(filters, -1)


def _units(product: str, batch: int, filters: int, cluster: Cluster, rw: Rewriter) -> tuple[str, int]:
    """The sums over each unit's filters as [batch, units], and the rank."""
    reshape = _next(product, "a Reshape to [units, rank, -1]", ("Reshape",), cluster, rw)
    sizes = rw.constant(reshape.inputs[1]).tolist()
    fits = len(sizes) == 3 and min(sizes[:2]) > 0 and sizes[0] * sizes[1] == filters
    rw.require(fits, "the filters are not reshaped to [units, rank, -1]")
    summed = _next(reshape.name, "a Sum over the rank", ("Sum",), cluster, rw)
    rw.require(rw.constant(summed.inputs[1]).ravel().tolist() in ([1], [-2]), "the Sum is not over the rank")
    chain = [summed, *cluster.follow(summed.name, *LAYOUT_OPS)]
    sums = numbered((sizes[0], batch))
    made = sums[:, None] if summed["keep_dims"] else sums
    # What follows the layer may change the layout again.
    while chain and not comes_out_as(sums.T, made, chain[1:], rw.find_constant):
        chain.pop()
    rw.require(chain, "the result is not transposed to [batch, units]")
    return cluster.add_all(chain or [summed])[-1].name, sizes[1]


def _bias(y: str, scope: str, units: int, cluster: Cluster, rw: Rewriter) -> tuple[str, list[Array]]:
    """Anything else that is added is not the layer's, and stays behind it."""
    add = cluster.find_reader(y, "BiasAdd", *ADDS)
    stored = add and _Stored.behind(add.inputs[add.inputs[0] == y], rw)
    if not add or not stored or not stored.is_named(scope + _BIAS):
        return y, []
    bias = stored.merged(rw)
    rw.require(bias.shape in ((units,), (1, units)), "the bias is not one for each unit")
    return cluster.add(add).name, [bias.ravel()]
