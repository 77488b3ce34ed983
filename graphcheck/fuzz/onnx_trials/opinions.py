"""Whether a difference on ONNX Runtime is the rewrite's, or the runtime's own."""

import numpy as np
import onnx

from graphcheck.engines.model import Values
from graphcheck.fuzz.onnx_trials.reference import is_reliable_on
from graphcheck.fuzz.onnx_trials.running import Runs, on_reference
from graphcheck.fuzz.onnx_trials.text import listed
from graphcheck.fuzz.screen import Look, look_at
from graphcheck.ir import Array


def second_opinion(
    before: onnx.ModelProto, after: onnx.ModelProto, feeds: Values, output: str, expected: Array, got: Array
) -> tuple[str, bool]:
    """What `onnx.reference` says of the two values that ONNX Runtime gave, and whether that clears the rewrite."""
    truth, its_after = (_output(on_reference(each.SerializeToString(), [feeds]), output) for each in (before, after))
    if truth is None:
        return "not confirmed: onnx.reference cannot run the example", False
    if _is_nearer(truth, expected, got) and (its_after is None or not _is_nearer(its_after, truth, got)):
        return "confirmed: onnx.reference gives the first", False
    if its_after is not None and look_at(truth, its_after) is not Look.ALIKE:
        return f"onnx.reference gives {listed(truth)}, and {listed(its_after)}", False
    is_overruled = its_after is not None or _is_nearer(truth, got, expected)
    if is_overruled and is_reliable_on(before, output) and is_reliable_on(after, output):
        return f"onnx.reference gives {listed(truth)}, so ONNX Runtime is wrong with its optimisers off", True
    return f"not confirmed: onnx.reference gives {listed(truth)}", False


def _output(runs: Runs, name: str) -> Array | None:
    return next((each[name] for each in runs.results if not isinstance(each, str)), None)


@np.errstate(all="ignore")
def _is_nearer(value: Array, first: Array, second: Array) -> bool:
    """Whether `value` sides clearly with the first."""

    def distance(other: Array) -> float:
        if other.shape != value.shape:
            return np.inf
        ours, theirs = (
            np.nan_to_num(each.astype(np.float64), nan=-1e200).clip(-1e200, 1e100) for each in (value, other)
        )
        return float(np.abs(ours - theirs).sum()) + 1e-30 * (other.dtype != value.dtype)

    return 4 * distance(first) < distance(second)
