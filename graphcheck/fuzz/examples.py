"""What the fuzzer tries, and the Hypothesis strategies that draw it."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from hypothesis import reject
from hypothesis import strategies as st

import graphcheck.fuzz.patterns
import graphcheck.fuzz.vocabulary  # noqa: F401
from graphcheck.fidelity import ANNOTATION, EXACT, ROUNDING
from graphcheck.fuzz.edits import Edit, edited, shapes_agree, sizes_in
from graphcheck.fuzz.growth import DTYPES, Grower, Limits
from graphcheck.fuzz.screen import Domain, runs
from graphcheck.fuzz.sketch import Pattern, Pick, Sketch, registered_patterns
from graphcheck.fuzz.surroundings import STRUCTURAL, SURROUNDINGS
from graphcheck.fuzz.variation import OF_SIZE, VARIATIONS
from graphcheck.ir import Array, DType, Graph
from graphcheck.ir.signatures import is_tensorflow_op
from graphcheck.ir.validation import problems
from graphcheck.passes.driver import Step
from graphcheck.passes.pipeline import parse_pipeline
from graphcheck.passes.registry import PASSES, Pass
from graphcheck.records import record

T = TypeVar("T")

MOSTLY_FLOAT32 = (*[DType.float32] * 5, *DTYPES)
_LARGEST_SIZE = 64
_USUAL = Limits.of(None, MOSTLY_FLOAT32, max_ops=8, max_rank=5, max_size=4, free=True)


@record
class Example:
    graph: Graph
    steps: tuple[Step, ...] = ()
    """The passes to run on it. Another tool has none."""
    data: Sequence[Mapping[str, Array]] = ()
    """For passes that calibrate."""
    domain: Domain = None
    near_miss: str | None = None
    """Set if the pass must decline it."""

    @property
    def ops(self) -> list[str]:
        return [node.op for node in self.graph]


def from_picks(build: Callable[[Pick], T]) -> st.SearchStrategy[T]:
    """Picks from `st.randoms` shrink like any others. Had each its own strategy, Hypothesis would spend most examples
    on copying one pick over another."""

    @st.composite
    def picked(draw: st.DrawFn) -> T:
        random = draw(st.randoms(use_true_random=False))
        return build(lambda count: random.randrange(count) if count > 1 else 0)

    return picked()


def random_graph(pick: Pick, limits: Limits = _USUAL) -> Graph:
    graph = Grower(pick, limits).grow()
    if graph is None:
        reject()
    return graph


def works(graph: Graph) -> bool:
    return not any(problems(graph)) and shapes_agree(graph) and runs(graph)


def variation(pick: Pick, example: Graph, *, tame: bool = False) -> Graph:
    """If `tame`, the example's ops and numbers stay, since a pass's assumption may rest on them."""
    varied = edited(example, pick, OF_SIZE if tame else VARIATIONS, (0, 1, 1, 1, 2, 3)[pick(6)], works)
    return edited(varied, pick, STRUCTURAL if tame else SURROUNDINGS, (0, 0, 1, 2)[pick(4)], works)


class _Surrounded(Sketch):
    def __init__(self, pick: Pick, near_miss: str | None, edits: Sequence[Edit]) -> None:
        super().__init__(pick, near_miss)
        # Only on a bare near miss is firing a fault by itself.
        self._edits, self._counts = edits, (0, 0, 0, 1, 2) if near_miss else (0, 1, 1, 2, 3)
        self.is_bare = True

    def build(self, *outputs: str, **named: str) -> Graph:
        bare = super().build(*outputs, **named)
        graph = edited(bare, self._pick, self._edits, self.choice(*self._counts), lambda _: True)
        self.is_bare = graph is bare
        return graph


def _surroundings_for(pass_: Pass) -> Sequence[Edit]:
    return STRUCTURAL if pass_.assumption or pass_.calibrated else SURROUNDINGS


def patterns_of(pass_: Pass) -> list[Pattern]:
    return [pattern for pattern in registered_patterns() if pattern.pass_name == pass_.name]


def pattern_example(pick: Pick, patterns: Sequence[Pattern]) -> Example:
    """Two in five are near misses."""
    cases: list[tuple[Pattern, str | None]] = [(pattern, miss) for pattern in patterns for miss in pattern.misses]
    if not cases or pick(5) < 3:
        cases = [(pattern, None) for pattern in patterns]
    pattern, miss = cases[pick(len(cases))]
    pass_ = PASSES[pattern.pass_name]
    sketch = _Surrounded(pick, miss, _surroundings_for(pass_))
    drawn = pattern.draw(sketch)
    step = Step.of(pass_(**drawn.arguments))
    return Example(drawn.graph, (step,), drawn.data, near_miss=miss if sketch.is_bare else None)


def graph_for_any_tool(pick: Pick) -> Graph:
    """A random graph, or one of the patterns that tools like ours look for, if it is small and plain TensorFlow."""
    if pick(2):
        graph = pattern_example(pick, [each for each in registered_patterns() if not each.prepare]).graph
        is_plain = all(is_tensorflow_op(node.op) and not node.stateful for node in graph) and not graph.functions
        has_ranks = all(graph[name]["shape"].dims is not None for name in graph.inputs)
        if is_plain and has_ranks and max(sizes_in(graph), default=0) <= _LARGEST_SIZE and works(graph):
            return graph.but(annotations={})
    return random_graph(pick)


def can_run_anywhere(pass_: Pass) -> bool:
    """Whether it needs no arguments and promises the same model, whatever came before it."""
    conditional = pass_.required_parameters or pass_.assumption or pass_.changes_interface or pass_.calibrated
    return pass_.fidelity in (EXACT, ROUNDING, ANNOTATION) and not conditional


def order_example(pick: Pick, passes: Sequence[Pass]) -> Example:
    """Some of `passes` in a random order, on a random graph or on the pattern of one of them."""
    patterns = [pattern for pattern in registered_patterns() if PASSES[pattern.pass_name] in passes]
    graph = pattern_example(pick, patterns).graph if patterns and pick(2) else random_graph(pick)
    ops = {node.op for node in graph}
    # A rule for an op that is not there yet only gets its turn if an earlier pass makes one.
    likely = [each for each in passes if not each.roots or each.roots & ops] or passes
    pools = [likely, likely, likely, passes]
    steps = [Step.of((pool := pools[pick(4)])[pick(len(pool))]) for _ in range(2 + pick(6))]
    return Example(graph, (*steps, *parse_pipeline(("", "", "deploy", "lite")[pick(4)])))
