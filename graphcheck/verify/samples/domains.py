"""The values that an input can hold, and how to draw them."""

import enum
import io
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphcheck.ir import Array, Computed
from graphcheck.records import record

Rng = np.random.Generator
Size = tuple[int, ...]

SAMPLE_RATE = 16_000


class Kind(enum.Enum):
    MAIN = enum.auto()
    SCALED = enum.auto()
    NEGATIVE = enum.auto()
    POSITIVE = enum.auto()
    TIES = enum.auto()
    ZEROS = enum.auto()
    UNUSUAL = enum.auto()
    """Ordinary values for the inputs whose main values are special."""


class Probe(NamedTuple):
    """A way of drawing values. A domain that has no answer to it draws its main values."""

    kind: Kind = Kind.MAIN
    scale: float = 1.0


MAIN = Probe()


class Domain(ABC):
    group: str = ""
    """What its main samples are called, if it has a say in that."""
    is_setting: bool = False
    """Whether it is a knob rather than a signal, so that it is a scalar unless the model says otherwise."""
    is_open: bool = False
    """Whether nothing is known to bound it, so that a range that AFTER declares takes its place."""

    @property
    def meets_statistics(self) -> bool:
        """Whether it was fitted to those that the model kept of its training."""
        return False

    @abstractmethod
    def __str__(self) -> str:
        """What reports say of it."""

    @abstractmethod
    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        """`turn` counts the samples."""

    def answers(self, probe: Probe) -> bool:
        return False

    def admits(self, values: Array) -> Computed:
        """Which of the values may be put among those drawn."""
        return np.zeros(values.shape, bool)


def channel_axis(shape: Size) -> int | None:
    """Where the colours are, if the shape is that of images."""
    if len(shape) in (3, 4) and shape[-1] <= 4 and min(shape[-3:-1]) >= 8:
        return len(shape) - 1
    return 1 if len(shape) == 4 and shape[1] <= 4 and min(shape[2:]) >= 8 else None


def noise(rng: Rng, shape: Size) -> Array:
    """Values of about unit variance. Images get structure, as a trained net answers all white noise alike."""
    axis = channel_axis(shape)
    if axis is None:
        return np.asarray(rng.standard_normal(shape))
    if axis == 1:
        return np.moveaxis(_pictures(rng, shape[0], shape[2], shape[3], shape[1]), -1, 1)
    return _pictures(rng, math.prod(shape[:-3]), *shape[-3:]).reshape(shape)


def _pictures(rng: Rng, count: int, height: int, width: int, colours: int) -> Array:
    """Blobs of several sizes and some grain, with a mix, a tint and a contrast of its own for each picture."""
    cells = (2, 4, 9, 24)
    mix = np.sqrt(rng.dirichlet([*[0.7] * len(cells), 2.0], count)).T[..., None, None, None]
    field: Array = mix[-1] * rng.standard_normal((count, colours, height, width))
    for weight, size in zip(mix, cells, strict=False):
        coarse = rng.standard_normal((count, 1, size, size)) + rng.standard_normal((count, colours, size, size))
        field += weight * (_stretcher(height, size) @ coarse @ _stretcher(width, size).T)
    field = field * rng.uniform(0.6, 1.2, (count, 1, 1, 1)) + rng.normal(0, 0.25, (count, colours, 1, 1))
    return np.moveaxis(field, 1, -1)


def _stretcher(size: int, cells: int) -> Computed:
    """The matrix that interpolates `cells` points to `size`."""
    return np.maximum(0, 1 - np.abs(np.linspace(0, cells - 1, size)[:, None] - np.arange(cells)))


def _ties(rng: Rng, shape: Size) -> Array:
    """Few distinct halves, with some rows all zero."""
    values = np.asarray(rng.choice([-2.5, -2, -1.5, -1, -1, -0.5, 0, 0, 0, 0.5, 1, 1, 1.5, 2, 2.5], shape))
    if math.prod(shape[:-1]) > 1:
        values[rng.random(shape[:-1]) < 0.2] = 0
    return values


def _probing(rng: Rng, shape: Size, probe: Probe) -> Array:
    if probe.kind is Kind.ZEROS:
        return np.zeros(shape)
    if probe.kind is Kind.TIES:
        return _ties(rng, shape)
    values = noise(rng, shape) * probe.scale
    signs = {Kind.NEGATIVE: -1, Kind.POSITIVE: 1}
    return np.asarray(signs[probe.kind] * (np.abs(values) + 0.05) if probe.kind in signs else values)


@record
class Fixed(Domain):
    value: float
    text: str
    is_setting = True

    def __str__(self) -> str:
        return self.text

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        return np.full(shape, self.value)


@dataclass(frozen=True, eq=False)
class Default(Domain):
    value: Array

    def __str__(self) -> str:
        return "its default"

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        return np.resize(self.value, shape)


class Usually(Domain):
    """Main values that a name or a default suggests. Probes also try those that the input would have had without."""

    def __init__(self, usual: Domain, general: Domain, why: str = "") -> None:
        self.usual, self.general, self._why = usual, general, why
        self.group, self.is_setting = usual.group, usual.is_setting

    def __str__(self) -> str:
        return f"{self.usual}{self._why and f' ({self._why})'}, and other values"

    def answers(self, probe: Probe) -> bool:
        return probe.kind is Kind.UNUSUAL or self.usual.answers(probe) or self.general.answers(probe)

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        if probe.kind is Kind.UNUSUAL:
            return self.general.draw(rng, shape, MAIN, turn)
        # The other inputs' probes are also worth trying with this one as it usually is.
        is_general = probe.kind is not Kind.MAIN and self.general.answers(probe) and turn % 2
        return (self.general if is_general else self.usual).draw(rng, shape, probe, turn)

    def admits(self, values: Array) -> Computed:
        return self.general.admits(values)


@record
class Switch(Domain):
    position: int = 0
    """Among the model's switches, so that they go through every combination."""
    is_setting = True

    def __str__(self) -> str:
        return "true and false"

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        if math.prod(shape) > 1:
            return rng.random(shape) < 0.5
        return np.full(shape, turn >> self.position & 1 if self.position < 3 else rng.integers(2))


class Threshold(Domain):
    """A detector finds nothing in noise unless its thresholds let everything through."""

    is_setting = True

    def __str__(self) -> str:
        return "thresholds: 0, and others up to 1"

    def answers(self, probe: Probe) -> bool:
        return probe.kind in (Kind.SCALED, Kind.POSITIVE)

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        return np.asarray(rng.random(shape) * min(probe.scale, 1) * self.answers(probe))


class Mask(Domain):
    def __str__(self) -> str:
        return "a mask of ones and zeros"

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        if len(shape) > 2:
            return rng.random(shape) < 0.75
        length = shape[-1] if shape else 1
        kept = rng.integers((length + 1) // 2, length + 1, (*shape[:-1], 1))
        return (np.arange(length) < kept).reshape(shape)


@record
class Padding(Domain):
    def __str__(self) -> str:
        return "a mask that is set at the padding"

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        return ~Mask().draw(rng, shape, probe, turn)


@record
class Reals(Domain):
    """Any number."""

    positive: bool = False
    nonzero: bool = False
    tame: bool = False
    """Kept at its main scale, as a loop might otherwise never end."""
    usual: Domain | None = None
    """Where its main values lie, if not around zero."""
    group = "scale 1"
    is_open = True

    def __str__(self) -> str:
        usual = str(self.usual) if self.usual else "positive, scale 1" if self.positive else "normal, scale 1"
        return usual if self.tame else f"{usual}, and other scales"

    def answers(self, probe: Probe) -> bool:
        if self.tame:
            return probe.kind is Kind.POSITIVE
        return not (probe.kind is Kind.ZEROS and (self.nonzero or self.positive))

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        probe = probe if self.answers(probe) else MAIN
        if self.usual and probe.kind is Kind.MAIN:
            return self.usual.draw(rng, shape, probe, turn)
        values = _probing(rng, shape, probe)
        if self.positive and probe.kind is not Kind.NEGATIVE:
            values = np.abs(values)
        return np.asarray(values + np.copysign(0.25 * probe.scale, values) if self.positive or self.nonzero else values)

    def admits(self, values: Array) -> Computed:
        return np.isfinite(values) & ((values != 0) | (not self.nonzero)) & (not self.tame)


@record
class Integers(Domain):
    """Whole numbers with no known meaning."""

    lowest: int
    highest: int
    nonzero: bool = False

    def __str__(self) -> str:
        return "small integers, and larger ones"

    def answers(self, probe: Probe) -> bool:
        return 1 <= probe.scale <= 100 and not (self.nonzero and probe.kind is Kind.ZEROS)

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        probe = probe if self.answers(probe) else MAIN
        values = np.rint(_probing(rng, shape, probe) * (1 if probe.kind is Kind.TIES else 6))
        values = np.clip(values if self.lowest < 0 else np.abs(values), self.lowest, self.highest)
        return np.where(values == 0, -1 if probe.kind is Kind.NEGATIVE and self.lowest else int(self.nonzero), values)

    def admits(self, values: Array) -> Computed:
        inside = (values >= self.lowest) & (values <= self.highest) & (values == np.rint(values))
        return inside & ((values != 0) | (not self.nonzero))


@record
class Interval(Domain):
    """Values that never leave a range."""

    low: float
    high: float
    meaning: str = ""
    whole: bool = False
    nonzero: bool = False
    is_setting: bool = False
    group: str = ""

    def __str__(self) -> str:
        return f"{self.meaning or ('integers' if self.whole else 'values')} from {self.low:g} to {self.high:g}"

    def answers(self, probe: Probe) -> bool:
        if self.is_setting or self.nonzero or not self.low <= 0 <= self.high:
            return False
        if probe.kind is Kind.SCALED:
            return not self.whole and probe.scale * 10 < self.high - self.low
        return probe.kind in (Kind.TIES, Kind.ZEROS) or self.low < 0 < self.high

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        if probe.kind is not Kind.MAIN and self.answers(probe):
            values = _probing(rng, shape, probe)
            if probe.kind in (Kind.NEGATIVE, Kind.POSITIVE):
                values = np.tanh(values) * (self.high if probe.kind is Kind.POSITIVE else -self.low)
            values = values if self.low < 0 < self.high else np.copysign(values, self.low + self.high)
        elif channel_axis(shape) is not None:
            values = self.low + (self.high - self.low) * (0.5 + noise(rng, shape) / 4)
        elif self.whole:
            values = self._with_both_ends(rng, shape, turn)
        else:
            values = np.asarray(rng.uniform(self.low, self.high, shape))
        values = np.clip(np.rint(values) if self.whole else values, self.low, self.high)
        return np.asarray(np.where(values == 0, self.high or self.low, values) if self.nonzero else values)

    def _with_both_ends(self, rng: Rng, shape: Size, turn: int) -> Array:
        values = np.asarray(np.floor(rng.uniform(self.low, self.high + 1, shape)))
        if turn % 4 < 2 and values.size:
            values.flat[rng.integers(values.size)] = self.high if turn % 4 else self.low
        return values

    def admits(self, values: Array) -> Computed:
        inside = (values >= self.low) & (values <= self.high) & ((values != 0) | (not self.nonzero))
        return inside & (values == np.rint(values)) if self.whole else inside


@record
class Calibrated(Domain):
    """The range that a quantized input declares.

    It is the extremes of the calibration data, and later layers clip on inputs that crowd its ends, so they are rare.
    """

    low: float
    high: float
    clamps: bool = False
    """Whether BEFORE itself clamps to the range, so that values outside it are fair too."""
    is_part: bool = False
    """Whether it is only what falls to the input of a range that later tensors share."""
    group = "declared range"

    def __str__(self) -> str:
        why = "since later tensors share that range" if self.is_part else "the range that it is quantized to"
        return f"{'mainly' if self.is_part else 'values'} from {self.low:.4g} to {self.high:.4g}, {why}"

    @property
    def centre(self) -> float:
        span = self.high - self.low
        return 0.0 if min(-self.low, self.high) > span / 4 else self.low + span / 2

    def answers(self, probe: Probe) -> bool:
        return (self.clamps and probe.scale > 1) or (probe.scale <= 1 and Interval(self.low, self.high).answers(probe))

    def admits(self, values: Array) -> Computed:
        return Interval(self.low, self.high).admits(values)

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        if probe.kind is not Kind.MAIN and probe.scale <= 1 and self.answers(probe):
            return Interval(self.low, self.high).draw(rng, shape, probe, turn)
        values = self.centre + rng.standard_normal(shape) * (self.high - self.low) / 7
        if self.clamps and probe.scale > 1:
            return np.asarray(self.centre + (values - self.centre) * 4)
        return np.asarray(np.clip(values, self.low, self.high))


@record
class Words(Domain):
    words: Sequence[bytes]
    text: str
    longest: int = 1

    def __str__(self) -> str:
        return self.text

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        lengths = rng.integers(1, self.longest + 1, math.prod(shape))
        phrases = [b" ".join(self.words[i] for i in rng.integers(len(self.words), size=n)) for n in lengths]
        return np.array(phrases, object).reshape(shape)


class Keys(Domain):
    """Mostly the keys that the model looks an input up among. The rest are `strangers`."""

    def __init__(self, tables: Sequence[Sequence[float | bytes]], strangers: Domain, share: float = 0.85) -> None:
        self.keys = tuple(dict.fromkeys(key for table in tables for key in table))
        self.strangers, self._share = strangers, share
        self._are_text = isinstance(self.keys[0], bytes)
        order = np.random.default_rng(0)
        self._tables = [order.permutation(np.array(table, object)) for table in tables]

    def __str__(self) -> str:
        return f"the {len(self.keys)} keys that it is looked up among, and other values"

    def answers(self, probe: Probe) -> bool:
        return self.strangers.answers(probe)

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        # As objects, since an integer key may have more digits than a float holds.
        values = self.strangers.draw(rng, shape, probe, turn).astype(object).ravel()
        share = self._share / 3 if probe.kind is not Kind.MAIN and self.answers(probe) else self._share
        tables = np.where(rng.random(values.size) < share, rng.integers(len(self._tables), size=values.size), -1)
        for number, table in enumerate(self._tables):
            # Each sample goes on about where the last one stopped, so that few samples hold many keys.
            places = rng.permutation(np.flatnonzero(tables == number))
            start = turn * math.ceil(values.size * self._share / len(self._tables))
            values[places] = table[(start + np.arange(places.size)) % table.size]
        if self._are_text:
            return values.reshape(shape)
        are_whole = all(isinstance(key, int) for key in self.keys) and not isinstance(self.strangers, Reals)
        return values.astype(np.int64 if are_whole else np.float64).reshape(shape)

    def admits(self, values: Array) -> Computed:
        if self._are_text:
            return np.zeros(values.shape, bool)
        return np.isin(values, np.array(self.keys)) | self.strangers.admits(values)


class Recording(Domain):
    is_setting = True

    def __str__(self) -> str:
        return "a second of noise as a WAV file"

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        file = io.BytesIO()
        import wave

        with wave.open(file, "wb") as writer:
            writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            writer.writeframes((sound(rng, (SAMPLE_RATE,)) * 32767).astype("<i2").tobytes())
        return np.full(shape, np.array(file.getvalue(), object), object)


class Audio(Domain):
    is_open = True

    def __str__(self) -> str:
        return "tones and noise from -1 to 1"

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        return sound(rng, shape) * (probe.scale if self.answers(probe) else 1)

    def answers(self, probe: Probe) -> bool:
        return probe.scale < 1


def sound(rng: Rng, shape: Size) -> Array:
    """A few swelling tones over noise, with time along the first axis."""
    time = np.arange(shape[0] if shape else 1)[:, None] / SAMPLE_RATE
    pitches, swells, phases = rng.uniform(100, 3000, 5), rng.uniform(1, 6, 5), rng.uniform(0, np.pi, 5)
    tones = (np.sin(2 * np.pi * pitches * time) * np.sin(np.pi * swells * time + phases) ** 2).mean(axis=1)
    mixed = tones.reshape(*shape[:1], *[1] * (len(shape) - 1)) + rng.standard_normal(shape) * rng.uniform(0.02, 0.2)
    return np.asarray(np.clip(mixed * rng.uniform(0.2, 1), -1, 1))
