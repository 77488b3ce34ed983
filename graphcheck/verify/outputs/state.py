"""A stateful model is also compared over consecutive calls, since its first call never reads what it stored."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from graphcheck.verify.measures import difference, finite
from graphcheck.verify.policy import POLICY
from graphcheck.verify.samples.plan import Sample
from graphcheck.verify.trial import Witness


def sequences(main: Iterable[Sample], first_index: int) -> Iterator[Sample]:
    """The main samples one after another, and the same in the opposite order."""
    main = iter(main)
    pool = list(islice(main, POLICY.calls))
    # Calls must have one shape. Where the data has many, the samples like it come last and have the commonest.
    pool += deque(main, POLICY.calls) if len(set(map(_shapes, pool))) > 1 else ()
    [(usual, _)] = Counter(map(_shapes, pool)).most_common(1)
    alike = [sample for sample in pool if _shapes(sample) == usual]
    for index, order in enumerate((alike, alike[::-1]), first_index):
        calls = list(islice(cycle(order), POLICY.calls))
        values = {name: np.stack([call.values[name] for call in calls]) for name in calls[0].values}
        yield Sample(index, f"{POLICY.calls} consecutive calls", True, values)


def _shapes(sample: Sample) -> tuple[tuple[int, ...], ...]:
    return tuple(value.shape for value in sample.values.values())


def in_calls(witness: Witness) -> Witness:
    """With the call on which the difference first shows."""
    when = "over"
    if witness.expected is not None and witness.got is not None and witness.expected.shape[:1] == (POLICY.calls,):
        errors = np.abs(finite(difference(witness.got, witness.expected))).reshape(POLICY.calls, -1).max(1, initial=0)
        when = f"on call {int(np.argmax(errors > errors.max() / 10)) + 1} of"
    return replace(witness, reason=f"{witness.reason} {when} consecutive calls, so the models keep different state")
