"""A cheap first look at two graphs on a few inputs. Only what it cannot clear goes to the checker."""

import enum
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Values
from graphcheck.errors import GraphcheckError
from graphcheck.ir import FLOATS, INTEGERS, Array, DType, Graph, execution_order
from graphcheck.verify.decide import decide
from graphcheck.verify.ledger import Debt, Entry, Ledger, Outcome
from graphcheck.verify.measures import as_numbers, finite, largest
from graphcheck.verify.noise.floats import Scale, unit_roundoff
from graphcheck.verify.policy import POLICY
from graphcheck.verify.result import Verdict
from graphcheck.verify.side import Side

Domain = tuple[float, float] | None
"""The range that float inputs are confined to, if they are."""

_RECIPES = ((1.0, 2), (1e-3, 3), (100.0, 1), (None, 2))
"""The scale of the floats (None for around the graphs' constants), and the size of free axes."""
_GROSS = 0.01


class Look(enum.IntEnum):
    ALIKE = 0
    UNSURE = 1
    APART = 2
    BLIND = 3
    """They agree, but no output depends on the inputs' values, so more samples would show nothing."""


def _landmarks(graphs: Sequence[Graph]) -> Array:
    literals = (node.literal for graph in graphs for node in graph)
    numbers = [each.array.item() for each in literals if each and each.dtype in FLOATS and each.array.size == 1]
    return np.asarray(np.outer(finite(np.array([0, 1, -1, 6, *numbers], np.float64)), [1, 1.001, 0.999]).ravel())


def feeds_for(graph: Graph, domain: Domain = None, others: Sequence[Graph] = ()) -> Iterator[Values]:
    """The first is an ordinary one. There are none if an input has no rank or holds neither numbers nor flags."""
    specs = {name: (graph.dtype(name), getattr(graph[name].get("shape"), "dims", None)) for name in graph.inputs}
    if any(dims is None or dtype not in (*FLOATS, *INTEGERS, DType.bool) for dtype, dims in specs.values()):
        return
    rng = np.random.default_rng(len(graph))
    for turn, (scale, free) in enumerate(_RECIPES):
        feeds = {}
        values: Array | bool
        for name, (dtype, dims) in specs.items():
            assert dtype is not None
            # Where an input has several free sizes, they differ in the last turn.
            spread = (dims or ()).count(None) > 1 and scale is None
            shape = [free + axis * spread if size is None else size for axis, size in enumerate(dims or ())]
            if dtype is DType.bool:
                values = rng.random(shape) < 0.5 if shape else turn != 1
            elif dtype in INTEGERS:
                values = rng.integers(*((0, 2), (0, 4), (0, 12), (-4, 5))[turn], shape)
            elif domain:
                values = rng.uniform(*domain, shape)
            else:
                values = rng.normal(0, scale, shape) if scale else rng.choice(_landmarks([graph, *others]), shape)
            with np.errstate(all="ignore"):
                feeds[name] = np.asarray(values).astype(dtype.numpy)
        yield feeds


def runs(graph: Graph) -> bool:
    """Whether it gives finite outputs on an ordinary input."""
    for feeds in feeds_for(graph, (0.1, 1)):
        with suppress(GraphcheckError):
            results = GraphModel(graph).run(feeds, graph.outputs).values()
            return all(np.isfinite(value).all() for value in results if value.dtype.kind == "f")
        return False
    return True


def screen(before: GraphModel, after: GraphModel, domain: Domain, *, exact: bool) -> Look:
    """They are alike only if what it saw would earn the verdict *equivalent*."""
    glance = Glance(before.outputs, has_inputs=bool(before.inputs), exact=exact)
    for feeds in feeds_for(before.graph, domain, [after.graph]):
        try:
            expected = before.run(feeds, before.outputs)
        except GraphcheckError:
            continue
        try:
            got = after.run({name: feeds[name] for name in feeds if after.find(name)}, before.outputs)
        except (GraphcheckError, KeyError):
            return Look.APART
        if expected.keys() != got.keys() or Look.APART in glance.add(feeds, expected, got).values():
            return Look.APART
    if glance.is_earned(lambda name: any(e.name in before.inputs for e in execution_order(before.graph, [name]))):
        return Look.ALIKE
    agree = glance.agreed == len(_RECIPES)
    return Look.BLIND if agree and not (_follows_values(before) or _follows_values(after)) else Look.UNSURE


class Glance:
    """The ledger of a few runs."""

    def __init__(self, outputs: Sequence[str], *, has_inputs: bool, exact: bool = False) -> None:
        self._ledger, self._exact = Ledger(outputs, has_inputs=has_inputs), exact

    def add(self, feeds: Values, expected: Values, got: Values, noise: Values | None = None) -> dict[str, Look]:
        """`noise` is how far rounding is known to move each output."""
        index = len(self._ledger.samples)
        self._ledger.owe(index, Debt("", "", main=True))
        looks = {
            name: look_at(value, got[name], self._exact, (noise or {}).get(name)) for name, value in expected.items()
        }
        for name, look in looks.items():
            self._ledger.enter([Entry(name, index, Outcome.AGREED if look is Look.ALIKE else Outcome.UNJUDGED)])
            self._ledger.accounts[name].note(index, feeds, [as_numbers(expected[name])])
        return looks

    @property
    def agreed(self) -> int:
        return len(self._ledger.judged_samples())

    def is_earned(self, follows_inputs: Callable[[str], bool]) -> bool:
        for name, account in self._ledger.accounts.items():
            account.follows_inputs = follows_inputs(name)
        return decide(self._ledger, POLICY).verdict is Verdict.EQUIVALENT


def _follows_values(model: GraphModel) -> bool:
    if all(0 in (model.static(name).shape or ()) for name in model.inputs):
        return False
    return not Side(model, model.inputs, model.outputs).follows_values.keys().isdisjoint(model.outputs)


@np.errstate(all="ignore")
def look_at(expected: Array, got: Array, exact: bool = False, noise: Array | None = None) -> Look:
    if (expected.shape, expected.dtype) != (got.shape, got.dtype):
        return Look.APART
    is_float = expected.dtype.kind == "f"
    if np.array_equal(expected, got) or (is_float and np.array_equal(expected, got, equal_nan=True)):
        return Look.ALIKE
    if exact or not is_float:
        return Look.APART
    is_same = (expected == got) | (np.isnan(expected) & np.isnan(got))
    error = np.where(is_same, 0, np.abs(got.astype(np.float64) - expected))
    tolerance = Scale.of(expected).tolerance(unit_roundoff(expected.dtype), expected.dtype)
    if noise is not None and noise.shape == expected.shape:
        tolerance = tolerance + np.minimum(noise, _GROSS * largest(finite(expected)))
    if (error <= tolerance).all():
        return Look.ALIKE
    is_gross = (error > _GROSS * largest(finite(expected))) | (np.isnan(got) & np.isfinite(expected))
    return Look.APART if is_gross.any() else Look.UNSURE
