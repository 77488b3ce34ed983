"""Comparing a model with an AFTER that is yet to be read."""

import os
from collections.abc import Callable

from graphcheck.engines.model import Model
from graphcheck.errors import DuplicateNameError
from graphcheck.fidelity import ROUNDING
from graphcheck.progress import Progress, quiet
from graphcheck.report.entries import Entry, Size, Status
from graphcheck.verify.interface.choosing import choose_ends
from graphcheck.verify.result import Result, Verdict
from graphcheck.workflows.comparing import compare_pair, diff_pair
from graphcheck.workflows.running import require_valid
from graphcheck.workflows.settings import Settings


def compare_against(before: Model, source: object, settings: Settings, progress: Progress = quiet) -> Entry:
    def check(after: Model) -> Entry:
        return compare_pair(before, settings.deployed(after), settings, progress)

    return _against(before, source, settings, check)


def diff_against(before: Model, source: object, settings: Settings) -> Entry:
    return _against(before, source, settings, lambda after: diff_pair(before, after, settings))


def _against(before: Model, source: object, settings: Settings, check: Callable[[Model], Entry]) -> Entry:
    """No `Graph` can hold two nodes of one name, but a rewrite that made them has broken the model all the same."""
    try:
        after = settings.open(source)
    except DuplicateNameError as error:
        reason = f"AFTER is not a valid model: {error}"
    else:
        return check(after)
    ends = choose_ends(before, settings.options)
    require_valid(before, ends.inputs, ends.outputs)
    label = str(source) if isinstance(source, str | os.PathLike) else "the graph"
    fidelity = str(settings.fidelity or ROUNDING)
    result = Result(Verdict.DIFFERENT, reason, before.label, label, fidelity, settings.options.seed)
    return Entry(label, before.label, Status.DIFFERENT, reason, result, Size(*before.size))
