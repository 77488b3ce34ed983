"""The error of one coarse layer in one run, less what its ranges cut off and the decisions that rounding flips."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphcheck import working
from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.model import Values
from graphcheck.ir import FLOATS, Array
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.layers.forcing import Forced, Layers
from graphcheck.verify.layers.matching import arranged, turn_for_turn
from graphcheck.verify.measures import difference, dot, finite, largest, masked_in_both, rms
from graphcheck.verify.noise.dither import Ditherer
from graphcheck.verify.noise.floats import noise_in
from graphcheck.verify.noise.grids import Grid
from graphcheck.verify.noise.sums import if_exact
from graphcheck.verify.outputs.kinds import jumps
from graphcheck.verify.policy import POLICY

_HUGE = 1e15
"""Stands for an infinite error, and can still be squared."""


class Measured(NamedTuple):
    signal: Array
    """What AFTER should hold."""
    error: Array
    clipped: Array
    """What the `ranges` of the layer cut off."""
    ranges: list[Grid]
    grid: Grid | None
    """The coarser of the two models' own, in BEFORE's layout."""
    blurred: int = 0
    """How many elements a range inside the layer has had a hand in, so that their error is put down to it."""
    slack_taken: float = 0.0
    """As a `Tally` has it."""
    clamped: Array = np.zeros((), np.float32)
    """The part of `clipped` that an op has held inside the range, which no calibration accounts for."""
    raised: Array | None = None
    """The part that a range which starts at zero has raised, as a Relu would."""


class _Region(NamedTuple):
    roundings: list[str]
    """AFTER's activations inside the layer."""
    ranges: list[str]
    """Those of them that can clip."""
    moved: set[str]
    """The tensors whose elements are only moved to the layer's result."""
    jumps: bool
    approximates: bool


class Measurer:
    def __init__(self, layers: Layers, labels: Collection[Link], doubts: Values) -> None:
        """`doubts` are those of a `Ditherer` of AFTER."""
        self._layers, self._before, self._after = layers, layers.before, layers.after
        self._labels, self._doubts = labels, doubts
        self._regions: dict[tuple[Link, int], _Region] = {}
        self.followed_further: set[Link] = set()
        """The layers in which clipped values are also followed through Relus. That leaves less of them to test."""

    def _region(self, link: Link) -> _Region:
        after, key, cuts = self._after, (link, self._layers.version), self._layers.cuts()
        if key not in self._regions:
            region, own = after.region(link.after, cuts[1]), after.conversions(link.after)
            made = [each.outputs[0] for each in region if each.role in (Role.CONVERT, Role.OTHER) and each.outputs]
            inner = [name for name in made if name not in own and name in after.activations]
            ours = self._before.region(link.before, cuts[0])
            deciding = any(jumps(self._before, each) for each in ours)
            rough = any(Fact.APPROXIMATED in each.facts or Fact.GATES in each.facts for each in (*ours, *region))
            ranges, moved = [n for n in inner if after.can_clip(n) and after.is_last_encoding(n)], {link.after}
            for each in reversed(region):
                moved.update(each.inputs if each.role in (Role.MOVE, Role.CONVERT) and moved & {*each.outputs} else ())
            self._regions[key] = _Region(inner, ranges, moved, deciding, rough)
        return self._regions[key]

    def rough_parts(self, run: Forced) -> dict[Link, Array]:
        """It takes a run of each model that has rough sums, the first time."""
        if run.rough is None:
            before, after, trial = self._before, self._after, run.trial
            links = [link for link in run.got if link not in self._labels]
            ours, theirs = {link.before for link in links}, {link.after for link in links}
            own = if_exact(before, trial.before_feeds, run.ours, run.forced, ours)
            other = if_exact(after, trial.after_feeds, run.theirs, their_cuts(self._layers, run), theirs)
            summing = (link for link in links if link.after in other and not self._layers.is_empty_in_after(link))
            run.rough = working.kept((link, -fitted(link, other[link.after], run.got[link])) for link in summing)
            run.rough |= {link: run.rough.get(link, 0) + own[link.before] for link in links if link.before in own}
        return run.rough

    def measure(self, link: Link, run: Forced) -> Measured:
        expected, got = self._layers.expected(link, run.ours), run.got[link]
        if link in self._labels:
            nothing = np.zeros(expected.shape, np.float32)
            return Measured(nothing, (expected != got).astype(np.float32), nothing, [], None)
        signal = whole = finite(expected)
        grid = self._after.grid(link.after, run.theirs)
        grid = grid and _laid_out(grid, link, run.theirs[link.after].shape, whole)
        clipped = clamped = np.zeros((), whole.dtype)
        own, blurred, raised = [], np.zeros((), bool), None
        if grid and grid.is_bounded:
            signal = np.clip(whole, grid.low, grid.high).astype(whole.dtype)
            clipped, own = signal - whole, [grid]
            if clipped.any():
                # One mask is as good as another.
                cut = np.where(clipped < POLICY.mask, clipped, 0)
                clamped, is_raised = self._clamped(link, run, cut), (cut > grid.spacing) & grid.starts_at_zero
                raised = np.where(is_raised, cut, 0) if is_raised.any() else None
        if (
            whole is not expected
            or not np.isfinite(error := got - signal).all()
            or signal.min(initial=0) < -POLICY.mask
        ):
            error = self._beyond_numbers(link, run, grid, signal)
        if (rough := self.rough_parts(run).get(link)) is not None:
            error = error - rough
        if self._region(link).approximates:
            error = np.where(np.abs(error) < POLICY.approximation * POLICY.saturation * 2.0**-24, 0, error)
        saturated = self._saturation(link, run)
        ranges = [inner for _, inner, _ in saturated]
        for hit in self._reached_by_clipping(link, run, saturated):
            error, clipped = np.where(hit, 0, error), np.where(hit, clipped + error, clipped)
            blurred = blurred | hit
        if grid and grid.spacing.size == 1:
            # A finer grid puts many values midway between two codes, and a kernel sends those all the same way.
            error = np.where(np.abs(np.abs(error) - grid.spacing.item() / 2) < 1e-3 * grid.spacing.item(), 0, error)
        taken = np.zeros(())
        if grid and grid.slack:
            free = (clipped == 0) & (error != 0)
            shift = error.sum() / max(free.sum(), 1)
            taken = free * np.clip(shift, -grid.slack - grid.spacing, grid.slack + grid.spacing)
            error = error - taken
        if grid and any(grid.outward):
            down, up = (each / max(grid.outward) for each in grid.outward)
            away = (
                np.sign(signal) * np.where(signal < 0, down, up).astype(signal.dtype) * ((clipped == 0) & (error != 0))
            )
            error = error - away * np.clip(dot(error, away) / max(dot(away, away), 1), 0, max(grid.outward))
        grids = filter(None, (grid, self._before.grid(link.before, run.ours)))
        return Measured(
            signal,
            error,
            clipped,
            ranges + own,
            max(grids, key=lambda each: each.variance, default=None),
            int(blurred.sum()),
            float(taken.sum()),
            clamped,
            raised,
        )

    def _clamped(self, link: Link, run: Forced, clipped: Array) -> Array:
        """A range that was calibrated behind a wrong activation fits it, and would take the blame.

        But then AFTER's values were inside it without the help of any range.
        """
        beyond = self._beyond_range(link.after, run.theirs)
        if beyond is None or self._had_a_range(link, run):
            return np.zeros((), clipped.dtype)
        return np.where(fitted(link, beyond, clipped != 0), 0, clipped)

    def _had_a_range(self, link: Link, run: Forced) -> bool:
        """Whether an earlier one may have cut the values off. If they were only moved since, they are on its grid."""
        chain = self._after.conversions(link.after)
        last, first = (self._after.reals(name, run.theirs) for name in (chain[0], chain[-1]))
        return np.allclose(first, last, atol=0) or self.saturates(link, run)

    def _beyond_range(self, tensor: str, values: Values) -> Array | None:
        """Where a tensor was outside its range before it was rounded, if AFTER shows that."""
        after, source, grid = self._after, self._after.conversions(tensor)[-1], self._after.grid(tensor, values)
        if not (grid and after.is_real(source, values)) or source == tensor or after.holds_codes(source):
            return None
        reals = after.reals(source, values)
        is_alike = reals.shape == values[tensor].shape
        return np.asarray((reals < grid.low - grid.spacing) | (reals > grid.high + grid.spacing)) if is_alike else None

    def _beyond_numbers(self, link: Link, run: Forced, grid: Grid | None, signal: Array) -> Array:
        """The error where there are NaNs, infinities or masks. Each must be in both, unless AFTER cannot hold it."""
        expected, got = self._layers.expected(link, run.ours), run.got[link]
        grids = [grid, *(self._after.grid(name, run.theirs) for name in self._region(link).roundings)]
        coded = [each is not None and not each.holds_infinity for each in grids]
        lost = np.isnan(expected) if any(coded) else np.zeros(expected.shape, bool)
        if coded[0] or not run.trial.sample.main:
            lost = ~np.isfinite(expected)
        error = difference(got, np.where(np.isfinite(expected), signal, expected))
        return np.where(lost | masked_in_both(expected, got), 0, np.clip(error, -_HUGE, _HUGE))

    def _saturation(self, link: Link, run: Forced) -> list[tuple[str, Grid, Array]]:
        """Where the tensors inside the layer, which BEFORE has no match for, were cut off by their ranges."""
        after, found = self._after, []
        for tensor in self._region(link).ranges:
            source, grid = after.conversions(tensor)[-1], after.grid(tensor, run.theirs)
            if grid and tensor in run.theirs and after.is_real(source, run.theirs):
                if (hit := self._beyond_range(tensor, run.theirs)) is None:
                    # A kernel that gives codes shows only that they are at an end.
                    hit = grid.saturated(after.reals(tensor, run.theirs))
                elif hit.mean() > POLICY.rectified and np.all(grid.starts_at_zero):
                    # It does the work of a Relu, which BEFORE has to have too.
                    hit = hit & (after.reals(source, run.theirs) > 0)
                found += [(tensor, grid, hit)] * bool(hit.any())
        return found

    def _reached_by_clipping(
        self, link: Link, run: Forced, saturated: list[tuple[str, Grid, Array]]
    ) -> Iterator[Array]:
        """The elements that stand where a value was cut off, and those that move when stray ones are pushed back."""
        like, strays = run.got[link], list[tuple[str, Grid, Array]]()
        for tensor, grid, hit in saturated:
            if hit.shape == run.theirs[link.after].shape:
                yield fitted(link, hit, like)
            usual = POLICY.stray * hit.size
            if hit.sum() <= usual + 3 * usual**0.5 + 2 or tensor in self._region(link).moved:
                strays.append((tensor, grid, hit))
        if strays:
            yield fitted(link, moved := self._moved_by_pushing(link, run, strays), like)
            if link in self.followed_further:
                yield from (fitted(link, each, like) for each in self._behind_shut_relus(link, run, strays, moved))

    def _behind_shut_relus(
        self, link: Link, run: Forced, strays: list[tuple[str, Grid, Array]], moved: Array
    ) -> Iterator[Array]:
        """A Relu further on may swallow the push of one channel, but hardly that of all the channels at its place."""
        places = [(name, grid, self._at_places(hit)) for name, grid, hit in strays if hit.ndim > 1]
        if few_places := [each for each in places if each[2].mean() <= POLICY.stray]:
            moved = moved | self._moved_by_pushing(link, run, few_places)
        if (reached := moved | self._held_beside(link.after, run.theirs, moved)).mean() <= POLICY.followed:
            yield reached

    def _moved_by_pushing(self, link: Link, run: Forced, pushed: Iterable[tuple[str, Grid, Array]]) -> Array:
        after, pushes = self._after, {}
        for tensor, grid, where in pushed:
            push = np.where(where, (grid.low + grid.high) / 2 - after.reals(tensor, run.theirs), 0) / 2
            pushes[tensor] = np.rint(push / grid.spacing) if after.holds_codes(tensor) else push
        values = after.run(run.trial.after_feeds, [link.after], forced=their_cuts(self._layers, run), shifted=pushes)
        return np.asarray(noise_in(after, link.after, run.theirs, values) != 0)

    def _held_beside(self, tensor: str, values: Values, moved: Array) -> Array:
        """A push cannot move an element that it drives further into a Relu. The other channels of its place show it."""
        grid = self._after.grid(tensor, values)
        if not (grid and grid.is_bounded and moved.ndim > 1 and moved.shape == values[tensor].shape):
            return np.zeros((), bool)
        is_at_floor = self._after.reals(tensor, values) < grid.low + grid.spacing / 2
        return np.asarray(is_at_floor & self._at_places(moved))

    def _at_places(self, marks: Array) -> Array:
        """Where any channel is marked."""
        channels = 1 if self._after.model.has_channels_first and marks.ndim > 3 else -1
        return np.asarray(marks.any(channels, keepdims=True))

    def can_clip(self, link: Link) -> bool:
        """Inside its layer."""
        return bool(self._region(link).ranges)

    def saturates(self, link: Link, run: Forced) -> bool:
        return bool(self._saturation(link, run))

    def may_run(self, link: Link, run: Forced) -> bool:
        """Whether measuring it may take further runs."""
        return self.may_flip(link) or self.saturates(link, run)

    def computes(self, link: Link) -> bool:
        """Whether its layer also has real values of its own, before the decision."""
        return any(
            self._after.static(name).dtype in FLOATS or self._after.holds_codes(name)
            for name in self._region(link).roundings
        )

    def may_flip(self, link: Link) -> bool:
        return link in self._labels or self._region(link).jumps

    def without_flips(self, link: Link, run: Forced, error: Array, noise: Array, seed: int) -> Array:
        """The error, less that of the decisions whose margin is within the layer's noise."""
        if link in self._labels:
            flipped = error != 0
        else:
            flipped = np.abs(error) > POLICY.peak_margin * rms(noise) + POLICY.sum_noise * largest(
                finite(run.got[link])
            )
            if flipped.sum() > max(POLICY.sparse * flipped.size, 1):
                return error
        left, base = flipped, self._after.reals(link.after, run.theirs)
        for moved in self._exaggerated(link, run, seed) if left.any() else ():
            if moved.shape == base.shape:
                move = np.abs(fitted(link, finite(moved - base), error))
                left = left & ((move == 0) if link in self._labels else (POLICY.own_noise * move < np.abs(error)))
            if not left.any():
                break
        return np.where(flipped & ~left, 0, error)

    def is_unsteady_in_size(self, link: Link, run: Forced, seed: int) -> bool:
        return any(moved.size != run.theirs[link.after].size for moved in self._exaggerated(link, run, seed))

    def _exaggerated(self, link: Link, run: Forced, seed: int) -> Iterator[Array]:
        """AFTER's tensor as each rounding in its layer is made larger, one way and then the other."""
        cuts = their_cuts(self._layers, run)
        for turn in range(POLICY.most_ditherings):
            ditherer = Ditherer(self._after, self._doubts, POLICY.decision_margin * (1 - 2 * (turn % 2)))
            moved = ditherer.run(run.trial.after_feeds, run.theirs, cuts, [link.after], *[seed + turn // 2 * 2] * 2)
            if link.after in moved:
                yield self._after.reals(link.after, moved)


def their_cuts(layers: Layers, run: Forced) -> Mapping[str, Array]:
    """AFTER's matched tensors, at which its layers start. Not those that were compared in only some turns."""
    links = (link for link in run.got if run.got[link].size and link not in layers.longer)
    return {link.after: run.theirs[link.after] for link in links if layers.after.is_real(link.after, run.theirs)}


def fitted(link: Link, values: Array, like: Array) -> Array:
    result = arranged(values, link, like.shape)
    if result is None and values.ndim and like.ndim:
        result = turn_for_turn(values, link, np.zeros(like.shape, values.dtype))
    return np.zeros_like(like) if result is None else result


def _laid_out(grid: Grid, link: Link, shape: tuple[int, ...], like: Array) -> Grid:
    if link.axes is None and shape == like.shape:
        return grid
    spacing, low, high = (
        fitted(link, np.broadcast_to(each, shape), like) if np.size(each) > 1 else np.reshape(each, ())
        for each in (grid.spacing, grid.low, grid.high)
    )
    return replace(grid, spacing=spacing, low=low, high=high)
