"""What the ledger says, in the terms of a `Result`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.ledger import Debt, Entry, Ledger, Outcome
from graphcheck.verify.measures import ratio
from graphcheck.verify.result import Coverage, Deviation, Region, basis


def agreement(ledger: Ledger, allowance: str | None, scope: Sequence[str], *, proved: bool) -> str:
    """With no `allowance`, they were identical."""
    how = f"agree within {allowance}" if allowance else "are identical"
    limits = f", only for {' and '.join(scope)}" if scope else ""
    settled = [
        any(each.outcome is Outcome.PROVED for each in account.entries.values()) for account in ledger.accounts.values()
    ]
    if all(settled):
        return f"{basis(proved)}; the outputs are random, so their values were not compared{limits}"
    which = "the outputs that are not random" if any(settled) else "the outputs"
    return f"{basis(proved)}; {which} {how} on {len(ledger.judged_samples())} samples{limits}"


def gaps(unreached: Sequence[str]) -> str:
    more = f", and {len(unreached) - 1} more" * (len(unreached) > 1)
    return f"; but no input reached {unreached[0]}{more}" if unreached else ""


def lack_of_proof(obstacle: str, regions: Sequence[Region], rounded: Sequence[str]) -> str:
    places = f"{len(regions):,} region{'s' * (len(regions) != 1)}"
    if not rounded and (obstacle or not regions):
        return f"not proved: {obstacle or 'the models differ, but no region of them was singled out'}"
    if not rounded:
        return f"not proved: the models differ in {places}"
    tensors = f"{len(rounded):,} tensor{'s' * (len(rounded) != 1)} rounded"
    return f"not proved: the same structure, with {tensors}" + f", but for {places}" * bool(regions)


def deviations(ledger: Ledger, outputs: Iterable[Link]) -> Iterator[Deviation]:
    """Of each output, the sample that came closest to its tolerance. One whose rounding grew comes first.

    A comparison that found a difference stopped there, so it has a figure only for an output that showed it.
    """
    if ledger.failure:
        found = ledger.failure.witness and ledger.failure.witness.deviation
        yield from [found] if found and found.before in ledger.accounts else ()
        return
    for link in outputs:
        entries = list(ledger.entries(ledger.accounts[link.before]))
        is_blank = any(debt.main and not (each.holds or each.error) for debt, each in entries)
        if judged := [(debt, each) for debt, each in entries if (each.holds and not is_blank) or each.error]:
            _, shown = max(judged, key=lambda each: _rank(*each))
            yield Deviation(link.before, link.after, shown.error, shown.bound)


def _rank(debt: Debt, entry: Entry) -> tuple[float, ...]:
    grown = entry.error * (entry.outcome is not Outcome.AGREED)
    return grown * debt.main, grown, ratio(entry.error, entry.bound), entry.bound


def coverage(ledger: Ledger, untaken: Iterable[str], smallest_caught: float | None) -> Coverage:
    groups = Counter(debt.group for debt in ledger.judged_samples().values())
    aside = dict(ledger.refused)
    for account in ledger.accounts.values():
        of = f" of {account.output!r}" if len(ledger.accounts) > 1 else ""
        for entry in account.entries.values():
            label = ledger.samples[entry.sample].label
            if entry.outcome is Outcome.UNJUDGED:
                aside.setdefault(entry.sample, f"{label}: {entry.reason}")
            elif entry.left_out:
                aside.setdefault(
                    entry.sample, f"{label}: the {entry.left_out:.0%} of values{of} that are not finite in BEFORE"
                )
    named = tuple(f"{group} ({count})" if count > 1 else group for group, count in groups.items())
    return Coverage(named, tuple(aside[index] for index in sorted(aside)), tuple(untaken), smallest_caught)
