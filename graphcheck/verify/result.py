"""The outcome of a comparison. It is plain data, so that it can be reported, stored and sent between processes."""

import enum
from collections.abc import Mapping
from dataclasses import field

from graphcheck.ir import Array
from graphcheck.records import record


class Verdict(enum.StrEnum):
    EQUIVALENT = "equivalent"
    DIFFERENT = "different"
    INCONCLUSIVE = "inconclusive"


def basis(proved: bool) -> str:
    """What an *equivalent* rests on."""
    return "proved" if proved else "sampled"


@record
class NodeView:
    name: str
    op: str
    tensor: str = ""
    inputs: tuple[str, ...] = ()
    """The nodes that it reads, by name."""
    shapes: str = ""
    """Such as `float32[1,8,8,3], float32[3,3,3,4] -> float32[1,8,8,4]`."""
    attrs: Mapping[str, str] = field(default_factory=dict)
    rewrite: str = ""
    """The pass that made it, if one of ours did."""


@record
class Deviation:
    """How far a tensor of AFTER is from its match in BEFORE. Errors are RMS, relative to the RMS of BEFORE's."""

    before: str
    after: str
    error: float
    tolerance: float

    @property
    def ratio(self) -> float:
        return self.error / self.tolerance if self.tolerance else float("inf") if self.error else 0.0


@record
class Element:
    index: tuple[int, ...]
    before: float
    after: float


@record
class Divergence:
    """The first place where the models part."""

    before: NodeView
    after: NodeView
    sample: str
    """The input that shows it, such as `sample 3 (normal, scale 100)`."""
    deviation: Deviation | None = None
    worst: Element | None = None
    looks_like: str = ""
    """Such as `a constant factor of 1.001`, where that is plain."""
    region_before: tuple[NodeView, ...] = ()
    region_after: tuple[NodeView, ...] = ()
    """The operations since the last tensors on which the models agreed."""
    around_before: tuple[NodeView, ...] = ()
    around_after: tuple[NodeView, ...] = ()
    """A few nodes on either side, for a drawing."""
    histogram: tuple[tuple[float, float, int], ...] = ()
    """Of after - before at this tensor: each bin's ends and count."""
    layer: str = ""
    """The submodule or Keras layer that it is in, such as `blocks.2.up`."""
    source: str = ""
    """Its Python file and line."""


@record
class Region:
    """A stretch in which the models differ in structure. They agree on what enters it, if they do in earlier ones."""

    before: tuple[NodeView, ...]
    after: tuple[NodeView, ...]
    changes: tuple[str, ...] = ()
    """The attributes and constants that changed, and by how much."""


@record
class Accuracy:
    """Of one output, on the given data or else at the model's main scale."""

    output: str
    error: float
    snr_db: float
    cosine: float
    top1: float | None = None
    top5: float | None = None
    divergence: float | None = None
    """Of logits: the mean Kullback-Leibler divergence of AFTER's distribution from BEFORE's, in nats."""
    padded_error: float | None = None
    """The error at the positions that a mask hides. They are left out of all the other figures."""
    fed_to: str = ""
    """The input that takes it on the next call."""


@record
class LabelAccuracy:
    """Of one output: the share of the user's labels that each model gets right."""

    output: str
    labels: int
    before: float
    after: float
    before_top5: float | None = None
    after_top5: float | None = None


@record
class Clipping:
    tensor: str
    low: float
    high: float
    share: float
    """Of the elements, those outside the range."""
    effect: float
    """The error that it causes, relative to the signal."""


@record
class Coverage:
    """What the run showed, and what it did not."""

    samples: tuple[str, ...] = ()
    set_aside: tuple[str, ...] = ()
    """Inputs on which nothing could be shown, each with the reason."""
    unexercised: tuple[str, ...] = ()
    """Nodes and branches that never ran."""
    smallest_caught: float | None = None
    """Roughly the smallest relative error that would have been caught."""


@record
class Part:
    """The same stretch of both models, with the values that enter it."""

    before_feeds: Mapping[str, Array]
    after_feeds: Mapping[str, Array]
    linked_inputs: tuple[str, ...]
    """BEFORE's name for each of `after_feeds`."""
    before_outputs: tuple[str, ...]
    after_outputs: tuple[str, ...]
    layout: str | None = None


@record
class Evidence:
    """What a reproducer is written from. It is left out of reports."""

    feeds: Mapping[str, Array]
    """The whole model's inputs that show the difference, by BEFORE's names."""
    whole: Part
    up_to_layer: Part | None = None
    layer: Part | None = None


@record
class Result:
    verdict: Verdict
    reason: str
    """One line: what differs, why nothing could be shown, or how closely the models agree."""
    before: str
    after: str
    fidelity: str = "rounding"
    seed: int = 0
    inputs: Mapping[str, str] = field(default_factory=dict)
    """Each input that was used, with its type, shape and domain."""
    outputs: tuple[Deviation, ...] = ()
    layers: tuple[Deviation, ...] = ()
    """Matched tensors in execution order, each with the error that its own layer adds."""
    divergence: Divergence | None = None
    accuracy: tuple[Accuracy, ...] = ()
    faithful: bool = False
    """Every layer did what its rounding allows. The rewrite can still clip, be too coarse or miss a budget."""
    over_budget: tuple[str, ...] = ()
    """Each budget that was missed. The verdict is then *different*, though the rewrite may be faithful."""
    clipping: tuple[Clipping, ...] = ()
    coverage: Coverage = Coverage()
    notes: tuple[str, ...] = ()
    evidence: Evidence | None = field(default=None, repr=False, compare=False)
    proved: bool = False
    """Whether it is equivalent for all inputs, and not only on the samples."""
    regions: tuple[Region, ...] = ()
    rounded: tuple[str, ...] = ()
    """The tensors that AFTER quantizes, where BEFORE quantizes none. The regions are then what else has changed."""
    label_accuracy: tuple[LabelAccuracy, ...] = ()

    @property
    def equivalent(self) -> bool:
        return self.verdict is Verdict.EQUIVALENT

    @property
    def worst(self) -> Deviation | None:
        """The deviation that comes closest to its tolerance, or furthest past it."""
        if self.divergence and self.divergence.deviation:
            return self.divergence.deviation
        layers = self.layers if self.fidelity == "quantizing" else ()
        return max((*self.outputs, *layers), key=lambda deviation: deviation.ratio, default=None)
