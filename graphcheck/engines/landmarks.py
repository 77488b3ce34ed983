"""The values that an op's attributes single out: keys, thresholds, markers for missing values, and trees' splits."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphcheck.engines.facts import Fact, Role, kind_of
from graphcheck.engines.model import Operation
from graphcheck.ir import Array

_KEYS = {
    "labelencoder": "keys_int64s keys_floats keys_strings keys_tensor classes_strings",
    "categorymapper": "cats_int64s cats_strings",
    "onehotencoder": "cats_int64s cats_strings",
    "tfidfvectorizer": "pool_int64s pool_strings",
    "stringnormalizer": "stopwords",
}
_THRESHOLDS = {
    "imputer": "replaced_value_float replaced_value_int64",
    "binarizer": "threshold",
    "bucketize": "boundaries",
    "thresholdedrelu": "alpha",
    "shrink": "lambd",
}
_TESTS_FOR = {"isnan": (math.nan,), "isinf": (math.inf, -math.inf), "isfinite": (math.nan, math.inf, -math.inf)}
_BENDS_AT_ZERO = "relu relu6 leakyrelu prelu elu selu celu abs sign"
_SUMS = "sum reducesum reducesumsquare reducel1 reducel2 matmul batchmatmul batchmatmulv2 any all"
_LEAVES = "target_weights class_weights leaf_weights target_weights_as_tensor class_weights_as_tensor"
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")


class Split(NamedTuple):
    column: int
    threshold: float
    mode: str
    """Which values take its first branch: LEQ, LT, GTE, GT, EQ or NEQ."""
    takes_missing: bool
    """Whether NaN does."""


class Fork(NamedTuple):
    split: Split
    path: tuple[tuple[Split, bool], ...]
    """The splits above it, each with whether the way is by its first branch."""


def _values(attrs: Mapping[str, Any], names: str) -> list[Any]:
    held = (attrs[name] for name in names.split() if attrs.get(name) is not None)
    found = [each for value in held for each in np.asarray(value, object).ravel().tolist()]
    return [each.encode() if isinstance(each, str) else each for each in found]


def keys(operation: Operation) -> list[float | bytes]:
    """The values of input 0 that it knows by name, or that it may take for those if it ignores letter case."""
    own = _values(operation.attrs, _KEYS.get(kind := kind_of(operation.op), ""))
    words = [each for each in own if isinstance(each, bytes) and kind == "stringnormalizer"]
    return [*own, *(each.swapcase() for each in words if each.swapcase() not in own)]


def entries(operation: Operation) -> dict[float | bytes, object]:
    """What each of its keys stands for: a value, or else a place."""
    own = keys(operation)
    values = _values(operation.attrs, "values_int64s values_floats values_strings values_tensor")
    return dict(zip(own, values if len(values) == len(own) else range(len(own)), strict=True))


def takes_centres(operation: Operation) -> bool:
    """Whether its boxes are centres and sizes, rather than corners."""
    return bool(operation.attrs.get("center_point_box"))


def marks(operation: Operation) -> list[float]:
    """The numbers in input 0 that it treats specially. They may be NaN or infinite."""
    kind = kind_of(operation.op)
    found = [*keys(operation), *_values(operation.attrs, _THRESHOLDS.get(kind, "")), *operation.facts.kinks]
    numbers = [each for each in found if not isinstance(each, bytes)]
    numbers += [-each for each in numbers if kind == "shrink"]
    compares_with_itself = kind in ("equal", "notequal") and len(set(operation.inputs)) == 1
    return [*numbers, *_TESTS_FOR.get("isnan" if compares_with_itself else kind, ())]


def scaling(operation: Operation) -> tuple[Array, Array] | None:
    """The gain and the offset of an op that normalises by its attributes."""
    if Fact.NORMALISES not in operation.facts:
        return None
    gain, mean = (np.array(_values(operation.attrs, name) or [by]) for name, by in (("scale", 1), ("offset", 0)))
    return (gain, -mean * gain) if 1 in (gain.size, mean.size) or gain.size == mean.size else None


def thresholds(operation: Operation) -> list[float]:
    """The numbers in input 0 on whose two sides it has different formulas."""
    kind = kind_of(operation.op)
    found = [*operation.facts.kinks, *_values(operation.attrs, _THRESHOLDS.get(kind, "") * (kind != "imputer"))]
    return [*found, *(-each for each in found if kind == "shrink"), *[0.0] * (kind in _BENDS_AT_ZERO.split())]


def ignored_labels(operation: Operation) -> list[float]:
    """The values of input 1 that a loss leaves out."""
    return _values(operation.attrs, "ignore_index")


def moves_or_sums(operation: Operation) -> bool:
    """Whether it only moves or adds. All runtimes then agree on what it makes of no values, and of a NaN."""
    moves = operation.role in (Role.MOVE, Role.PASS) or operation.facts.hands_on
    return bool(moves) or Fact.READS_SHAPE in operation.facts or kind_of(operation.op) in _SUMS.split()


def _is_forest(operation: Operation) -> bool:
    return kind_of(operation.op).startswith("treeensemble")


def forks(operation: Operation) -> list[Fork]:
    """Every split of a forest on the columns of input 0."""
    if not _is_forest(operation):
        return []
    try:
        return list(_walk(*_forest(operation.attrs)))
    except (IndexError, KeyError, ValueError):
        return []  # Its runtime will say what is wrong with it.


def summed_leaves(operation: Operation) -> tuple[int, float]:
    """How many trees a forest has, and what the sizes of their leaves typically add up to."""
    attrs = operation.attrs
    if not (_is_forest(operation) and (weights := _values(attrs, _LEAVES))):
        return 0, 0.0
    trees = len(set(_values(attrs, "nodes_treeids") or _values(attrs, "tree_roots")))
    averages = _values(attrs, "aggregate_function") in ([b"AVERAGE"], [0])
    return trees, float(np.sqrt(np.square(weights).mean())) * (1 if averages else trees)


def _forest(attrs: Mapping[str, Any]) -> tuple[dict[int, Split], dict[int, tuple[int | None, int | None]]]:
    """The splits by their places in the attributes, and the places of their children."""
    columns, modes = _values(attrs, "nodes_featureids"), _values(attrs, "nodes_modes")
    modes = [each.decode().removeprefix("BRANCH_") if isinstance(each, bytes) else _MODES[each] for each in modes]
    values = _values(attrs, "nodes_values nodes_values_as_tensor nodes_splits")
    missing = _values(attrs, "nodes_missing_value_tracks_true") or [0] * len(modes)
    children = []
    for side in ("true", "false"):
        nodes = _values(attrs, f"nodes_{side}nodeids")
        if trees := _values(attrs, "nodes_treeids"):
            places = {node: at for at, node in enumerate(zip(trees, _values(attrs, "nodes_nodeids"), strict=True))}
            children.append([places.get(node) for node in zip(trees, nodes, strict=True)])
        else:
            leaves = _values(attrs, f"nodes_{side}leafs")
            children.append([None if is_leaf else node for node, is_leaf in zip(nodes, leaves, strict=True)])
    members = iter(_values(attrs, "membership_values"))
    splits = {}
    for at, mode in enumerate(modes):
        if mode == "MEMBER":
            group = list(iter(lambda: each if (each := next(members, math.nan)) == each else None, None))
            values[at], mode = group[0], "EQ"
        if mode != "LEAF":
            splits[at] = Split(columns[at], values[at], mode, bool(missing[at]))
    return splits, {at: (children[0][at], children[1][at]) for at in splits}


def _walk(splits: Mapping[int, Split], children: Mapping[int, tuple[int | None, int | None]]) -> Iterator[Fork]:
    below = {child for pair in children.values() for child in pair}
    pending = [(at, Fork(split, ())) for at, split in splits.items() if at not in below]
    seen = set()
    while pending:
        at, fork = pending.pop()
        yield fork
        for child, is_first in zip(children[at], (True, False), strict=True):
            if child is not None and child in splits and child not in seen:
                seen.add(child)
                pending.append((child, Fork(splits[child], (*fork.path, (fork.split, is_first)))))
