"""Hash tables of scalars. The first version of each op holds a table by two strings, and the second as a resource."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, Shape
from graphcheck.ops.context import Context, boxed
from graphcheck.ops.registry import OPAQUE, op, require
from graphcheck.ops.static import Static, scalar, unknown
from graphcheck.ops.variables import resource_key


@dataclass
class _Table:
    mutable: bool
    filled: bool = False
    entries: dict[Any, Any] = field(default_factory=dict)


def _declare(ctx: Context) -> bytes:
    key = resource_key("table", ctx)
    ctx.state.setdefault(key, _Table(mutable=ctx.node.op.startswith("Mutable")))
    return key.encode()


def _table(handle: Array, ctx: Context) -> _Table:
    table: _Table = ctx.state[handle.flat[-1].decode()]
    return table


@op("HashTable", "MutableHashTable", shape=lambda: (2,), traits={OPAQUE})
def hash_table(*, ctx: Context) -> Array:
    return np.array([b"localhost", _declare(ctx)], object)


@op("HashTableV2", "MutableHashTableV2", shape=scalar, traits={OPAQUE})
def hash_table_v2(*, ctx: Context) -> Array:
    return boxed(_declare(ctx))


def _pairs(keys: Array, values: Array) -> list[tuple[Any, Any]]:
    require(keys.shape == values.shape, "there must be one value for each key")
    return list(zip(keys.ravel().tolist(), values.ravel().tolist(), strict=True))


@op(
    *("InitializeTable", "InitializeTableV2", "LookupTableImport", "LookupTableImportV2"),
    shape=unknown,
    traits={OPAQUE},
)
def fill_table(handle: Array, keys: Array, values: Array, *, ctx: Context) -> None:
    table, pairs = _table(handle, ctx), _pairs(keys, values)
    entries = dict(pairs)
    require(table.mutable or len(set(pairs)) == len(entries), "a key has two different values")
    if table.mutable or not table.filled:
        table.entries, table.filled = entries, True


@op("LookupTableInsert", "LookupTableInsertV2", shape=unknown, traits={OPAQUE})
def insert(handle: Array, keys: Array, values: Array, *, ctx: Context) -> None:
    table = _table(handle, ctx)
    require(table.mutable, "the table cannot be changed")
    table.entries.update(_pairs(keys, values))


def _found_shape(handle: Static, keys: Static, default: Static) -> Shape:
    return keys.shape


@op("LookupTableFind", "LookupTableFindV2", shape=_found_shape, traits={OPAQUE})
def find(handle: Array, keys: Array, default: Array, *, ctx: Context) -> Array:
    table = _table(handle, ctx)
    if not table.mutable and not table.filled:
        raise GraphcheckError("nothing in the model fills its table from constants; feed this node's output instead")
    pairs = _pairs(keys, default if default.ndim else np.broadcast_to(default, keys.shape))
    return np.array([table.entries.get(*pair) for pair in pairs], default.dtype).reshape(keys.shape)


@op("LookupTableSize", "LookupTableSizeV2", shape=scalar, traits={OPAQUE})
def size(handle: Array, *, ctx: Context) -> Array:
    return np.array(len(_table(handle, ctx).entries), np.int64)
