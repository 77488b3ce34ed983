"""How much work a probe may take. A setting such as a scale can make a small input cost minutes, or never end."""

import math
from contextlib import AbstractContextManager, nullcontext, suppress

import numpy as np

from graphcheck import effort
from graphcheck.engines.model import Values
from graphcheck.errors import GraphcheckError
from graphcheck.verify.interface.pairing import Pairing
from graphcheck.verify.policy import POLICY
from graphcheck.verify.samples.domains import Usually

_MEASURED_RUNS = 4
_LARGEST_SETTING = 4


class Allowance:
    def __init__(self, pairing: Pairing) -> None:
        self._pairing, self._specs = pairing, pairing.interface.specs
        small = (each for each in self._specs.values() if math.prod(each.shape) <= _LARGEST_SETTING)
        self.applies = any(isinstance(each.domain, Usually) for each in small)
        """Measuring takes runs, so it is done only where probes leave the values that a setting is meant to have."""

    def on(self, values: Values, calls: int = 1) -> AbstractContextManager[object]:
        if not self.applies:
            return nullcontext()
        usual_size = sum(math.prod(each.shape) for each in self._specs.values())
        growth = max(sum(each.size for each in values.values()) / calls / max(usual_size, 1), 1)
        return effort.within(calls * max(POLICY.costly_probe * self._usual() * growth**2, POLICY.costly_run))

    def _usual(self) -> int:
        pairing = self._pairing
        known: dict[object, int] = pairing.before.memo.setdefault(Allowance, {})
        key = tuple(pairing.described.items()), pairing.interface.outputs, len(pairing.interface.given)
        if key not in known:
            first = self._measured(0)
            others = range(1, _MEASURED_RUNS) if first < POLICY.costly_run else ()
            known[key] = max([first, *map(self._measured, others)])
        return known[key]

    def _measured(self, turn: int) -> int:
        rng = np.random.default_rng(turn)
        point = {name: spec.draw(rng, spec.shape, turn=turn) for name, spec in self._specs.items()}
        with effort.within() as meter, suppress(GraphcheckError):
            self._pairing.before.run(self._pairing.feeds(point)[0], self._pairing.interface.outputs)
        return meter.spent
