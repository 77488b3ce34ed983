"""Undoing the sharding of an embedding table."""

import numpy as np

from graphcheck.fidelity import EXACT
from graphcheck.ir import Array, DType, Node, node_of
from graphcheck.ops.registry import PASSES_THROUGH, has_trait
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Replacement, Rewriter


@rule(roots={"DynamicStitch", "ParallelDynamicStitch"}, fidelity=EXACT, aliases=("UnpartitionEmbeddingLookup",))
def unpartition_embedding_lookup(node: Node, rw: Rewriter) -> Replacement:
    """Row id // n of shard id % n, looked up shard by shard and stitched -> Gather(interleaved shards, id)."""
    count = node["N"]
    places = _partition(node.inputs[0], rw)
    gathers = [rw.producer(_behind_identities(each, rw), "Gather", "GatherV2") for each in node.inputs[count:]]
    rows = _partition(gathers[0].inputs[1], rw)
    in_order = list(node.inputs[:count]) == places.outputs and [each.inputs[1] for each in gathers] == rows.outputs
    rw.require(in_order, "the partitions are not stitched in order")
    rw.require(places.inputs[1] == rows.inputs[1], "the rows and their places are partitioned differently")
    rw.require(all(_takes_rows(each, rw) for each in gathers), "a shard is not gathered by rows")
    ids = _sharded_ids(rows, count, rw)
    rw.require(_numbers_each(places.inputs[0], ids, rw), "the stitch indices are not 0 to n - 1")
    rw.require_private(*gathers)
    table = _interleaved([rw.constant(each.inputs[0]) for each in gathers], rw)
    return rw.GatherV2(rw.const(table, node["T"]), ids, 0)


def _partition(tensor: str, rw: Rewriter) -> Node:
    return rw.producer(node_of(tensor), "DynamicPartition")


def _behind_identities(tensor: str, rw: Rewriter) -> str:
    while (node := rw.find_producer(tensor)) and has_trait(node.op, PASSES_THROUGH) and not node.stateful:
        tensor = node.inputs[0]
    return tensor


def _takes_rows(gather: Node, rw: Rewriter) -> bool:
    return gather.op == "Gather" or (not gather["batch_dims"] and not rw.constant(gather.inputs[2]).any())


def _sharded_ids(rows: Node, count: int, rw: Rewriter) -> str:
    narrowing = rw.find_producer(rows.inputs[1], "Cast")
    quotient = rw.producer(rows.inputs[0], "FloorDiv")
    remainder = rw.producer(narrowing.inputs[0] if narrowing else rows.inputs[1], "FloorMod")
    ids = quotient.inputs[0]
    rw.match(rw.dtype(ids) in (DType.int32, DType.int64) and len(rw.dims(ids)) == 1)
    rw.require(remainder.inputs[0] == ids, "the shard and the row come from different ids")
    divisors = [rw.constant(each.inputs[1]).tolist() for each in (quotient, remainder)]
    rw.require(divisors == [count, count], "the divisor is not the number of shards")
    return ids


def _numbers_each(places: str, ids: str, rw: Rewriter) -> bool:
    if (listed := rw.find_constant(places)) is not None:
        return np.array_equal(listed, np.arange(listed.size))
    start, size, step = rw.producer(places, "Range").inputs
    return (rw.constant(start).item(), rw.producer(size, "Size").inputs[0], rw.constant(step).item()) == (0, ids, 1)


def _interleaved(shards: list[Array], rw: Rewriter) -> Array:
    rw.match(all(shard.ndim and shard.shape[1:] == shards[0].shape[1:] for shard in shards))
    table = np.empty((sum(map(len, shards)), *shards[0].shape[1:]), shards[0].dtype)
    for first, shard in enumerate(shards):
        rw.require(len(shard) == len(table[first :: len(shards)]), "the shards' sizes leave gaps among the ids")
        table[first :: len(shards)] = shard
    return table
