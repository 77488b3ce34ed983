"""The advice, as plain data."""

from graphcheck.records import record
from graphcheck.verify.result import Accuracy


@record
class LayerCost:
    """What one layer's rounding, of its weights and of its result, does to the outputs."""

    name: str
    op: str
    error: float
    """RMS, relative to the outputs, with all other layers in float. It is measured before a final softmax or argmax."""
    share: float
    """Of the sum of all layers' squared errors."""
    added_bytes: int = 0
    """By keeping it in float."""
    is_kept: bool = False
    kept_for: str = ""
    """The layer whose result would still be rounded if this one, which reads it, were not kept."""
    shields: str = ""
    """The layer that ONNX Runtime would quantize again on loading if this one, its neighbour, were not kept."""


@record
class Mixture:
    """The model with some layers in float."""

    layers: int
    bytes: int
    estimate: float
    """Of its error, from those of the other layers."""
    accuracy: tuple[Accuracy, ...] = ()
    """On all the data, if it was run."""
    met: bool = False


@record
class Advice:
    reason: str
    """One line: what to do, or why nothing can be advised."""
    met: bool = False
    """Whether there is a budget, and it was seen to hold with `kept` in float."""
    kept: tuple[str, ...] = ()
    option: str = ""
    """The argument of the user's tool that takes `kept`, if there is one."""
    evaluations: int = 0
    """How often the data went through a model, in all, rounded up."""
    ranking: tuple[LayerCost, ...] = ()
    """The costliest first."""
    mixtures: tuple[Mixture, ...] = ()
    """From AFTER as it is to all layers in float. Each keeps what the one before it does, shields aside, and more."""
    chosen: int | None = None
    """The index of the mixture that is advised."""
    has_budget: bool = True
    is_faulty: bool = False
    """Whether a layer of AFTER errs by more than its rounding explains."""
    is_unmeasured: bool = False
    """Whether the budget does not apply to the outputs, or could not be measured on the data."""
    notes: tuple[str, ...] = ()
