"""What the checks of float and of coarse outputs share: they take trials, and give entries for the ledger."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from graphcheck.engines.facts import Role
from graphcheck.fidelity import Fidelity
from graphcheck.ir import FLOATS
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.ledger import Entry, Outcome, Part, Spread
from graphcheck.verify.noise.precision import precision_of
from graphcheck.verify.outputs.accuracy import Agreement
from graphcheck.verify.outputs.kinds import holds_labels, may_resize
from graphcheck.verify.outputs.state import in_calls
from graphcheck.verify.outputs.tokens import holds_logits
from graphcheck.verify.policy import POLICY, Ceiling, Precision
from graphcheck.verify.result import Clipping, Deviation
from graphcheck.verify.trial import Sides, Trial, Trials, Witness


def round_up(value: float) -> float | None:
    """To one digit. None if it is no small error."""
    if not 0 < value < 1:
        return None
    unit = 10.0 ** math.floor(math.log10(value))
    return float(f"{math.ceil(value / unit) * unit:.0e}")


class Check(ABC):
    def __init__(self, sides: Sides, trials: Trials, fidelity: Fidelity, allowance: str) -> None:
        """`trials` gives the main trials, prepared and not run. `allowance` is what it allows, in words."""
        self.sides, self.trials, self.fidelity, self.allowance = sides, trials, fidelity, allowance
        self.labels = {link for link in sides.outputs if holds_labels(sides.before, link.before)}
        self.lists = {link for link in sides.ends if may_resize(sides.before, link.before)}
        self.agreements = {link: self.new_agreement(link, reported=True) for link in sides.ends}
        """On the main samples."""
        self.faithful = False
        """Whether every layer is known to have done what its rounding allows."""
        self.clipping: list[Clipping] = []
        self.notes: list[str] = []

    def new_agreement(self, link: Link, *, reported: bool = False) -> Agreement:
        before = self.sides.before
        whole = before.static(link.before).dtype not in (None, *FLOATS) and not before.holds_codes(link.before)
        # Small probabilities are meant to vanish beside large ones. What they are made from is judged instead.
        made_by = before.producers.get(before.conversions(link.before)[-1])
        squashed = link in self.sides.headed or (made_by is not None and made_by.role in (Role.SOFTMAX, Role.MONOTONE))
        return Agreement(
            labels=link in self.labels,
            whole=whole and link in self.sides.outputs,
            may_resize=link in self.lists,
            by_channel=self.fidelity is Fidelity.QUANTIZING and not squashed,
            logits=reported and not squashed and holds_logits(self.sides, link),
            ranks=reported,
        )

    @abstractmethod
    def judge(self, trial: Trial) -> Iterator[Entry]:
        """What can be said of a trial by itself."""

    def conclude(self, probes: Trials) -> Iterator[Entry]:
        """What can only be said of all the trials together."""
        return iter(())

    def judge_late(self, trial: Trial, *, closely: bool) -> Iterator[Entry]:
        """A probe that comes after `conclude`. Unless it is to be judged `closely`, a usual error may go unjudged."""
        return self.judge(trial)

    def excess(self, trial: Trial) -> float:
        """The error of a plausible probe, as a share of an output, if that is too much for half precision to pass."""
        return 0.0

    @abstractmethod
    def locate(self, witness: Witness) -> Witness:
        """The same difference, traced to one layer if it can be."""

    @abstractmethod
    def layers(self) -> list[Deviation]: ...

    @abstractmethod
    def smallest_caught(self, may_run: bool) -> float | None:
        """The smallest relative error that is caught when it is planted, if that can be found out."""

    def suspect(self) -> tuple[float, Trial] | None:
        """The trial whose error came closest to its tolerance, and how close, if that is close for noise."""
        return None

    @cached_property
    def precision(self) -> Precision:
        return max(precision_of(self.sides.before), precision_of(self.sides.after))

    @property
    def ceiling(self) -> Ceiling:
        return POLICY.ceilings[self.precision]

    def spreads(self, output: Link) -> list[Spread]:
        whole, *parts = self.agreements[output].spreads()
        if self._is_read_in_the_same_call(output):
            parts = [each for each in parts if each.part is not Part.QUIET]
        if (head := self.sides.headed.get(output, output)) != output:
            parts += [replace(self.agreements[head].spreads()[0], part=Part.HEAD)]
            # Decisions that hardly change are too few to count on, and the head shows how far they are from flipping.
            if whole.decisions > 0 and whole.decisions * whole.variation < POLICY.fewest_unlike:
                whole = replace(whole, variation=1.0)
        return [replace(each, precision=self.precision) if each.error else each for each in (whole, *parts)]

    def _is_read_in_the_same_call(self, output: Link) -> bool:
        """Whether it is a cache that other outputs are made from. Those show what its quiet channels are worth."""
        caches = self.sides.pairing.interface.fed_back.values()
        later = self.sides.after.downstream([output.after]) if output.before in caches else {}
        return any(each.after in later and each.before not in caches for each in self.sides.outputs)

    def share_changed(self, trial: Trial, link: Link) -> float:
        agreement = self.new_agreement(link)
        agreement.add(trial.expected[link], trial.got[link])
        return agreement.changed(agreement.is_list)

    def entry(
        self, trial: Trial, output: Link, outcome: Outcome, reason: str = "", error: float = 0.0, bound: float = 0.0
    ) -> Entry:
        expected, left_out = trial.expected.get(output), 0.0
        if expected is not None and expected.size and not trial.sample.main:
            left_out = 1 - int(np.isfinite(expected).sum()) / expected.size
        if left_out == 1:
            outcome, reason = Outcome.UNJUDGED, "BEFORE's outputs are not finite"
        return Entry(output.before, trial.sample.index, outcome, reason, error, bound, left_out)

    def failure(self, witness: Witness) -> Entry:
        """Against the first output that the tensor at fault leads to."""
        later = self.sides.before.downstream([witness.link.before]) if witness.link else {}
        outputs, witness = self.sides.before.outputs, in_calls(witness) if self.sides.calls else witness
        output = next((name for name in outputs if name in later), outputs[0])
        return Entry(output, witness.trial.sample.index, Outcome.FAILED, witness.reason, witness=witness)
