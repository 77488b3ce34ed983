"""The limits that the checks hold a model to, each with its evidence.

"The generated pairs" are those of `python -m benchmarks.pairs`, and "the planted mistakes" those of
`python -m benchmarks.planted`.
"""

import enum
from typing import NamedTuple

from graphcheck.records import record


class Precision(enum.IntEnum):
    """The coarsest rounding in a model."""

    FLOAT = 0
    HALF = 1
    WIDE = 2
    """bfloat16, and codes of 12 bits or more."""
    BYTE = 3
    NARROW = 4
    """Codes of 6 bits or fewer."""


class Ceiling(NamedTuple):
    """The most that an output may err by and still be vouched for, however well its error is explained."""

    of_size: float
    of_variation: float
    """An AFTER that ignored its inputs would err by the whole of the output's variation with them."""
    of_decisions: float
    """Of the share by which two samples' decisions differ. A detector that never fires is at a half."""


@record
class Policy:
    # Floats

    margin: float = 16
    """An element may err by this many standard deviations of the noise. Two correct evaluations differ by 1.4 of them,
    the largest of a million elements by 7, and another order of summation can double that."""
    own_noise: float = 2
    """It may also err by this many times its own move in a nudged run, which AFTER can make in the other direction."""
    approximation: float = 4
    """The absolute error of a runtime's sigmoid, tanh or erf, in roundings of 1. ONNX Runtime's and LiteRT's are 3."""
    saturation: float = 32
    """Beyond this operand they are exact, since runtimes clamp it at 18 or less. What a gate weighs still rounds."""
    fewest_nudges: int = 6
    most_nudges: int = 32
    """A flipped decision shows in about every other nudge. They stop early once they explain nothing more."""
    suspicious: float = 0.5
    """The share of its tolerance from which an error is large for noise. Correct folding of ResNet is at 0.1 to 0.4."""
    mask: float = 9e3
    mask_gap: float = 1e3
    """Values this large, and this many times all the others, are masks. The smallest in common use is -1e4."""
    offset_roundings: float = 4
    """What is left where offsets cancel errs by this many of their roundings: a root, two products and a sum."""
    cancelled: float = 1 / 16
    """Two offsets cancel if less than this share is left. What is larger has a `margin` that covers their rounding."""
    loudest_neighbour: float = 256
    """The most by which other channels may widen a channel's tolerance, which then still finds an error of 0.05%."""

    # Matching tensors

    near: float = 0.6
    """Tensors are taken for the same if they are closer than this share of their spread. Unrelated ones are at 1.4."""
    clearly_nearer: float = 1.5
    """By this factor, a tensor has to be nearer than a namesake, or than what it was rounded from, to be preferred."""
    drifted: float = 0.3
    """Where matches are this far apart, later tensors may be too far to be recognised. In ResNet-50 with one scale for
    each tensor, a first round finds 27 of 127."""
    close: float = 0.01
    """Float tensors this close are matched at once. Looser matches are only tried inside a layer that fails."""
    masked: float = 0.02
    """A disagreement is a wrong match if less than this share of it reaches the next layers,"""
    carried: float = 0.5
    """or if AFTER shows less than this share of the effect that it should have there (a defect shows 1, a factor that
    has moved on shows 0),"""
    cured: float = 0.7
    """or if this share of it goes once an earlier match is let go."""
    independent: int = 64
    few_independent: int = 4
    """How many elements count as independent in such a share, since neighbours err together. The second is for ends
    that have to speak alone: a rounded bias errs alike on every sample."""
    few_to_fit: int = 8
    """With this many, three standard errors of a fitted share are exceeded by chance once in a hundred times.
    Fewer say little of their own size."""
    unseen: float = 0.2
    """What feeds a softmax or a ranking is left alone if a shift or a factor, which those ignore, explains all but this
    share of its error."""
    lattice_by_chance: float = 1e-9
    """Float weights count as rounded if the odds of their lying on a lattice by chance are less."""
    declared_by_chance: float = 1e-3
    """The same where the rewrite says that it rounds. One value at the very middle of its source's range is at 1e-6."""

    # Layers of coarse models

    half_spacing: float = 0.51
    """A rounded weight is within half the spacing of its source. The rest is for the float error of its scale."""
    lifted: float = 2.0**-23
    """Converters to float16 lift a tinier weight to as much as this, which is their 1e-7, rather than let it vanish."""
    mostly: float = 0.9
    """The share of weights that must be, for a constant to count as their source."""
    size_margin: float = 3
    """A layer's RMS error over its predicted noise. Correct layers of 8-bit ResNet are at 0.7 to 1.3."""
    peak_margin: float = 4
    """Its largest error over the largest that was predicted. Correct layers of the same net stay below 2."""
    bias_margin: float = 4
    """Its slope against the signal, and its channels' means, in standard deviations of those of the noise. This finds
    all the planted mistakes of 5%, which the size alone does not."""
    rounding_slope: float = 0.25
    shrinkage: float = 2
    """Rounding has a slope of its own: up to the first times its size relative to the signal, where values cluster
    between two codes, and the second times the square of that, where many of them round to zero."""
    seen_slope: float = 2
    """Where that slope can be measured inside a layer, it may count this many times at the end, as behind a square.
    The layers of 8-bit ResNet-50 have slopes of up to 0.002, and the two limits above would allow 0.02 to 1.4."""
    finer: float = 8
    """It can be measured against values on a grid that is this many times finer, whose own error then adds under 1%."""
    few_weights: int = 16
    """Fewer weights than this may all round the same way."""
    seen_scatter: float = 1.5
    """A slope comes by chance from at most this many times the noise that a layer's error is seen to have."""
    seen_factor: float = 1.25
    """A rounding that is seen to scale its values, as when all are 0 or 10.4 codes, explains this much more."""
    own_shift: float = 0.5
    coherent: float = 12
    """A layer's mean error may be the first times its noise, beyond what its last roundings are seen to add. One
    further inside that leans to a side counts the second times as much as its noise, as in a mean of 144 values."""
    slight_factor: float = 0.25
    """Weights that are within this of their source, as a factor, are followed into their layer. In a recurrent cell,
    5% on them is only 0.3% on its result."""
    close_call: float = 2
    """A layer that fails by less than this is dithered more, since four runs can put its noise at half the truth."""
    probe_margin: float = 3
    """A probe is one sample, whose noise is predicted by few ditherings, so it must fail by this much more."""
    smallest_root: float = 2.0**-7
    largest_root: float = 64
    """A probe beyond these says nothing of half precision: a square is subnormal, or a sum of 16 overflows."""
    sum_noise: float = 2.0**-16
    offset_noise: float = 2.0**-19
    """Float32's own noise, relative to a tensor's variation and to its size. It covers sums of thousands of terms."""
    ditherings: int = 72
    """A dithering moves one code in twelve, so it takes this many codes in all to be sure that some move."""
    agreed_codes: float = 0.4
    """Both models start a layer from the same codes, so dithering those only stands for what kernels add to them. That
    is this share of the spacing where the grid is fixed and every kernel agrees on where it lies."""
    stirred: float = 0.7
    """A tensor whose operands are dithered rounds afresh by itself, unless they move by much less than its spacing, as
    behind a mean. With this share of that on top, the noise is at least 0.7 and at most 1.6 of the truth."""
    uneven: float = 16
    """Where the elements of a tensor differ in size by more than this, each is also judged relative to its own."""
    decision_margin: float = 4
    """A decision may flip where it does when each rounding is this many times as large. That is 7 standard deviations
    at the widest, and a flip needs a margin of less than about 3."""
    stray: float = 0.02
    """Values at the end of a range inside a layer are outliers up to this share. More are a bound such as Relu6's."""
    followed: float = 0.1
    """Of a layer's result, the most that such outliers are followed to through Relus. Equalized layers show 2%."""
    rectified: float = 0.05
    """A range that starts at zero is taken for a Relu if it raises this share of the values. A tensor that was never
    negative in calibration has few such values on other inputs."""
    rectified_channel: float = 0.25
    """On the user's own data, that share of one channel is enough, as of the one signed number in a regression head."""
    blurred: float = 0.75
    """A layer is not judged if what such ranges cut off reaches more than this share of its elements, or if its own
    range cuts off as many. Behind a tanh, that hides an input range that is 250 times too wide."""
    two_sided: float = 1 / 16
    """That holds for a range with this share of it on each side of zero. Any other may do the work of a Relu."""
    sparse: float = 0.05
    """The errors of numbers count as such flips only if at most this share of them err."""

    # Outputs of coarse models

    propagated_margin: float = 3
    """An output's error, or share of flips, over the noise that reaches it. Sound generated pairs are near 1."""
    most_ditherings: int = 32
    """The noise is measured on this many runs before an output is held to be beyond it."""
    many_values: int = 1000
    """This many show the size of a noise in one run, which is used where only two samples are affordable."""
    slight_clipping: float = 0.125
    """Clipping that dwarfs the rounding passes while it costs less than this share of the output's variation (18 dB).
    Correct calibrated models err by 1 to 4% on their data."""
    slight_flips: float = 0.06
    """The same for decisions, of which an error of that size flips about this share."""
    coarse_layer: float = 0.2
    """An output is allowed more than `of_size` of its variation only if no layer's own error is this share of its
    spread. An 8-bit ResNet adds up errors of 2 to 5% to nearly all of its variation on generated images."""
    ruinous: float = 1
    ruinous_size: float = 0.15
    """With such a layer, an output that errs on typical inputs by these shares of its variation and its size is
    different. ResNet-50 with one scale for each tensor is at 1.5 and 0.3 on generated images, and keeps 3 of 8 top
    classes on photographs. Sound small nets err by under 0.07 of their size, however alike their data is."""
    least_filled: float = 0.25
    """A layer is not judged if it loses more than `coarse_layer` to weights that stay within this share of their range.
    Quantizers fill all of it, or half where a scale is a power of two. Four bits that hold three values fill 1/7."""
    fewest_spacings: float = 3.5
    lost_in_a_layer: float = 0.05
    """If they also stay within that many codes of zero, this share is enough. It is all that a sound 8-bit layer errs
    by, and one channel in 64 that is lost costs 12%."""
    most_spread: float = 2
    """In both, the spread counts up to this many times the result's variation with the inputs. More is an offset."""
    negligible: float = 1e-3
    """Such a loss does not count if it moves no output by this share, which is a tenth of what 8 bits cost anyway."""
    quiet: float = 1 / 6
    """Channels below this share of an output's RMS are also judged apart, as scores beside boxes are. Louder ones that
    were lost would cost the whole more than slight clipping may."""
    dead: float = 2.0**-20
    """Unless they are below this, and within float32's noise of the whole. Weight decay leaves such channels, of which
    half precision keeps under four bits."""
    quiet_leeway: float = 2
    """They may err by this many times the ceiling, since one scale for a whole tensor is a sound choice."""
    fewest_for_quiet: int = 16
    """With fewer values than this, a channel may be quiet by chance."""
    fewest_unlike: int = 30
    """With fewer decisions than this that depend on the inputs, flips are judged against all of them."""
    ceilings: tuple[Ceiling, ...] = (
        Ceiling(0.01, 0.03, 0.02),
        Ceiling(0.05, 0.15, 0.05),
        Ceiling(0.15, 0.45, 0.15),
        Ceiling(0.3, 0.9, 0.3),
        Ceiling(0.45, 0.9, 0.45),
    )
    """By precision. Sound generated pairs stay well inside, and 10 dB (0.3) leaves little of a model to vouch for."""

    most_left_out: float = 0.5
    """A sample is not judged if more than this share of BEFORE's output is a NaN or an infinity that codes lack."""

    # Samples

    calls: int = 24
    """How many consecutive calls show a model's state. A decay of 0.9 has then reached 92% of its effect."""
    halvings: int = 12
    """Steps towards the input on which a decision changes, which end within 0.02% of it."""
    few_decisions: int = 20_000
    """With more than this in all the samples, some lie that close by chance."""
    search_tries: int = 240
    """How many inputs a search may try for a small model."""
    edge: float = 6e-5
    """How close to a limit a steered value is put, as a share of its size. That is about a thousand roundings."""
    costly_probe: float = 6
    """How many times the work of a main sample a probe of its size may take. A face detector whose smallest face is set
    to one pixel takes twenty times as much, and with a third of a pixel it takes minutes."""
    cheap_run: float = 2**22
    costly_run: float = 2**27
    """How many elements a run at another size may compute: on the off chance, and past a constant that only one model
    has. The first takes some milliseconds. The second takes about a second, and 0.5 GB to trace."""
    least_range: float = 0.25
    """The share of the range that BEFORE clips or normalises an input to, which AFTER's range has to cover."""
    far_beyond: float = 0.5
    """Data that passes an input's range by this share of its width was prepared otherwise, and gets a note."""
    widest_range: float = 16
    """AFTER's range may be this many times as wide as the one that BEFORE's batch norms show. One measured on pixels
    up to 255, for a model that takes them standardised, is 60 times as wide."""
    statistics_gap: float = 0.6
    """How far a typical channel may be from its batch-norm statistics, in mean and spread, for an input to meet them.
    Pictures come within 0.1 to 0.3 of those of trained nets."""
    statistics_left: float = 0.5
    """And the share of the differences between the channels' statistics that it may leave unexplained. Made-up ones
    leave all of them."""
    other_texture: float = 1.3
    """How much closer than pictures another texture has to come."""
    rare_clipping: float = 0.002
    """Pictures may put this share more of a tensor at the ends of its range than white noise does."""
    widest_normal: float = 11
    """The span of ten million normal values. A range up to that may have been calibrated on such values,"""
    relieved: float = 4
    """and is taken to be if a tensor clips this many times less on them. A tenth less scale does that to outliers."""


POLICY = Policy()
