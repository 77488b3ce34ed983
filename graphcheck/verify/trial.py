"""Running both models, as they are, on one sample."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from graphcheck import cores
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Values
from graphcheck.engines.overlap import Task, shared_tensors
from graphcheck.engines.preflight import nodes_that_run
from graphcheck.errors import InvalidModelError
from graphcheck.ir import Array, DType, identical, is_float, shape_text
from graphcheck.ops.registry import OPS
from graphcheck.verify.interface.pairing import Link, Pairing
from graphcheck.verify.result import Deviation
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


Trials = Callable[[], Iterable[Trial]]
"""Gives the trials afresh each time, so that none is kept."""


@dataclass
class Finding(Exception):
    """The models differ."""

    reason: str
    trial: Trial | None = None
    link: Link | None = None
    expected: Array | None = None
    got: Array | None = None
    deviation: Deviation | None = None
    cuts: Sequence[Link] = ()
    """The matched tensors, if the difference was traced to one layer."""

    def narrowed_by(self, check_layers: Callable[[], object]) -> "Finding":
        """What a check of the layers finds, under this reason. If it finds nothing or cannot run, this finding."""
        try:
            check_layers()
        except Finding as located:
            located.reason = self.reason
            return located
        except InvalidModelError:
            pass
        return self


class Unrunnable(Exception):
    """BEFORE itself refuses this sample."""


class Sides:
    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self.before = Side(pairing.before, pairing.before_inputs, [link.before for link in pairing.outputs])
        self.after = Side(
            pairing.after, [link.after for link in pairing.inputs], [link.after for link in pairing.outputs]
        )
        self.outputs = list(pairing.outputs)
        self.headed: dict[Link, Link] = {}
        """For an output that is a softmax or an argmax, what feeds it."""
        self._shared: dict[object, dict[str, str]] = {}

    @property
    def heads(self) -> list[Link]:
        return [head for head in dict.fromkeys(self.headed.values()) if head not in self.outputs]

    @property
    def ends(self) -> list[Link]:
        return [*self.outputs, *self.heads]

    def prepare(self, sample: Sample) -> Trial:
        return Trial(sample, *self.pairing.feeds(sample.values))

    def run(self, sample: Sample) -> Trial:
        trial = self.prepare(sample)
        shared, heads = self._shared_tensors(trial), self.heads
        run_before = partial(self._run_before, trial, heads, shared.values())
        if self._are_worth_two_threads(trial, shared):
            with cores.one_blas_thread():
                runs: list[Callable[[], InvalidModelError | None]] = [
                    run_before,
                    partial(self._run_after, trial, heads, {}),
                ]
                refusal = cores.spread(lambda run: run(), runs)[1]
        else:
            run_before()
            known = {tensor: trial.ours[twin] for tensor, twin in shared.items() if twin in trial.ours}
            refusal = self._run_after(trial, heads, known)
        if refusal:
            raise Finding(f"AFTER does not run: {refusal}", trial)
        self.read(trial)
        return trial

    def _run_before(self, trial: Trial, heads: list[Link], also: Iterable[str]) -> None:
        try:
            trial.ours = self.before.observe(trial.before_feeds, [link.before for link in heads], also=also)
        except InvalidModelError as error:
            raise Unrunnable(str(error)) from error

    def _run_after(self, trial: Trial, heads: list[Link], known: Values) -> InvalidModelError | None:
        """Its refusal is only given back, since that counts only if BEFORE has run."""
        try:
            trial.theirs = self.after.observe(trial.after_feeds, [link.after for link in heads], known=known)
        except InvalidModelError as error:
            return error
        return None

    def _are_worth_two_threads(self, trial: Trial, shared: Mapping[str, str]) -> bool:
        """Large runs of our own kernels, with most of AFTER to be run afresh. A user's op may not bear threads."""
        if sum(value.size for value in trial.before_feeds.values()) < _LARGE_INPUT or not self._are_interpreted:
            return False
        afresh = self.after.model.operations([*self.after.inputs, *shared], self.after.outputs)
        return len(afresh) > 0.8 * len(self.after.operations)

    @cached_property
    def _are_interpreted(self) -> bool:
        def by_own_kernels(side: Side) -> bool:
            if type(side.model) is not GraphModel:
                return False
            nodes = nodes_that_run(side.model.graph, side.outputs, side.inputs)
            return all(node.op in OPS and OPS[node.op].is_built_in for node in nodes)

        return self.before.model is not self.after.model and by_own_kernels(self.before) and by_own_kernels(self.after)

    def _shared_tensors(self, trial: Trial) -> dict[str, str]:
        """Tensors that AFTER can take from BEFORE's run. Only the interpreter is known to compute them alike."""
        before, after = self.before.model, self.after.model
        if type(before) is not GraphModel or type(after) is not GraphModel:
            return {}
        keys = {
            link.after: link.before
            if identical(trial.before_feeds[link.before], trial.after_feeds[link.after])
            else link
            for link in self.pairing.inputs
        }
        key = (*keys.values(), *self.heads)
        if key not in self._shared:
            ours = [*self.before.outputs, *(link.before for link in self.heads)]
            theirs = [*self.after.outputs, *(link.after for link in self.heads)]
            self._shared[key] = shared_tensors(
                Task(before.graph, {name: name for name in self.before.inputs}, ours),
                Task(after.graph, keys, theirs),
            )
        return self._shared[key]

    def read(self, trial: Trial) -> None:
        for link in self.ends:
            if link.before not in trial.ours or link.after not in trial.theirs:
                if link in self.outputs and (link.before in trial.ours or link.after in trial.theirs):
                    raise Finding(f"only one of the models takes the branch that makes {link.before!r}", trial, link)
                continue
            expected, got = self.before.reals(link.before, trial.ours), self.after.reals(link.after, trial.theirs)
            if link.axes is not None and len(link.axes) == got.ndim:
                got = got.transpose(link.axes)
            if link in self.heads and got.size == expected.size:
                got = got.reshape(expected.shape)
            trial.expected[link], trial.got[link] = expected, got

    def mismatch(self, trial: Trial, link: Link) -> str:
        """How an output differs in type or shape, if it does."""
        ours, theirs = trial.ours[link.before], trial.theirs[link.after]
        if trial.expected[link].shape != trial.got[link].shape:
            return f"{link.before!r} has the shape {shape_text(ours.shape)} before and {shape_text(theirs.shape)} after"
        coded = self.before.holds_codes(link.before) or self.after.holds_codes(link.after)
        halved = is_float(ours.dtype) and is_float(theirs.dtype) and {ours.itemsize, theirs.itemsize} == {2, 4}
        if coded or halved or link in self.heads or DType.of(ours.dtype) is DType.of(theirs.dtype):
            return ""
        return f"{link.before!r} is {ours.dtype} before and {theirs.dtype} after"

    def agree_exactly(self, trial: Trial, link: Link) -> bool:
        ours, theirs = trial.ours[link.before], trial.theirs[link.after]
        if ours.dtype.kind in "iu" and theirs.dtype.kind in "iu" and not self.before.holds_codes(link.before):
            # float64 cannot tell large integers apart.
            return np.array_equal(ours, theirs if link.axes is None else theirs.transpose(link.axes))
        expected, got = trial.expected[link], trial.got[link]
        if expected.dtype.kind in "OSU":
            return [*map(_as_bytes, expected.flat)] == [*map(_as_bytes, got.flat)]
        return np.array_equal(expected, got, equal_nan=True)


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text
