"""What a report says of advice: its tables, the list to paste, and where things go in the plot of the trade."""

import math
from collections.abc import Sequence
from itertools import takewhile

from graphcheck.advice.result import Advice, LayerCost, Mixture
from graphcheck.records import record
from graphcheck.report.figures import Tick
from graphcheck.report.plain import byte_count, counted
from graphcheck.report.tables import Row, Table, accuracy_cells, used_columns

_FEWEST_RANKED, _MOST_RANKED = 8, 40
_MOST_OUTPUTS = 4
_LONGEST_SCOPE_SHOWN = 16
_LEAST_DECIBELS, _MOST_DECIBELS = -20.0, 140.0


def tables(advice: Advice) -> list[Table]:
    return [each for each in (_ranking(advice.ranking), _mixtures(advice)) if each.rows]


def to_paste(advice: Advice) -> str:
    """A Python argument. `repr` also spells out whatever in a name could act on a terminal."""
    if not advice.kept:
        return ""
    return f"{advice.option}={list(advice.kept)!r}" if advice.option else repr(list(advice.kept))


def effort(advice: Advice) -> str:
    if not advice.ranking:
        return ""
    return f"{counted(advice.evaluations, 'evaluation')} (runs of a model over the data) in all"


def _ranking(layers: Sequence[LayerCost]) -> Table:
    shown = [each for at, each in enumerate(layers) if at < _FEWEST_RANKED or each.is_kept][:_MOST_RANKED]
    scope = _common_scope([each.name for each in shown])
    rows = [
        (
            each.name.removeprefix(scope),
            each.op,
            f"{each.error:.1e}",
            f"{each.share:.1%}",
            f"+{byte_count(each.added_bytes)}" if each.added_bytes else "",
            _advice_on(each, scope),
        )
        for each in shown
    ]
    header = ("layer", "op", "error", "share", "in float", "advice")
    title = "What each layer costs at the outputs" + (f" (in {scope})" if scope else "")
    return used_columns(title, header, rows, right=(2, 3, 4), left_out=len(layers) - len(shown))


def _advice_on(layer: LayerCost, scope: str) -> str:
    if layer.shields:
        return f"keep: it shields {layer.shields.removeprefix(scope)}"
    if layer.kept_for:
        return f"keep: it reads {layer.kept_for.removeprefix(scope)}"
    return "keep" if layer.is_kept else ""


def _common_scope(names: Sequence[str]) -> str:
    """Where it is long enough to crowd the table."""
    levels = zip(*(name.split("/")[:-1] for name in names), strict=False)
    scope = "".join(f"{level[0]}/" for level in takewhile(lambda level: len(set(level)) == 1, levels))
    return scope if len(scope) > _LONGEST_SCOPE_SHOWN else ""


def _mixtures(advice: Advice) -> Table:
    rows: list[Row] = []
    for mixture in advice.mixtures:
        verdict = ("met" if mixture.met else "missed") if advice.has_budget else ""
        for at, found in enumerate(sorted(mixture.accuracy, key=lambda each: -each.error)[:_MOST_OUTPUTS]):
            first = ("", "") if at else (f"{mixture.layers:,}", byte_count(mixture.bytes))
            rows.append((*first, found.output, f"{found.error:.1e}", *accuracy_cells(found)[:4], "" if at else verdict))
    header = ("in float", "size", "output", "error", "SNR", "cosine", "top-1", "top-5", "budget")
    return used_columns("Mixtures that were run on all the data", header, rows, right=(0, 1, 3, 4, 5, 6, 7))


@record
class Point:
    """Positions are shares of the plot's width and height, from its lower left corner."""

    x: float
    y: float
    mixture: Mixture
    words: str
    is_chosen: bool = False


@record
class TradePlot:
    estimated: Sequence[Point]
    measured: Sequence[Point]
    sizes: Sequence[Tick]
    decibels: Sequence[Tick]


def trade_plot(advice: Advice) -> TradePlot | None:
    """Signal-to-noise against size. The estimates are moved to pass through the mixtures that were run."""
    mixtures = [each for each in advice.mixtures if each.estimate or each.accuracy]
    run = [at for at, each in enumerate(mixtures) if each.accuracy]
    if len(mixtures) < 2 or not run:
        return None
    estimates = [_decibels(each.estimate) for each in mixtures]
    offsets = {at: _decibels(max(each.error for each in mixtures[at].accuracy)) - estimates[at] for at in run}
    levels = [estimate + _between(offsets, at) for at, estimate in enumerate(estimates)]
    tick = 5 * math.ceil((max(levels) - min(levels) + 1) / 30)
    low, high = tick * math.floor(min(levels) / tick), tick * math.floor(max(levels) / tick + 1)
    least, most = min(each.bytes for each in mixtures), max(each.bytes for each in mixtures)
    chosen = None if advice.chosen is None else advice.mixtures[advice.chosen]
    points = [
        Point(
            (each.bytes - least) / (most - least or 1),
            (level - low) / (high - low),
            each,
            _words(each, level),
            each is chosen,
        )
        for each, level in zip(mixtures, levels, strict=True)
    ]
    sizes = [(share / 4, byte_count(least + (most - least) * share // 4)) for share in range(5 if most > least else 1)]
    decibels = [((level - low) / (high - low), f"{level} dB") for level in range(low, high + 1, tick)]
    return TradePlot(points, [points[at] for at in run], sizes, decibels)


def _between(known: dict[int, float], at: int) -> float:
    earlier, later = [each for each in known if each <= at], [each for each in known if each >= at]
    left, right = max(earlier or later[:1]), min(later or earlier[-1:])
    return known[left] + (known[right] - known[left]) * (at - left) / (right - left or 1)


def _decibels(error: float) -> float:
    return min(max(-20 * math.log10(error), _LEAST_DECIBELS), _MOST_DECIBELS) if error > 0 else _MOST_DECIBELS


def _words(mixture: Mixture, level: float) -> str:
    agreements = [each.top1 for each in mixture.accuracy if each.top1 is not None]
    top1 = f", top-1 {min(agreements):.1%}" if agreements else ""
    return f"{mixture.layers:,} in float: {byte_count(mixture.bytes)}, {level:.1f} dB{top1}"
