"""What a coarse model's roundings add up to at its ends, measured by dithering all of them at once."""

import math
from collections.abc import Callable, Mapping

from graphcheck.engines.model import Values
from graphcheck.ir import Array
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.ledger import Spread
from graphcheck.verify.noise.dither import Ditherer
from graphcheck.verify.outputs.accuracy import Agreement
from graphcheck.verify.outputs.tokens import real_positions
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side
from graphcheck.verify.trial import Sides, Trial


class Propagation:
    def __init__(self, sides: Sides, new_agreement: Callable[[Link], Agreement]) -> None:
        self._sides, self.runs = sides, 0
        self._moves = {side: {link: new_agreement(link) for link in sides.ends} for side in (sides.before, sides.after)}
        self._variances = dict.fromkeys(sides.ends, 0.0)
        """Of the ends' own roundings, which no later tensor shows."""

    def add(self, trial: Trial, their_trace: Values, seed: int) -> None:
        before, after = self._sides.before, self._sides.after
        if before.is_coarse:
            self._add(before, trial, before.trace(trial.before_feeds, constants=True), seed)
        if after.is_coarse or after.lattices:
            self._add(after, trial, their_trace, seed + 1)
        self.runs += 1

    def add_own_rounding(self, their_trace: Values) -> None:
        """The part of the noise that takes no run to find."""
        self._add_variances(self._sides.after, {link: link.after for link in self._variances}, their_trace)
        self.runs += 1

    def _add_variances(self, side: Side, names: Mapping[Link, str], values: Values) -> None:
        for link, name in names.items():
            if name in values and (grid := side.grid(name, values)):
                self._variances[link] += grid.variance_beside(side.reals(name, values))

    def _add(self, side: Side, trial: Trial, values: Values, seed: int) -> None:
        is_after = side is self._sides.after
        feeds = trial.after_feeds if is_after else trial.before_feeds
        names = {link: link.after if is_after else link.before for link in self._variances}
        moved = Ditherer(side, {}).run(feeds, values, {}, list(names.values()), seed, seed)

        def laid_out(link: Link, run: Values) -> Array:
            reals = side.reals(names[link], run)
            return reals.transpose(link.axes) if is_after and link.axes and len(link.axes) == reals.ndim else reals

        made = {link: name for link, name in names.items() if name in values and name in moved}
        for link in made:
            real = real_positions(self._sides, trial, link)
            self._moves[side][link].add(laid_out(link, values), laid_out(link, moved), real)
        self._add_variances(side, made, values)

    def bounds(self, link: Link, agreement: Agreement, margin: float) -> list[tuple[Spread, float]]:
        """Each part of an end, with the most that it may err by."""
        found = []
        noises = (each[link].spreads(like=agreement) for each in self._moves.values())
        for spread, *noise in zip(agreement.spreads(), *noises, strict=True):
            if spread.decisions:
                # Flips are counted, so a few more than expected come by chance.
                entries = spread.decisions / agreement.width
                count = margin * sum(each.error for each in noise) * entries
                found.append((spread, (count + 3 * math.sqrt(count) + 3) / entries))
            else:
                variance = sum(each.error**2 for each in noise) + self._variances[link] / self.runs
                found.append((spread, margin * math.hypot(math.sqrt(variance), POLICY.offset_noise * spread.size)))
        return found

    def exceeded(self, link: Link, agreement: Agreement, margin: float) -> bool:
        return any(spread.error > bound for spread, bound in self.bounds(link, agreement, margin))
