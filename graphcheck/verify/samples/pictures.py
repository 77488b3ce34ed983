"""Main values with the statistics of photographs: shapes of all sizes that hide one another, shaded and textured.

Noise with the right spectrum is not enough. It has no edges, so the later layers of a trained net answer all of it
faintly and alike, and rounding then drowns the little that the outputs vary by.
"""

import enum
import math
from dataclasses import dataclass

import numpy as np

from graphcheck.ir import Array
from graphcheck.verify.samples.domains import Domain, Probe, Rng, Size, channel_axis, noise

_SHORTEST_SIDE = 28
"""A smaller picture has no room for shapes, and gets the blobs of `noise`."""
_MOST_SCENES = 4
"""A larger batch repeats them, moved and in other light."""
_COLOURS = np.array([[1, 1, 1, 1], [0.45, 0, -0.45, 0], [0.12, -0.24, 0.12, 0], [0, 0, 0, 0.45]], np.float32)
"""From independent values to channels. Most of a photograph's variance is brightness, and then red against blue."""


class Texture(enum.Enum):
    PHOTOGRAPHIC = "pictures"
    SMOOTH = "smooth pictures"
    GRAINY = "grainy pictures"
    WHITE = "normal values"


@dataclass(frozen=True, eq=False)
class Pictures(Domain):
    """For a shape that is not that of images, it draws normal values."""

    centre: Array | float = 0.0
    spread: Array | float = 1.0
    low: float = -math.inf
    high: float = math.inf
    texture: Texture = Texture.PHOTOGRAPHIC
    whole: bool = False
    why: str = ""

    @property
    def meets_statistics(self) -> bool:
        return bool(self.why)

    def __str__(self) -> str:
        centre, spread = np.mean(self.centre), np.mean(self.spread)
        return f"{self.texture.value} around {centre:.3g}, scale {spread:.3g}{self.why and f' ({self.why})'}"

    def draw(self, rng: Rng, shape: Size, probe: Probe, turn: int) -> Array:
        values = np.resize(self.centre + self.spread * textured(rng, shape, self.texture), shape)
        return np.asarray(np.clip(np.rint(values) if self.whole else values, self.low, self.high))


def textured(rng: Rng, shape: Size, texture: Texture = Texture.PHOTOGRAPHIC) -> Array:
    """Values of about unit variance."""
    axis = channel_axis(shape)
    if axis is None or texture is Texture.WHITE or not math.prod(shape):
        return np.asarray(rng.standard_normal(shape))
    last = (*shape[:axis], *shape[axis + 1 :], shape[axis])
    if min(last[-3:-1]) < _SHORTEST_SIDE:
        values = np.moveaxis(noise(rng, shape), axis, -1)
    else:
        values = _batch(rng, math.prod(last[:-3]), *last[-3:]).reshape(last)
    if texture is Texture.SMOOTH:
        values = _blurred(_blurred(_blurred(values, 0.25), 0.25), 0.25)
    elif texture is Texture.GRAINY:
        values = 0.8 * values + 0.6 * rng.standard_normal(last)
    return np.moveaxis(values, -1, axis).astype(np.float64)


def _batch(rng: Rng, count: int, height: int, width: int, colours: int) -> Array:
    scenes = [_scene(rng, height, width, colours) for _ in range(min(count, _MOST_SCENES))]
    scenes += [
        np.roll(scenes[at % _MOST_SCENES], rng.integers((height, width)), (0, 1)) for at in range(len(scenes), count)
    ]
    contrast, light = rng.uniform(0.8, 1.1, (count, 1, 1, 1)), rng.normal(0, 0.3, (count, 1, 1, 1))
    return np.asarray(np.stack(scenes) * contrast + light)


def _scene(rng: Rng, height: int, width: int, colours: int) -> Array:
    canvas = _shapes(rng, height, width, colours)
    canvas[..., 0] += rng.uniform(0.1, 0.6) * _clouds(rng, height, width)
    # A lens softens edges, and a sensor's grain leaves no two values equal.
    picture = _blurred(canvas, 0.1) @ _COLOURS[:colours, :colours] + 0.03 * rng.standard_normal(canvas.shape)
    return np.asarray((picture - picture.mean()) / picture.std())


def _shapes(rng: Rng, height: int, width: int, colours: int) -> Array:
    """The shapes of one scene share a style, so that scenes differ as a whole, as pictures of different things do."""
    side, count = math.sqrt(height * width), round(60 * math.exp(rng.uniform(-1.2, 1.2)))
    # This law of sizes makes the scene look alike at every scale, which gives a photograph's spectrum.
    radii = side * np.sort(np.minimum(rng.uniform(0.03, 0.07) / np.sqrt(1 - rng.random(count)), 0.5))[::-1]
    palette = rng.standard_normal((rng.integers(3, 9), colours))
    paints = rng.choice(palette, count) + 0.3 * rng.standard_normal((count, colours))
    angles = rng.uniform(0, np.pi) + rng.choice([0.03, 0.3, 3]) * rng.standard_normal(count)
    stretches = np.exp(rng.uniform(0, 1.2) * rng.uniform(0.3, 1, count))
    stripes = 0.8 * (rng.random(count) < rng.random() ** 2)
    are_boxes, pitch, shade, rim = rng.random() < 0.5, rng.uniform(4, 20), rng.uniform(0, 0.8), rng.normal(0, 1.5)
    canvas = np.full((height, width, colours), rng.standard_normal(colours), np.float32)
    for at, (row, column) in enumerate(rng.random((count, 2)) * (height, width)):
        long, short = radii[at] * stretches[at], radii[at] / stretches[at]
        cos, sin = math.cos(angles[at]), math.sin(angles[at])
        rows = _within(row, long * abs(sin) + short * abs(cos), height)
        columns = _within(column, long * abs(cos) + short * abs(sin), width)
        y, x = np.arange(rows.start, rows.stop)[:, None] - row, np.arange(columns.start, columns.stop) - column
        along, across = (x * cos + y * sin) / long, (y * cos - x * sin) / short
        distance = np.maximum(along**2, across**2) if are_boxes else along**2 + across**2
        inside, patch = distance < 1, canvas[rows, columns]
        light = shade * across[inside] + rim * (distance[inside] ** 2 - 0.3)
        patch[inside] = paints[at]
        patch[..., 0][inside] += light + stripes[at] * np.sin(pitch * along[inside])
    return canvas


def _within(middle: float, reach: float, size: int) -> slice:
    return slice(max(int(middle - reach), 0), min(int(middle + reach) + 1, size))


def _clouds(rng: Rng, height: int, width: int) -> Array:
    """Noise whose amplitude falls as 1 / frequency."""
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    frequency[0, 0] = np.inf
    field = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((height, width))) / frequency, (height, width))
    return np.asarray(field / field.std())


def _blurred(values: Array, share: float) -> Array:
    """Each pixel takes that share from each of its neighbours. Colours are last."""
    for axis in (-3, -2):
        values = (1 - 2 * share) * values + share * (np.roll(values, 1, axis) + np.roll(values, -1, axis))
    return values
