"""Inputs that are arguments of ops, such as axes, shapes and pads. They are proposed together, and tried by a run."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np

from graphcheck.engines.facts import Fact
from graphcheck.engines.model import Operation, Values
from graphcheck.engines.naming import agree
from graphcheck.engines.needs import RESULT, Want
from graphcheck.errors import GraphcheckError, InvalidModelError, LimitError
from graphcheck.ir import FLOATS, Array, is_float
from graphcheck.verify.interface.flow import Flow, Use
from graphcheck.verify.interface.proposals import Call, propose
from graphcheck.verify.samples.domains import Domain, Rng, Usually
from graphcheck.verify.samples.structured import Choices

_ATTEMPTS, _QUICK_ATTEMPTS = 48, 6
_KEPT = 6
_MOST_ELEMENTS = 16
_MOST_OPERATIONS = 8
_FIRST_MARK = 2
_REAL = (Want.SCALES, Want.REGION)
_PERFECT = (True, True, True)


class Arguments:
    def __init__(self, flow: Flow, uses: Mapping[str, Sequence[Use]], outputs: Sequence[str]) -> None:
        """`uses` has, for each such input, the uses that need an argument."""
        self._flow, self._names, self._outputs = flow, list(uses), outputs
        self._readers: dict[str, dict[int, list[tuple[str, Use]]]] = {}
        for name, use in ((name, use) for name, own in uses.items() for use in own):
            self._readers.setdefault(use.operation.name, {}).setdefault(use.port, []).append((name, use))
        self._operations = [each for each in flow.operations if each.name in self._readers][:_MOST_OPERATIONS]

    def run(self, feeds: Values) -> Values:
        """Raises if the model runs on none of the likeliest values."""
        for values in islice(self._attempts(feeds), _QUICK_ATTEMPTS):
            with suppress(InvalidModelError, LimitError):
                return self._flow.model.run({**feeds, **values}, self._outputs)
        return self._flow.model.run(feeds, self._outputs)

    def choices(self, feeds: Values, general: Callable[[str], Domain]) -> dict[str, Domain]:
        """A few values for each input, which belong together by their place. None if the model runs on none."""
        graded: dict[tuple[bool, ...], list[Values]] = {}
        for values in self._attempts(feeds):
            with suppress(GraphcheckError):  # The real run will say what is wrong.
                outputs = self._flow.model.run({**feeds, **values}, self._outputs)
                graded.setdefault(self._grade(outputs), []).append(values)
            if len(graded.get(_PERFECT, ())) == _KEPT:
                break
        best = graded[max(graded)][:_KEPT] if graded else []
        found = {name: Choices([each[name] for each in best], general(name)) for name in (best[0] if best else ())}
        return {name: own if self._is_only_that(name) else Usually(own, own.general) for name, own in found.items()}

    def _is_only_that(self, name: str) -> bool:
        """If it is also computed with, or rounded on its way, other values may show what these cannot."""
        flow = self._flow
        is_real = flow.static(name).dtype in FLOATS
        ends = (use for use in flow.uses(name) if not flow.step(use) and Fact.READS_SHAPE not in use.facts)
        return all(use.need and use.need.want.is_argument and is_real == (use.need.want in _REAL) for use in ends)

    def _grade(self, outputs: Values) -> tuple[bool, ...]:
        """A rewrite may rely on the shapes that the model declares, so those come before all else."""
        return (
            all(agree(self._flow.static(name).shape, value.shape) for name, value in outputs.items()),
            all(value.size for value in outputs.values()),
            all(np.isfinite(value).all() for value in outputs.values() if is_float(value.dtype)),
        )

    def _attempts(self, feeds: Values) -> Iterator[Values]:
        """Distinct ones."""
        names, seen = [name for name in self._names if feeds[name].size <= _MOST_ELEMENTS], set()
        others = [value.shape for name, value in feeds.items() if name not in names]
        declared = [self._flow.static(name).shape or () for name in self._outputs]
        sizes = [size for shape in (*others, *declared) for size in shape if size]
        for attempt in range(_ATTEMPTS if names else 0):
            rng = np.random.default_rng(attempt)
            values = {name: _guess(rng, feeds[name], sizes, attempt) for name in names}
            taken: dict[str, Array] = {name: np.zeros(value.size, bool) for name, value in values.items()}
            # The first reader of an input may have needs that are easy to meet, and a later one the hard ones.
            for operation in (each for each in self._operations if attempt % 3 < 2 or rng.random() < 0.5):
                self._fit(operation, rng, {**feeds, **values}, taken, trusts=attempt % 4 < 3)
            if (key := tuple(value.tobytes() for value in values.values())) not in seen:
                seen.add(key)
                yield values

    def _fit(self, operation: Operation, rng: Rng, feeds: Values, taken: Values, *, trusts: bool) -> None:
        """Writes into the feeds what suits the operation, where no earlier one has `taken` the element.

        Some files declare the shapes of results wrongly, so not every attempt `trusts` them.
        """
        flow, needs, readers = self._flow, operation.facts.needs, self._readers[operation.name]
        results = [flow.static(name).shape if trusts else None for name in operation.outputs]
        call = Call(rng, results, flow.model.has_channels_first)
        if axes := operation.attrs.get("axes"):
            call.chosen[Want.AXES] = axes
        ports = [port for port in needs if port < len(operation.inputs) and needs[port].want.is_argument]
        for port in (port for port in ports if port not in readers):
            if (known := self._value(feeds, operation.inputs[port])) is not None:
                call.chosen[needs[port].want] = known.ravel().tolist()
        for port in sorted(set(ports) & readers.keys(), key=lambda port: needs[port].want.value):
            need, tensor = needs[port], operation.inputs[port]
            subject = () if need.subject == RESULT else flow.shape_on(feeds, operation.inputs[need.subject])
            operand = self._value(feeds, tensor)
            if operand is None or subject is None or None in subject:
                continue
            sources = {
                place: (name, use, element)
                for name, use in readers[port]
                if name in taken
                for place, element in self._places(feeds, name, use, operand.size).items()
                if not taken[name][element]
            }
            call.subject, call.axis = tuple(size or 0 for size in subject), need.axis_in(operation.attrs)
            call.slots = [None if at in sources else each for at, each in enumerate(operand.ravel().tolist())]
            proposed = propose(need.want, call) or operand.ravel().tolist()
            if need.want is Want.PADS and operand.ndim == 2 and operand.size % 2 == 0:
                proposed = np.reshape(proposed, (2, -1)).T.ravel().tolist()
            call.chosen[need.want] = [proposed[at] if each is None else each for at, each in enumerate(call.slots)]
            for place, (name, use, element) in sources.items():
                feeds[name].flat[element], taken[name][element] = (
                    _stored(use.input_for(proposed[place]), feeds[name]),
                    True,
                )

    def _value(self, feeds: Values, tensor: str) -> Array | None:
        known = feeds.get(tensor, self._flow.static(tensor).value)
        if known is None and tensor not in self._flow.layout.stacked:
            with suppress(GraphcheckError):
                return self._flow.layout.run(feeds, [tensor]).get(tensor)
        return known

    def _places(self, feeds: Values, name: str, use: Use, size: int) -> dict[int, int]:
        """Which element of the input each place of the operand holds. Marked values show it, unless it is the input."""
        tensor, own = use.operation.inputs[use.port], feeds[name]
        if tensor == name:
            return {at: at for at in range(size)}
        marks = (np.arange(own.size) + _FIRST_MARK).reshape(own.shape)
        first, second = (self._value({**feeds, name: (marks + by).astype(own.dtype)}, tensor) for by in (0, 1))
        if first is None or second is None or not first.size == second.size == size:
            return {}
        elements = np.rint(list(map(use.input_for, first.ravel().tolist()))).astype(int) - _FIRST_MARK
        moved = np.flatnonzero((first != second).ravel() & (elements >= 0) & (elements < own.size))
        return {int(place): int(elements[place]) for place in moved}


def _guess(rng: Rng, like: Array, sizes: Sequence[int], attempt: int) -> Array:
    """Small numbers and the sizes of other tensors, of which the first is likely the batch."""
    small = rng.integers(1, 5, like.shape)
    borrowed = rng.choice(sizes or [2], like.shape) if attempt else np.full(like.shape, [*sizes, 2][0])
    return np.array(np.where(rng.random(like.shape) < 0.5 * bool(attempt), small, borrowed)).astype(like.dtype)


def _stored(value: float, like: Array) -> float:
    if is_float(like.dtype) or not math.isfinite(value):
        return value
    limits = np.iinfo(like.dtype)
    return min(max(round(value), limits.min), limits.max)
