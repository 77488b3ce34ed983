"""An ONNX model to try, and the inputs to try it on."""

import itertools
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from graphcheck.engines.model import Values
from graphcheck.fuzz.onnx_graphs.draft import Tensor, all_nodes
from graphcheck.fuzz.onnx_graphs.shrinking import SIMPLER
from graphcheck.fuzz.screen import Domain
from graphcheck.ir import Array
from graphcheck.records import record
from graphcheck.verify.policy import POLICY

_MOST_LANDMARKS = 4
"""Elements in a constant whose values are tried as inputs."""


@record
class OnnxExample:
    graph: onnx.ModelProto
    domain: Domain = None
    parts: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """For each tensor of a motif, what that was drawn from."""

    @property
    def ops(self) -> list[str]:
        return [node.op_type for node in all_nodes(self.graph)]

    @property
    def has_casts(self) -> bool:
        return any(op.startswith("Cast") for op in self.ops)


def _simpler(
    simplify: Callable[[onnx.ModelProto], Iterator[onnx.ModelProto]], example: OnnxExample
) -> Iterator[tuple[Hashable, OnnxExample]]:
    for model in simplify(example.graph):
        yield model.SerializeToString(), replace(example, graph=model, parts={})


SHRINKS = [partial(_simpler, each) for each in SIMPLER]


class _Recipe(NamedTuple):
    scale: float | None
    """Of the floats. With None they lie at and around the model's constants."""
    integers: tuple[int, int]
    sizes: tuple[int, ...]
    """For the named free sizes in turn. Those with no name take the first."""
    overrides: str = ""
    """NumPy's kinds of the inputs that get another value than their default."""
    has_specials: bool = False


_RECIPES = (
    _Recipe(1.0, (0, 1), (2, 3)),
    _Recipe(4.0, (-4, 4), (2, 3), overrides="fb"),
    _Recipe(None, (-12, 12), (3, 2)),
    _Recipe(1e-3, (0, 3), (1, 1)),
    _Recipe(100.0, (-400, 400), (5, 4)),
)
TINY, HUGE = 3, 4
"""Their places among the inputs."""
_WIDE = _Recipe(4.0, (-(2**35), 2**35), (2, 3))
"""Shows a conversion that wraps or rounds."""
_UNEVEN = _Recipe(1.0, (0, 3), (3, 2))
"""Here every other size with no name is 1, since two of them need only broadcast."""
_OTHER_INTEGERS = _Recipe(1.0, (0, 3), (2, 3), overrides="iu")
"""Apart from the floats, since another shape or axis may not run."""
_SPECIAL = _Recipe(1.0, (0, 3), (2, 3), has_specials=True)


def feeds_for(example: OnnxExample) -> list[Values]:
    """The first is an ordinary one. There are none unless every input is a tensor of numbers or flags, with a rank."""
    model = example.graph
    inputs = [tensor for each in model.graph.input if (tensor := Tensor.of(each.name, each.type))]
    if len(inputs) < len(model.graph.input) or any(each.dtype.kind not in "fiub" for each in inputs):
        return []
    defaults = {each.name: each for each in model.graph.initializer}
    names = sorted({size for each in inputs for size in each.shape if isinstance(size, str)})
    recipes = [*_RECIPES, *[_WIDE] * example.has_casts]
    recipes += [_UNEVEN] * 2 * (sum(each.shape.count(None) for each in inputs) > 1)
    recipes += [_OTHER_INTEGERS] * any(each.name in defaults and each.dtype.kind in "iu" for each in inputs)
    specials = {x.name: found for x in inputs if x.is_float and (found := _specials_tested(model, x.name))}
    recipes += [_SPECIAL] * bool(specials and not example.domain)
    all_feeds = list[Values]()
    # Each input has its own, so that shrinking away one leaves the values of the others.
    sources = {x.name: np.random.default_rng(zlib.crc32(x.name.encode())) for x in inputs}
    for turn, recipe in enumerate(recipes):
        sizes = dict(zip(names, itertools.cycle(recipe.sizes), strict=False))
        unnamed = itertools.cycle((1, 3)[:: (-1) ** turn] if recipe is _UNEVEN else recipe.sizes[:1])
        feeds = {}
        for x in inputs:
            if x.name not in defaults:
                shape = [size if isinstance(size, int) else sizes[size] if size else next(unnamed) for size in x.shape]
                feeds[x.name] = _values(sources[x.name], x, shape, recipe, turn, example)
                if recipe.has_specials and x.name in specials:
                    feeds[x.name].flat[::2] = specials[x.name]
            elif x.dtype.kind in recipe.overrides:
                feeds[x.name] = _other_than(numpy_helper.to_array(defaults[x.name]), sources[x.name], example.domain)
        all_feeds.append(feeds)
    return all_feeds


def _other_than(default: Array, rng: np.random.Generator, domain: Domain) -> Array:
    if default.dtype.kind == "f":
        return np.asarray(rng.uniform(*domain, default.shape) if domain else default * 1.5 + 0.25, default.dtype)
    # No divisor becomes 0.
    return np.asarray(~default if default.dtype.kind == "b" else np.where(default == -1, 1, default + 1), default.dtype)


def _specials_tested(model: onnx.ModelProto, name: str) -> list[float]:
    """The values that an input is only tested for and replaced at. What other ops make of those is not settled."""
    readers = {node.op_type for node in all_nodes(model) if name in node.input}
    tested = {"IsNaN": [np.nan], "IsInf": [np.inf, -np.inf]}
    return (
        [value for op in sorted(readers - {"Where"}) for value in tested[op]] if readers <= {*tested, "Where"} else []
    )


@np.errstate(all="ignore")
def _values(
    rng: np.random.Generator, x: Tensor, shape: list[int], recipe: _Recipe, turn: int, example: OnnxExample
) -> Array:
    values: Array | bool
    if x.dtype.kind == "b":
        values = rng.random(shape) < 0.5 if shape else turn % 2 == 0
    elif x.dtype.kind != "f":
        limits = np.iinfo(x.dtype)
        values = rng.integers(max(recipe.integers[0], limits.min), min(recipe.integers[1], limits.max) + 1, shape)
    elif example.domain:
        values = rng.uniform(*example.domain, shape)
    elif recipe.scale:
        values = rng.normal(0, recipe.scale, shape)
        values = np.round(values, 5 if recipe.scale < 1 else 2)
    else:
        values = rng.choice(_landmarks(example.graph), shape)
    return np.asarray(values).astype(x.dtype)


def _landmarks(model: onnx.ModelProto) -> Array:
    small = (each for each in model.graph.initializer if np.prod(each.dims) <= _MOST_LANDMARKS)
    constants = [value.ravel() for each in small if (value := numpy_helper.to_array(each)).dtype.kind == "f"]
    numbers = np.concatenate([[0, 0, 1, -1, 6, -3], *constants])
    # As a query and a key, a mask's value gives scores whose rounding alone decides a softmax.
    most = POLICY.mask if any(node.op_type.endswith("Softmax") for node in all_nodes(model)) else np.inf
    return np.asarray(numbers[np.abs(numbers) < most])
