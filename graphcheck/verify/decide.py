"""From a ledger to a verdict."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from graphcheck.verify.ledger import Account, Ledger, Outcome, Part, Spread
from graphcheck.verify.policy import Policy, Precision
from graphcheck.verify.result import Verdict

_WAY_OUT = "state the inputs' domain with --range or --data"


class Decision(NamedTuple):
    verdict: Verdict
    reason: str = ""
    """Why it is not *equivalent*."""


def decide(ledger: Ledger, policy: Policy) -> Decision:
    failed = ledger.failure
    reasons = [*ledger.faults, *([failed.reason or f"{failed.output!r} is beyond its tolerance"] if failed else [])]
    if reasons:
        return Decision(Verdict.DIFFERENT, "; ".join(filter(None, ["; and ".join(reasons), ledger.circumstances])))
    gap = next(_gaps(ledger, policy), "")
    if ledger.over_budget:
        return Decision(Verdict.DIFFERENT, ("" if gap else "the rewrite is faithful, but ") + ledger.over_budget[0])
    return Decision(Verdict.INCONCLUSIVE, gap) if gap else Decision(Verdict.EQUIVALENT)


def ruin(ledger: Ledger, policy: Policy) -> list[str]:
    """On typical inputs there is a budget that nobody has to state: AFTER is closer to BEFORE than a constant is."""
    return [
        f"quantization ruins the model: the error of {account.output!r} is {spread.noise / spread.variation:.0%} of "
        f"its variation with the inputs, and one layer alone errs by {spread.worst_layer:.0%}"
        for account in ledger.accounts.values()
        for spread in account.spreads[:1]
        if spread.worst_layer > policy.coarse_layer and spread.noise > policy.ruinous * spread.variation > 0
        if spread.error > policy.ruinous_size * spread.size
    ]


def _gaps(ledger: Ledger, policy: Policy) -> Iterator[str]:
    """Why agreement so far would prove nothing."""
    accounts = ledger.accounts.values()
    if not accounts or not any(debt.main for debt in ledger.samples.values()):
        yield "no sample could be run; give inputs with --data"
    for account in accounts:
        yield from _unjudged(ledger, account)
    yield from ledger.doubts
    for account in accounts:
        is_compared = any(entry.outcome is not Outcome.PROVED for entry in account.entries.values())
        if is_compared and not any(ledger.samples[index].main for index in account.values if index in ledger.samples):
            yield f"the output {account.output!r} is never finite; {_WAY_OUT}"
    constant = (
        [account for account in accounts if not (account.proved or _varies(account))] if ledger.has_inputs else []
    )
    if len(constant) == len(accounts):
        yield f"the outputs do not vary with the inputs; {_WAY_OUT}"
    for account in (each for each in constant if each.follows_inputs):
        yield f"the output {account.output!r} was the same on every sample; {_WAY_OUT}, or leave it out with --outputs"
    for account in accounts:
        for spread in account.spreads:
            yield from _too_coarse(ledger, account, spread, policy)


def _unjudged(ledger: Ledger, account: Account) -> Iterator[str]:
    main = [(debt, entry) for debt, entry in ledger.entries(account) if debt.main]
    gaps = [(debt, entry) for debt, entry in main if not entry.holds]
    for debt, entry in gaps[:1]:
        where = "" if len(gaps) == len(main) else f" on {debt.label}"
        yield f"the output {account.output!r} could not be judged{where}: {entry.reason}"


def _varies(account: Account) -> bool:
    """Whether it was judged on two samples of one shape that give different values."""
    first: dict[Hashable, Hashable] = {}
    judged = (account.values[at] for at, entry in account.entries.items() if entry.holds and at in account.values)
    return any(first.setdefault(shapes, digest) != digest for shapes, digest in judged)


def _too_coarse(ledger: Ledger, account: Account, spread: Spread, policy: Policy) -> Iterator[str]:
    name = spread.part.of(account.output)
    if spread.error and 0 < spread.variation <= spread.tolerance:
        yield f"the rounding tolerance of {name} is as large as its variation with the inputs"
    if any(debt.main and entry.outcome is Outcome.EXPLAINED for debt, entry in ledger.entries(account)):
        cause = "the spacing is too coarse" if spread.precision else "rounding grows too much"
        for error, whole, most, what in ceilings(spread, policy):
            if error > most * whole > 0:
                yield f"{cause} to show anything: the error of {name} is {error / whole:.0%} of {what}"


def ceilings(spread: Spread, policy: Policy) -> Iterator[tuple[float, float, float, str]]:
    """Each with the error that it limits, what that is a share of, the largest share, and the whole in words."""
    ceiling, varying = policy.ceilings[spread.precision], "its variation with the inputs"
    if spread.decisions:
        yield spread.error, spread.variation, ceiling.of_decisions, "its decisions that depend on the inputs"
        return
    if spread.part is Part.PADDED and spread.precision >= Precision.BYTE:
        return  # Nothing is meant to read them, and they are often far noisier than real tokens.
    if spread.part is Part.QUIET:
        yield spread.error, spread.size, policy.quiet_leeway * ceiling.of_size, "their size"
        return
    yield spread.error, spread.size, ceiling.of_size, "its size"
    yield spread.noise, spread.variation, ceiling.of_variation, varying
    if spread.coarsest_layer > policy.coarse_layer:
        yield spread.noise, spread.variation, ceiling.of_size, varying
