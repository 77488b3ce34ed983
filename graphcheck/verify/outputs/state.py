"""A stateful model is also compared over consecutive calls, since its first call never reads what it stored."""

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
    pool = list(islice(main, POLICY.calls))
    shapes = [value.shape for value in pool[0].values.values()]
    alike = [sample for sample in pool if [value.shape for value in sample.values.values()] == shapes]
    for index, order in enumerate((alike, alike[::-1]), first_index):
        calls = list(islice(cycle(order), POLICY.calls))
        values = {name: np.stack([call.values[name] for call in calls]) for name in calls[0].values}
        yield Sample(index, f"{POLICY.calls} consecutive calls", True, values)


def in_calls(witness: Witness) -> Witness:
    """With the call on which the difference first shows."""
    when = "over"
    if witness.expected is not None and witness.got is not None and witness.expected.shape[:1] == (POLICY.calls,):
        errors = np.abs(finite(difference(witness.got, witness.expected))).reshape(POLICY.calls, -1).max(1, initial=0)
        when = f"at step {int(np.argmax(errors > errors.max() / 10)) + 1} of"
    return replace(witness, reason=f"{witness.reason} {when} consecutive calls, so the models keep different state")
