"""Checking layer by layer: BEFORE is run with AFTER's values at every matched tensor.

Each of BEFORE's layers then starts from just what AFTER's started from, so errors do not add up and a rounding that
flipped does not spread. If every matched tensor agrees, AFTER's run is a run of BEFORE up to rounding.
"""

import math
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from heapq import nlargest

import numpy as np

from graphcheck import working
from graphcheck.engines.model import Values
from graphcheck.ir import Array, is_float
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.carrying import Carried, local_spread
from graphcheck.verify.layers.matching import arranged, turn_for_turn
from graphcheck.verify.measures import difference, distance, finite, ratio, rms
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Trial

_BYTES_OF_TWO_TRACES, _BYTES_OF_MORE = 2**29, 2**25
_MOST_CAUSES = 8


@dataclass
class Forced:
    """One trial, layer by layer."""

    trial: Trial
    theirs: Values
    """AFTER's tensors as stored."""
    got: dict[Link, Array]
    """AFTER's matched tensors as reals, in BEFORE's layout."""
    forced: dict[str, Array]
    ours: Values
    """What BEFORE computes from the forced values, as stored."""
    rough: dict[Link, Array] | None = None
    """The part of each layer's error that is due to rough sums, once it has been measured."""


class Layers:
    def __init__(self, before: Side, after: Side, links: Iterable[Link], ends: Sequence[Link]) -> None:
        """`ends` are the outputs and what feeds a final softmax or argmax. A fault there needs no confirming."""
        self.before, self.after = before, after
        self.ends = list(ends)
        self.links: list[Link] = []
        self.substitutes: dict[str, Array] = {}
        """Constants of BEFORE that are replaced by AFTER's rounded ones."""
        self.longer: set[Link] = set()
        """The matches in a loop that stands for several of BEFORE's in a row. Only the first of those is compared."""
        self.version = 0
        """Changes whenever the links do."""
        self._cuts: tuple[set[str], set[str]] = set(), set()
        self._traces: dict[tuple[int, str], Values] = {}
        self._latest: tuple[Trial, Values] | None = None
        self._tried: set[str] = set()
        self._forms: dict[object, dict[str, tuple[tuple[int, ...], np.dtype[np.generic]]]] = {}
        self.extend([*ends, *links])

    def extend(self, links: Iterable[Link]) -> list[Link]:
        """Adds the first match of each tensor that never had one, and returns those."""
        fresh = {link.before: link for link in reversed(list(links)) if link.before not in self._tried}
        self._tried |= fresh.keys()
        position = {tensor: index for index, tensor in enumerate(self.before.activations)}
        self.links = sorted([*self.links, *reversed(fresh.values())], key=lambda link: position.get(link.before, -1))
        if fresh:
            self._note_change()
        return list(fresh.values())

    def _forms_for(self, feeds: Values, theirs: Values) -> dict[str, tuple[tuple[int, ...], np.dtype[np.generic]]]:
        """BEFORE's shapes and types, which change only where AFTER's do: with a size, a branch or a count of turns."""
        key = tuple(each.shape for each in feeds.values()), tuple((name, each.shape) for name, each in theirs.items())
        constants = tuple(link.before for link in self.links if link.before not in self.before.activations)
        if (key, constants) not in self._forms:
            values = self.before.run(feeds, [*self.before.activations, *constants])
            self._forms[key, constants] = {tensor: (value.shape, value.dtype) for tensor, value in values.items()}
        return self._forms[key, constants]

    def their_trace(self, trial: Trial) -> Values:
        """Every pass over the trials starts with the same ones, so the first traces are kept, and the latest."""
        key = trial.sample.index, trial.sample.group
        if key in self._traces:
            return self._traces[key]
        if self._latest and self._latest[0] is trial:
            return self._latest[1]
        self._latest = None
        has_constant_end = any(end.after not in self.after.activations for end in self.ends)
        constants = self.after.is_coarse or bool(self.after.lattices) or has_constant_end
        trace = self.after.trace(trial.after_feeds, constants=constants)
        shared = {*self.after.stored, *(self.after.decoded or ())}
        size = sum(value.nbytes for name, value in trace.items() if name not in shared)
        if (len(self._traces) + 1) * size <= (_BYTES_OF_TWO_TRACES if len(self._traces) < 2 else _BYTES_OF_MORE):
            self._traces[key] = trace
        self._latest = trial, trace
        return trace

    def force(self, trial: Trial, *, whole: bool = False) -> Forced:
        """With `whole`, all of BEFORE's tensors are kept, not only the matched ones."""
        theirs = self.their_trace(trial)
        forms = self._forms_for(trial.before_feeds, theirs)
        links = [link for link in self.links if link.after in theirs and link.before in forms]
        reals = working.kept((link, self.after.reals(link.after, theirs)) for link in links)
        forced = dict(self.substitutes)
        for link in (each for each in links if not self.before.needs(each.before)):
            shape, dtype = forms[link.before]
            if self.is_in_loops(link):
                # Once it is forced, BEFORE takes as many turns as AFTER, which it may not by itself.
                is_alike = reals[link].size * shape[0] == math.prod(shape) * len(reals[link])
                shape = (len(reals[link]), *shape[1:]) if is_alike else shape
            # Decisions are not forced, since it takes BEFORE's own to show that AFTER's follow from the same values.
            if (is_float(dtype) or self.before.holds_codes(link.before)) and (
                laid_out := arranged(reals[link], link, shape)
            ) is not None:
                forced[link.before] = working.keep(self.before.storing(link.before, laid_out, dtype))
        wanted = [*self.before.activations, *self.before.constants] if whole else [link.before for link in links]
        ours = self.before.run(trial.before_feeds, wanted, forced=forced)
        shapes = {
            link: (*ours[link.before].shape, *[2] * (ours[link.before].dtype.kind == "c"))
            for link in links
            if link.before in ours
        }
        got = {link: arranged(reals[link], link, shape) for link, shape in shapes.items()}
        for link in (link for link, each in got.items() if each is None and self.is_in_loops(link)):
            got[link] = turn_for_turn(reals[link], link, self.expected(link, ours))
            self.longer.update([link] * (trial.sample.main and reals[link].size >= 2 * ours[link.before].size > 0))
        return Forced(trial, theirs, {link: each for link, each in got.items() if each is not None}, forced, ours)

    def is_in_loops(self, link: Link) -> bool:
        return self.before.layout.has_turns(link.before) and self.after.layout.has_turns(link.after)

    def expected(self, link: Link, ours: Values) -> Array:
        return self.before.reals(link.before, ours)

    def cuts(self) -> tuple[set[str], set[str]]:
        return self._cuts

    def _note_change(self) -> None:
        self._cuts = {link.before for link in self.links}, self.after.with_ranges(link.after for link in self.links)
        self.version += 1

    def drop(self, link: Link | None) -> None:
        self.links = [each for each in self.links if each != link]
        self._note_change()

    def without_echoes(self, failing: Sequence[Link]) -> list[Link]:
        """Those whose layer does not start from another that fails, which alone could have made them fail."""
        cuts, suspects = self.cuts()[0], {link.before for link in failing}
        return [
            link
            for link in failing
            if link is failing[0]
            or all(suspects.isdisjoint(each.inputs) for each in self.before.region(link.before, cuts))
        ]

    def wrong_match(
        self, link: Link, faults: Callable[[], Iterable[tuple[Forced, Array]]], failing: Collection[Link]
    ) -> Link | None:
        """The match that a disagreement at `link` is due to, or None if it is a defect.

        A rewrite may move a factor, a bias or an activation to another layer, which leaves two tensors alike but not
        equal. `faults` gives some runs, each with the part of the error that is more than rounding.
        """
        if crossed := self._crossing(link):
            return crossed if link in self.ends else link
        if last_turn := self._last_turn_apart(link):
            return last_turn
        if link not in self.ends and (
            self._is_matched_again(link)
            or not self.carries_on(link, faults(), failing)
            or self._is_made_up_for(link, faults(), failing)
        ):
            return link
        cuts = self.cuts()[0]
        read = {tensor for operation in self.before.region(link.before, cuts) for tensor in operation.inputs}
        earlier = [
            each
            for each in self.links
            if each.before in read and each.before in self.before.activations and each not in self.ends
        ]
        if len(earlier) > _MOST_CAUSES:
            earlier = self._least_alike(earlier, faults())
        return next((each for each in earlier if self._causes(each, link, faults())), None)

    def _is_made_up_for(self, link: Link, faults: Iterable[tuple[Forced, Array]], failing: Collection[Link]) -> bool:
        """By another failing match where the two meet, as when a query is scaled up and its key down."""
        before, later = self.before, self.before.downstream([link.before])
        others = [each.before for each in failing if each.before not in later]
        joint = {each for each in before.downstream(others) if each in later and each != link.before} & self.cuts()[0]
        freed = before.downstream([link.before, *others], stop=joint)
        first = before.downstream([link.before], stop=joint)
        meetings, squares = [each for each in self.links if each.before in joint and each.before in first], np.zeros(2)
        for run, _ in faults if meetings else ():
            kept = {tensor: value for tensor, value in run.forced.items() if tensor not in freed}
            for at, forced in enumerate((kept, kept | {n: v for n, v in run.forced.items() if n == link.before})):
                values = before.run(run.trial.before_feeds, [each.before for each in meetings], forced=forced)
                for each in (each for each in meetings if each in run.got and each.before in values):
                    if (expected := self.expected(each, values)).shape == run.got[each].shape:
                        squares[at] += distance(expected, run.got[each]) ** 2
        return bool(squares[0] < squares[1])

    def _least_alike(self, links: list[Link], faults: Iterable[tuple[Forced, Array]]) -> list[Link]:
        """Trying a cause takes a run, and a match that agrees closely can hardly be one."""
        for run, _ in faults:
            gaps = {each: distance(self.expected(each, run.ours), run.got[each]) for each in links if each in run.got}
            return nlargest(_MOST_CAUSES, gaps, key=gaps.__getitem__)
        return []

    def _is_matched_again(self, link: Link) -> bool:
        """Whether AFTER only decodes the same values into an end, which BEFORE still has to compute from them.

        A fused layer can be closer to its product than to the product plus a small bias. The end shows any real fault.
        """
        return self.after.holds_codes(link.after) and any(
            link.after in self.after.conversions(end.after) and link.before not in self.before.conversions(end.before)
            for end in self.ends
        )

    def _crossing(self, link: Link) -> Link | None:
        """A match that precedes `link` in AFTER but follows it in BEFORE. Noise can swap tensors that are alike."""
        read = {tensor for each in self.after.region(link.after, self.cuts()[1]) for tensor in each.inputs}
        later = self.before.downstream([link.before])
        crossed = (each for each in self.links if each.after in read and each.before in later)
        return next((each for each in crossed if each != link and each not in self.ends), None)

    def _last_turn_apart(self, link: Link) -> Link | None:
        """A match with a loop's last state, from which an unrolled AFTER stacks its turns and BEFORE does not.

        AFTER's layer would start behind that turn's roundings, while BEFORE's still had the turn to compute.
        """
        before, (ours, theirs) = self.before, self.cuts()

        def looped(tensor: str) -> set[str]:
            return {
                name for each in before.region(tensor, ours) for name in each.outputs if before.layout.has_turns(name)
            }

        if not (own := looped(link.before)):
            return None
        read = {tensor for each in self.after.region(link.after, theirs) for tensor in each.inputs}
        apart = (each for each in self.links if each.after in read and each not in self.ends and each != link)
        return next((each for each in apart if not self.is_in_loops(each) and own & looped(each.before)), None)

    def is_empty_in_after(self, link: Link) -> bool:
        """Whether its layer starts at a match with the same tensor, as that of a resize to the same size may."""
        alike = {each.before for each in self._sharing(link)} - {link.before}
        return bool(alike) and not alike.isdisjoint(self.before.starts(link.before, self.cuts()[0]))

    def _sharing(self, link: Link) -> list[Link]:
        """The matches with the same tensor of AFTER. They are right or wrong together."""
        return [each for each in self.links if each.after == link.after and each not in self.ends]

    def _causes(self, earlier: Link, link: Link, faults: Iterable[tuple[Forced, Array]]) -> bool:
        """Whether the fault goes away when BEFORE keeps its own value of an earlier tensor.

        The earlier layer's own rounding blurs that. Where it may hide a cure, the match is too unsure to blame from.
        """
        sums: dict[int, Array] = {}
        alike = {earlier.before, *(each.before for each in self._sharing(earlier))}
        for run, error in faults:
            kept = {tensor: value for tensor, value in run.forced.items() if tensor not in alike}
            freed = self.before.run(run.trial.before_feeds, [link.before], forced=kept)
            if link.before in freed and freed[link.before].shape == run.ours[link.before].shape and error.size:
                change = finite(difference(self.expected(link, freed), self.expected(link, run.ours)))
                rows = [np.atleast_1d(finite(each)).astype(np.float64) for each in (change, error)]
                by_channel = np.stack([(each * rows[1]).reshape(-1, each.shape[-1]).sum(0) for each in rows])
                sums[rows[1].shape[-1]] = sums.get(rows[1].shape[-1], 0) + by_channel
        cured, whole = np.concatenate([np.zeros((2, 1)), *sums.values()], axis=1)
        if not whole.sum():
            return False
        share = cured.sum() / whole.sum()
        doubt = 0 if earlier.is_twin else np.linalg.norm(cured - share * whole) / whole.sum()
        return bool(share > POLICY.cured or share + POLICY.size_margin * doubt > 1)

    def carries_on(
        self,
        link: Link,
        faults: Iterable[tuple[Forced, Array]],
        failing: Collection[Link] = (),
        *,
        clearly: bool = False,
        far: bool = False,
    ) -> bool:
        """A defect goes on into AFTER's later tensors just as BEFORE would carry it, and is not undone or masked.

        So the fault is sent through BEFORE, to the next matches and to the ends, and looked for there. Matches that are
        `failing` too may be wrong in the same way, and are passed over. It has to show `clearly` if no test has failed,
        and to get `far` if the next matches may all lie in front of what would mask it.
        """
        later = self.before.downstream_in_any_turn([link.before])
        doubted = {*failing, *self._sharing(link)}
        sure = [each for each in self.links if each != link and (each in self.ends or each not in doubted)]
        stops = {each.before for each in sure}
        nearest = (self.before.downstream_in_any_turn if far else self.before.downstream)([link.before], stops)
        if self.before.layout.state and stops.isdisjoint(nearest):
            # It is only stored, and goes on where the variable is read.
            nearest = self.before.downstream_in_any_turn([link.before], stops)
        near = Carried([each for each in sure if each.before in nearest])
        as_a_whole = Carried(near.links)
        passed = nearest.keys() - stops | {link.before}
        ends = Carried([each for each in self.ends if each.before in later], are_ends=True)
        # A factor that has moved on makes the layer fail that takes it back. Without one, the ends must be clearer.
        is_answered = link not in failing or any(each != link and each.before in later for each in failing)
        for run, error in faults:
            if not np.isfinite(error).all():
                return True
            mended, faulty, size = self._without_and_with(link, run, error)
            sound, harmed = (self._sent(link, each, run, near, passed) for each in (mended, faulty))
            near.add(run.got, run.theirs, sound, harmed, size)
            if link in run.got:
                # The fault may be only a part of how two tensors differ, as when each channel has its own factor.
                as_a_whole.add(
                    run.got, run.theirs, self._sent(link, run.ours[link.before], run, near, passed), harmed, size
                )
            sound, harmed = (self._sent(link, each, run, ends, later) for each in (mended, faulty))
            ends.add(run.got, run.theirs, sound, harmed, size)
        many, few = POLICY.independent, POLICY.few_independent
        doubt = Carried.doubt_if_there if far else Carried.doubt
        shares = (each.share_seen - clearly * doubt(each, many) for each in (near, as_a_whole) if not each.is_masked)
        is_masked = near.is_masked or (far and ends.is_masked)
        return not (is_masked or min(shares) < POLICY.carried or ends.is_undone(many if is_answered else few))

    def _without_and_with(self, link: Link, run: Forced, error: Array) -> tuple[Array, Array, float]:
        """The tensor without the fault and with it, and the fault's size. Both have AFTER's own rounding."""
        dtype, base = run.ours[link.before].dtype, self.expected(link, run.ours)
        wrong = np.where(np.isfinite(run.got[link]), run.got[link], base + error) if link in run.got else base + error
        mended, faulty = (self.before.storing(link.before, wrong - by, dtype) for by in (error, 0))
        return mended, faulty, ratio(rms(error), local_spread(base) or rms(error))

    def _sent(self, link: Link, value: Array, run: Forced, to: Carried, freed: Container[str]) -> dict[Link, Array]:
        """What BEFORE makes of that value of the tensor."""
        kept = {tensor: each for tensor, each in run.forced.items() if tensor not in freed}
        wanted = [each.before for each in to.links]
        values = self.before.run(run.trial.before_feeds, wanted, forced={**kept, link.before: value})
        return {each: self.expected(each, values) for each in to.links if each.before in values}
