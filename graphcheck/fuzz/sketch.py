"""Patterns: small graphs on which a pass fires, or just fails to, drawn from any source of choices.

Tests draw them from a seed, and the fuzzer from Hypothesis. The fuzzer adds what could surround any pattern
(producers, extra readers, fetched interiors, control edges, shared constants), so a pattern holds only its own part.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, TypeVar

import numpy as np

from graphcheck.ir import Annotation, Array, DType, Graph, GraphBuilder
from graphcheck.passes.pipeline import run_pipeline
from graphcheck.records import record

T = TypeVar("T")
Pick = Callable[[int], int]
"""Picks an index below its argument. Shrinking moves towards 0, so list the simplest option first."""


class Sketch(GraphBuilder):
    def __init__(self, pick: Pick, near_miss: str | None = None) -> None:
        super().__init__()
        self._pick = pick
        self._near_miss = near_miss
        self._annotations: dict[str, Annotation] = {}
        self.arguments: dict[str, Any] = {}
        """The arguments to run the pass with."""
        self.needs_data = False
        """Whether the pass calibrates on sample inputs."""

    def choice(self, *options: T) -> T:
        return options[self._pick(len(options))]

    def flag(self) -> bool:
        return self.choice(False, True)

    def size(self, low: int = 1, high: int = 4) -> int:
        return low + self._pick(high - low + 1)

    def shape(self, min_rank: int = 1, max_rank: int = 4) -> tuple[int, ...]:
        return tuple(self.size() for _ in range(self.size(min_rank, max_rank)))

    def miss(self, name: str) -> bool:
        """Whether this is the near miss of that name, on which the pass must not fire."""
        return name == self._near_miss

    def values(self, shape: Sequence[int], low: float = -2, high: float = 2, dtype: Any = DType.float32) -> Array:
        """Uniform numbers. For an integer type, `high` is left out."""
        rng = np.random.default_rng([self._pick(1000), len(self.nodes)])
        drawn = np.asarray(rng.uniform(low, high, tuple(shape)))
        numpy_type = DType.of(dtype).numpy
        return np.asarray(np.floor(drawn) if numpy_type.kind in "iu" else drawn).astype(numpy_type)

    def weights(self, shape: Sequence[int], low: float = -2, high: float = 2, dtype: Any = DType.float32) -> str:
        return self.const(self.values(shape, low, high, dtype), dtype)

    def operand(self, shape: Sequence[int | None] | None, dtype: Any = DType.float32) -> str:
        """A tensor that is not constant. Here it is an input; the fuzzer may compute it from one."""
        return self.input(self._names.fresh("x"), shape, dtype)

    def annotate(self, tensor: str, **fields: Any) -> str:
        self._annotations[tensor] = replace(self._annotations.get(tensor, Annotation()), **fields)
        return tensor

    def build(self, *outputs: str, **named: str) -> Graph:
        return super().build(*outputs, **named).but(annotations=dict(self._annotations))


@record
class Drawn:
    graph: Graph
    arguments: Mapping[str, Any]
    data: Sequence[Mapping[str, Array]] = ()


def sample_data(graph: Graph, count: int = 32) -> list[dict[str, Array]]:
    """Normally distributed values for the graph's inputs. A free size is 2."""
    rng = np.random.default_rng(0)
    specs = [(name, graph[name]["shape"].dims or (), graph[name]["dtype"].numpy) for name in graph.inputs]
    return [
        {name: rng.normal(size=[2 if n is None else n for n in dims]).astype(dtype) for name, dims, dtype in specs}
        for _ in range(count)
    ]


@record
class Pattern:
    pass_name: str
    function: Callable[[Sketch], str | Sequence[str]]
    misses: Mapping[str, str] = field(default_factory=dict)
    """For each near miss, part of the reason that the pass gives, or "" if it has nothing to say."""
    prepare: str = ""
    """A pipeline that is run on the sketch first, to bring it into the form that the pass starts from."""

    def draw(self, sketch: Sketch) -> Drawn:
        outputs = self.function(sketch)
        graph = sketch.build(*([outputs] if isinstance(outputs, str) else outputs))
        for applied in run_pipeline(self.prepare, graph):
            graph = applied.graph
        return Drawn(graph, sketch.arguments, sample_data(graph) if sketch.needs_data else ())

    def seeded(self, seed: int, near_miss: str | None = None) -> Drawn:
        return self.draw(Sketch(random.Random(seed).randrange, near_miss))


_patterns: list[Pattern] = []


def pattern(*pass_names: str, misses: Mapping[str, str] | None = None, prepare: str = "") -> Callable[[T], T]:
    """Register `function(g)`, which builds on a Sketch and returns its outputs, as a pattern of each pass."""

    def register(function: Any) -> Any:
        _patterns.extend(Pattern(name, function, misses or {}, prepare) for name in pass_names)
        return function

    return register


def registered_patterns() -> Iterator[Pattern]:
    return iter(_patterns)
