"""What each rounding of AFTER costs at the outputs.

Each layer of AFTER is run on BEFORE's values, so no layer's error hides another's. That error alone is then added in a
run of BEFORE. The more layers there are, the fewer rows each is tried on, so the work does not grow with depth.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphcheck.advice.layers import Layer, Network
from graphcheck.advice.portions import Portions
from graphcheck.engines.model import Values
from graphcheck.ir import Array
from graphcheck.progress import Progress
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.measures import difference, dot, finite, ratio, unmasked
from graphcheck.verify.trial import Trial

_MOST_ROWS, _ROWS_AT_ONCE, _ELEMENTS_AT_ONCE = 32, 32, 2**18
_RETRIED = 4
"""The costliest quarter is measured again, on four times the rows."""
_RUINOUS = 1e4
"""The squared error that stands for a lost output."""


@dataclass(eq=False)
class Source:
    """Of error: a layer's weights and arithmetic, or the rounding of its result."""

    layer: Layer
    is_result: bool
    removed_by: tuple[Layer, ...]
    """Keeping all of these in float. It is empty if nothing removes it."""
    cost: float = 0.0
    """The squared relative error of the outputs. Those of different sources roughly add up."""


class _Tally:
    """For each end, the squares of the errors that one source causes and of the values."""

    def __init__(self) -> None:
        self._sums: dict[Link, Array] = {}
        self.is_ruinous = False

    def add(self, end: Link, expected: Array, got: Array, *, is_label: bool) -> None:
        if expected.shape != got.shape:
            squares = [float(abs(expected.size - got.size)), float(expected.size)]
        elif is_label:
            squares = [float(np.count_nonzero(expected != got)), float(expected.size)]
        else:
            error, signal = difference(got, expected), unmasked(expected)
            self.is_ruinous |= bool((~np.isfinite(error) & (signal != 0)).any())
            error = np.where((signal == 0) & (expected != 0), 0, finite(error))
            squares = [dot(error, error), dot(signal, signal)]
        self._sums[end] = self._sums.get(end, 0) + np.array(squares)

    def cost(self, outputs: Sequence[Sequence[Link]]) -> float:
        """An output is judged by what feeds its softmax or argmax, unless the error only arises behind that."""
        shares = ([ratio(*self._sums[end]) for end in reversed(ends) if end in self._sums] for ends in outputs)
        total = sum(next(filter(None, each), 0.0) for each in shares) / len(outputs)
        return _RUINOUS if self.is_ruinous else min(total, _RUINOUS)


class Costs:
    def __init__(self, network: Network, outputs: Sequence[Link], labels: set[Link]) -> None:
        """Only the `outputs` count. The `labels` are those ends whose values are the same or not, and never near."""
        self._network, self._labels = network, labels
        self._before, self._after = network.sides.before, network.sides.after
        self._outputs = [network.sides.ends_of(link) for link in outputs]
        self._ends = list(dict.fromkeys(end for ends in self._outputs for end in ends))
        self.sources = [Source(layer, False, (layer,)) for layer in network.coarse]
        for layer in (each for each in network.layers if each.cut.is_rounded):
            self.sources.append(Source(layer, True, () if layer.cut.is_pinned else tuple(network.rounders(layer))))
        self._tallies = {source: _Tally() for source in self.sources}

    def measure(self, portions: Portions, progress: Progress) -> list[Source]:
        """It takes about one pass over the data for all sources, and one more for the costliest."""
        rows = min(max(portions.rows // max(len(self.sources), 1), 1), _MOST_ROWS)
        at_once = min(max(_ELEMENTS_AT_ONCE * portions.rows // max(portions.elements, 1), 1), _ROWS_AT_ONCE)
        tried = self.sources
        for count, skip in ((rows, 0), (min(_RETRIED * rows, portions.rows - rows), rows)):
            for trial in portions.some(count, skip=skip, at_once=at_once):
                self._try(trial, tried, progress)
            self._settle()
            worst = sorted(self.sources, key=lambda each: -each.cost)[: math.ceil(len(self.sources) / _RETRIED)]
            # A layer's two sources are measured on the same rows, since one may be subtracted from the other.
            mixed = {each.layer for each in worst if not each.layer.cut.enters_as_float}
            tried = [each for each in self.sources if each in worst or each.layer in mixed]
        return self.sources

    def _settle(self) -> None:
        for source in self.sources:
            source.cost = self._tallies[source].cost(self._outputs)
        results = {each.layer: each.cost for each in self.sources if each.is_result and each.cost < _RUINOUS}
        for source in self.sources:
            if not (source.is_result or source.layer.cut.enters_as_float or source.cost == _RUINOUS):
                # A kernel that gives codes does not show its result before it is rounded.
                source.cost = max(source.cost - results.get(source.layer, 0), 0)

    def _try(self, trial: Trial, sources: Sequence[Source], progress: Progress) -> None:
        before, ends = self._before, [end.before for end in self._ends]
        made = [layer.cut.name for layer in self._network.layers if layer.ours]
        ours = before.run(trial.before_feeds, [*(layer.cut.name for layer in self._network.layers), *ends])
        errors = self._errors(trial, ours)
        # With the same tensors shifted in every run, a runtime needs only one session.
        still = {name: np.zeros_like(ours[name]) for name in made if name in ours and name not in before.outputs}
        for done, source in enumerate(sources):
            progress("measuring what each layer costs", done / len(sources))
            name, error, tally = source.layer.cut.name, errors.get(source), self._tallies[source]
            if error is None or not error.any():
                continue
            if not np.isfinite(error).all():
                tally.is_ruinous = True
                continue
            moved = before.storing(name, before.reals(name, ours) + error, ours[name].dtype)
            feeds = {**trial.before_feeds, name: moved} if name in trial.before_feeds else trial.before_feeds
            shifts = still | ({name: moved - ours[name]} if name in still else {})
            got = before.run(feeds, ends, shifted=shifts) | {name: moved}
            for end in (each for each in self._ends if each.before in got and each.before in ours):
                expected, found = (before.reals(end.before, each) for each in (ours, got))
                tally.add(end, expected, found, is_label=end in self._labels)

    def _errors(self, trial: Trial, ours: Values) -> dict[Source, Array]:
        """Both models' layers are run from BEFORE's values, as AFTER would round them."""
        before, after = self._before, self._after
        cuts = [layer.cut for layer in self._network.layers if layer.cut.name in ours]
        reals = {cut: before.reals(cut.name, ours) for cut in cuts}
        inner = [cut for cut in cuts if cut.name not in before.inputs]
        entering = {name: each for cut in inner for name, each in cut.entering(cut.held(reals[cut])).items()}
        theirs = after.run(trial.after_feeds, [name for cut in cuts for name in cut.chain], forced=entering)
        seen = {
            cut.name: before.storing(cut.name, cut.rounded(cut.held(reals[cut]), theirs), ours[cut.name].dtype)
            for cut in cuts
        }
        alike = before.run(trial.before_feeds, [cut.name for cut in inner], forced=seen)
        errors = {}
        for source in (each for each in self.sources if each.layer.cut in reals):
            cut = source.layer.cut
            if source.is_result:
                errors[source] = _error(cut.rounded(reals[cut], theirs), reals[cut])
            elif cut.name in alike and cut.entry in theirs:
                got = cut.read(cut.entry, theirs)  # The rest of the chain only shows what was forced.
                # The range may stand in for an activation, and what it cuts off otherwise belongs to the result.
                expected = cut.held(before.reals(cut.name, alike))
                if got.shape == expected.shape == reals[cut].shape:
                    errors[source] = _error(cut.held(got), expected)
        return errors


def _error(got: Array, expected: Array) -> Array:
    """A mask that has become infinite still masks."""
    return np.asarray(np.where(np.isneginf(got) | ~np.isfinite(expected), 0, difference(got, expected)))
