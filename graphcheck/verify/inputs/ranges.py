"""The range that a model declares for an input by quantizing it."""

from collections.abc import Callable

import numpy as np

from graphcheck.engines.model import Held, Role, Values
from graphcheck.errors import GraphcheckError
from graphcheck.ir import FLOATS, Quantization
from graphcheck.verify.inputs.codes import input_quantization
from graphcheck.verify.inputs.domains import Calibrated
from graphcheck.verify.inputs.flow import Flow, Use


def declared_domain(flow: Flow, name: str, feeds: Callable[[], Values], *, own: bool) -> Calibrated | None:
    """`own` says that the model is BEFORE. `feeds` are only asked for if a range takes a run to read."""
    if quantization := input_quantization(flow.model, name):
        return Calibrated(*_ends(quantization))
    if flow.model.static(name).dtype not in FLOATS:
        return None
    spans = [
        sorted(map(use.input_for, _ends(quantization)))
        for use in flow.uses(name)
        if (quantization := _fixed_quantization(flow, use, feeds))
    ]
    if not spans:
        return None
    # The narrowest, as a later conversion can only clip further.
    low, high = max(span[0] for span in spans), min(span[1] for span in spans)
    return Calibrated(low, high, clamps=own) if low < high else None


def _fixed_quantization(flow: Flow, use: Use, feeds: Callable[[], Values]) -> Quantization | None:
    if use.port or use.operation.role is not Role.CONVERT:
        return None
    model, tensor = flow.model, use.operation.outputs[0]
    encoding = model.encoding(tensor)
    if encoding is None or encoding.dynamic or encoding.held is Held.UNTIL_READ:
        return None
    try:
        return encoding.read(
            model.run(feeds(), [tensor, *encoding.needs]) if encoding.needs else {tensor: np.zeros(())}
        )
    except (GraphcheckError, KeyError):
        return None  # The comparison's own runs report a model that fails, or a branch that is not taken.


def _ends(quantization: Quantization) -> tuple[float, float]:
    low, high = quantization.limits(abs(quantization.axis or 0) + 1)
    return float(low.max()), float(high.min())
