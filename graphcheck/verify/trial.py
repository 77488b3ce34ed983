"""Running both models, as they are, on one sample."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np

from graphcheck import cores
from graphcheck.engines.facts import Role
from graphcheck.engines.model import Values
from graphcheck.engines.overlap import Overlap
from graphcheck.errors import GraphcheckError, InvalidModelError, LimitError
from graphcheck.ir import Array, DType, identical, is_float, shape_text
from graphcheck.records import record
from graphcheck.verify.interface.pairing import Link, Pairing
from graphcheck.verify.result import Deviation
from graphcheck.verify.samples.allowance import Allowance
from graphcheck.verify.samples.draws import Drawing, Twins, find_twins
from graphcheck.verify.samples.plan import Sample
from graphcheck.verify.side import Side

_LARGE_INPUT = 30_000


@dataclass
class Trial:
    sample: Sample
    before_feeds: Values
    after_feeds: Values
    ours: Values = field(default_factory=dict)
    theirs: Values = field(default_factory=dict)
    """BEFORE's and AFTER's outputs as stored."""
    expected: dict[Link, Array] = field(default_factory=dict)
    got: dict[Link, Array] = field(default_factory=dict)
    """The same as reals, in BEFORE's layout."""
    before_refusal: GraphcheckError | None = None
    after_refusal: GraphcheckError | None = None


Trials = Callable[[], Iterable[Trial]]
"""Gives the trials afresh each time, so that none is kept."""


@record
class Witness:
    """What shows that the models differ."""

    reason: str
    trial: Trial
    link: Link | None = None
    expected: Array | None = None
    got: Array | None = None
    deviation: Deviation | None = None
    cuts: Sequence[Link] = ()
    """The matched tensors, if the difference was traced to one layer."""


class Sides:
    def __init__(self, pairing: Pairing, calls: int = 0) -> None:
        """With `calls`, each sample is a sequence of that many."""
        self.pairing, self.calls = pairing, calls
        ours, theirs = [link.before for link in pairing.outputs], [link.after for link in pairing.outputs]
        self.before = Side(pairing.before, pairing.before_inputs, ours, calls=calls)
        self.after = Side(pairing.after, [link.after for link in pairing.inputs], theirs, calls=calls)
        self.before.borrow(pairing.borrowed[0])
        self.after.borrow(pairing.borrowed[1])
        self.outputs = [link.stacked() if calls else link for link in pairing.outputs]
        self.headed: dict[Link, Link] = {}
        """For an output that is a softmax or a ranking, what feeds it."""
        self.hiding: dict[Link, int | None] = {}
        """For an output with a row for each token, the value with which a mask has been seen to hide a token."""
        self.twins, self.allowance = Twins(), Allowance(pairing)
        self._overlap = None if calls else Overlap.of(pairing.before, pairing.after)

    @property
    def heads(self) -> list[Link]:
        return [head for head in dict.fromkeys(self.headed.values()) if head not in self.outputs]

    @property
    def ends(self) -> list[Link]:
        return [*self.outputs, *self.heads]

    def ends_of(self, output: Link) -> list[Link]:
        return list(dict.fromkeys([output, self.headed.get(output, output)]))

    def share_draws(self, trials: Trials, seed: int, *, seen: bool) -> bool:
        """From now on, random ops that stand for each other draw the same numbers. It says whether any do."""
        draws = any(operation.role is Role.RANDOM for operation in self.before.operations)
        for trial in islice(trials(), int(draws)):
            sides = (self.before, trial.before_feeds), (self.after, trial.after_feeds)
            ours, theirs = (Drawing(side.layout, feeds, side.outputs, side.stored) for side, feeds in sides)
            self.twins = find_twins(ours, theirs, seed, seen=seen)
        return bool(self.twins.before)

    def prepare(self, sample: Sample) -> Trial:
        if not self.calls:
            return Trial(sample, *self.twins.seeded(*self.pairing.feeds(sample.values), sample.index))
        feeds = [
            self.pairing.feeds({n: each[at, ...] for n, each in sample.values.items()}) for at in range(self.calls)
        ]
        ours, theirs = (
            {name: np.stack([e[name] for e in side]) for name in side[0]} for side in zip(*feeds, strict=True)
        )
        return Trial(sample, *self.twins.seeded(ours, theirs, sample.index))

    def run(self, sample: Sample) -> Trial:
        trial = self.prepare(sample)
        shared, heads = self._shared_tensors(trial), self.heads
        run_before = partial(self._run_before, trial, heads, shared.values())
        if self._are_worth_two_threads(trial, shared):
            # BEFORE's run is often remembered, and a helper that takes it is then free to help with AFTER's.
            with cores.one_blas_thread():
                cores.spread(lambda run: run(), [partial(self._run_after, trial, heads, {}), run_before])
        else:
            run_before()
            if trial.before_refusal is None:
                known = {tensor: trial.ours[twin] for tensor, twin in shared.items() if twin in trial.ours}
                self._run_after(trial, heads, known)
        if trial.before_refusal is None and trial.after_refusal is None:
            self._read(trial)
        return trial

    def as_it_is(self, trial: Trial) -> Trial:
        """With AFTER's outputs as its runtime gives them when it is free to keep half precision wider."""
        model = self.after.model.as_it_is
        if model is self.after.model or self.calls:
            return trial
        theirs = Side(model, self.after.inputs, self.after.outputs).run(trial.after_feeds, self.after.outputs)
        again = replace(trial, theirs=theirs, expected={}, got={})
        self._read(again)
        return again

    def _is_metered(self, trial: Trial) -> bool:
        return self.allowance.applies and not trial.sample.main

    def _run_before(self, trial: Trial, heads: list[Link], also: Iterable[str]) -> None:
        # A probe may well ask for more memory or turns than the model's real inputs do.
        refusals = (InvalidModelError,) if trial.sample.main else (InvalidModelError, LimitError)
        try:
            with self.allowance.on(trial.sample.values, self.calls or 1) if self._is_metered(trial) else nullcontext():
                trial.ours = self.before.observe(trial.before_feeds, [link.before for link in heads], also=also)
        except refusals as error:
            trial.before_refusal = error

    def _run_after(self, trial: Trial, heads: list[Link], known: Values) -> None:
        try:
            trial.theirs = self.after.observe(trial.after_feeds, [link.after for link in heads], known=known)
        except InvalidModelError as error:
            trial.after_refusal = error

    def _are_worth_two_threads(self, trial: Trial, shared: Mapping[str, str]) -> bool:
        """Large runs, with most of AFTER to be run afresh."""
        before, after = self.before, self.after
        if self._is_metered(trial):
            return False
        if self._overlap is None or sum(value.size for value in trial.before_feeds.values()) < _LARGE_INPUT:
            return False
        if not self._overlap.bears_threads((before.inputs, before.outputs), (after.inputs, after.outputs)):
            return False
        afresh, whole = (after.model.operations([*after.inputs, *fed], after.outputs) for fed in (shared, ()))
        return len(afresh) > 0.8 * len(whole)

    def _shared_tensors(self, trial: Trial) -> Mapping[str, str]:
        """Tensors that AFTER can take from BEFORE's run."""
        if self._overlap is None:
            return {}
        twins = {
            link.after: link.before
            if identical(trial.before_feeds[link.before], trial.after_feeds[link.after])
            else None
            for link in self.pairing.inputs
        }
        ours = [*self.before.outputs, *(link.before for link in self.heads)]
        theirs = [*self.after.outputs, *(link.after for link in self.heads)]
        return self._overlap.shared(self.before.inputs, ours, twins, theirs)

    def _read(self, trial: Trial) -> None:
        for link in (each for each in self.ends if each.before in trial.ours and each.after in trial.theirs):
            expected, got = self.before.reals(link.before, trial.ours), self.after.reals(link.after, trial.theirs)
            if link.axes is not None and len(link.axes) == got.ndim:
                got = got.transpose(link.axes)
            if link in self.heads and got.size == expected.size:
                got = got.reshape(expected.shape)
            trial.expected[link], trial.got[link] = expected, got

    def mismatch(self, trial: Trial, link: Link) -> str:
        """How an output differs in a way that no rounding could cause, if it does."""
        if link not in trial.expected:
            is_lost = link.before in trial.ours or link.after in trial.theirs
            return f"only one of the models takes the branch that makes {link.before!r}" if is_lost else ""
        ours, theirs, expected, got = trial.ours[link.before], trial.theirs[link.after], trial.expected, trial.got
        coded = self.before.holds_codes(link.before) or self.after.holds_codes(link.after)
        halved = is_float(ours.dtype) and is_float(theirs.dtype) and {ours.itemsize, theirs.itemsize} == {2, 4}
        if expected[link].ndim != got[link].ndim:
            return self.resizing(trial, link)
        if not (coded or halved or DType.of(ours.dtype) is DType.of(theirs.dtype)):
            return f"{link.before!r} is {ours.dtype} before and {theirs.dtype} after"
        unseen = np.array_equal(expected[link], got[link])
        return f"{link.before!r} differs in its last digits" if unseen and not self.agree_exactly(trial, link) else ""

    def resizing(self, trial: Trial, link: Link) -> str:
        if trial.expected[link].shape == trial.got[link].shape:
            return ""
        ours, theirs = (shape_text(each.shape) for each in (trial.ours[link.before], trial.theirs[link.after]))
        return f"{link.before!r} has the shape {ours} before and {theirs} after"

    def agree_exactly(self, trial: Trial, link: Link) -> bool:
        ours, theirs = trial.ours[link.before], trial.theirs[link.after]
        expected, got = trial.expected[link], trial.got[link]
        coded = self.before.holds_codes(link.before) or self.after.holds_codes(link.after)
        if ours.dtype.kind in "iu" and theirs.dtype.kind in "iu" and not coded:
            # float64 cannot tell large integers apart.
            return np.array_equal(ours, theirs if link.axes is None else theirs.transpose(link.axes))
        return np.array_equal(expected, got, equal_nan=True)
