"""The search as a whole: each kind of lead in turn until its tries are spent, and then what to say of it."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from graphcheck.verify.examination import Examination
from graphcheck.verify.policy import Precision
from graphcheck.verify.result import Region
from graphcheck.verify.search import boxes, marks, mutation, sizes, steering, tables, values
from graphcheck.verify.search.aim import Aim
from graphcheck.verify.search.findings import Searched
from graphcheck.verify.search.hunt import Hunt, Lead
from graphcheck.verify.search.space import Space

_TURNS_FOR_CODE = 4


def search(examination: Examination, regions: Sequence[Region], tries: int, seed: int, *, rounds: bool) -> Searched:
    """`rounds` says whether AFTER rounds tensors that BEFORE does not, besides what the `regions` hold."""
    aim = Aim(examination.sides, regions, rounds=rounds)
    hunt = Hunt(examination, aim, Space(examination.sides.pairing, seed), tries)
    for sample in islice(examination.judged_samples(), tries):
        if not hunt.coverage.open:
            break
        if not hunt.space.of_other_rank(sample.values):
            hunt.start_from(sample.values)
    waiting = deque(_leads(hunt))
    while waiting and hunt.goes_on:
        if (lead := next(source := waiting.popleft(), None)) is not None:
            hunt.attempt(lead)
            waiting.append(source)
    # The leads may have opened branches with decisions of their own.
    for lead in () if aim.only_rounds else chain(steering.steered(hunt), mutation.mutated(hunt)):
        if not hunt.goes_on:
            break
        hunt.attempt(lead)
    return Searched((*hunt.coverage.unreached(), *hunt.beyond), tuple(hunt.limits), tuple(hunt.notes))


def _leads(hunt: Hunt) -> Iterator[Iterator[Lead]]:
    """Rounding to codes is judged on the main samples, so where that is all, only half precision needs a search."""
    precision, knobs = hunt.examination.check.precision, sizes.Knobs(hunt)
    if hunt.aim.only_rounds and precision > Precision.WIDE:
        return
    yield from (values.masked(hunt), values.padded(hunt))
    if precision <= Precision.WIDE:
        yield values.extremes(hunt)
    # Sizes are what tracing freezes most often, so for Python code they get several turns in each round.
    turns = _TURNS_FOR_CODE if sizes.has_python(hunt) else 1
    yield from [sizes.other_sizes(hunt, knobs, knob) for knob in knobs.all] * turns
    if not hunt.aim.only_rounds:
        yield from (
            values.long_integers(hunt),
            values.counts(hunt),
            values.from_the_end(hunt),
            tables.looked_up(hunt, knobs),
        )
        yield from (tables.keyed(hunt, knobs), sizes.other_ranks(hunt), sizes.sides_together(hunt, knobs))
        for source in (marks.marked, marks.forked, boxes.detections):
            yield from (source(hunt, knobs, target) for target in hunt.aim)
        yield steering.steered(hunt)
