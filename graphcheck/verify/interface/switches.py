"""A switch takes both values, unless one of them makes the model random or puts it in training."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.model import Values
from graphcheck.errors import GraphcheckError
from graphcheck.ir import identical
from graphcheck.verify.interface.flow import Flow
from graphcheck.verify.samples.domains import Domain, Fixed, Switch


def settled_switches(flow: Flow, names: Sequence[str], feeds: Values, outputs: Sequence[str]) -> dict[str, Domain]:
    training = [each.outputs[0] for each in flow.operations if Fact.TRAINS in each.facts]
    draws = any(each.role is Role.RANDOM for each in flow.operations)

    def unrest(values: Mapping[str, bool]) -> tuple[float, bool]:
        """How many operations are in training, and whether the outputs are random."""
        given = {**feeds, **{name: np.full_like(feeds[name], value) for name, value in values.items()}}
        try:
            trained = len(flow.layout.run(given, training)) if training else 0
            runs = [flow.model.run(given, outputs, seed=seed) for seed in (0, 1) if draws]
        except GraphcheckError:
            return np.inf, True
        return trained, bool(runs) and not _are_identical(*runs)

    usual = dict.fromkeys(names, False)
    least = unrest(usual)
    # Some are true when the model is not training.
    for other in [*(usual | {name: True} for name in names), dict.fromkeys(names, True)] if any(least) else ():
        if (found := unrest(other)) < least:
            usual, least = other, found
    settled: dict[str, Domain] = {}
    for position, (name, value) in enumerate(usual.items()):
        is_free = not least[1] and unrest(usual | {name: not value}) == least
        fixed = Fixed(value, f"{str(value).lower()}: otherwise the model is random or in training")
        settled[name] = Switch(position) if is_free else fixed
    return settled


def _are_identical(first: Values, second: Values) -> bool:
    return first.keys() == second.keys() and all(identical(first[name], second[name]) for name in first)
