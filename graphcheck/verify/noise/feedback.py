"""A recurrent op that quantizes its input as it runs does the same to its own last result, where no run can see it.

That result is only multiplied by weights. So the same relative error on those has the same effect on their product, and
takes the same way through the gates and the later turns.
"""

import math
import zlib
from collections.abc import Iterator

import numpy as np

from graphcheck.engines.facts import Port
from graphcheck.engines.model import Held, Operation, Values
from graphcheck.ir import Array
from graphcheck.verify.measures import finite, ratio, rms
from graphcheck.verify.side import Side


def feedback_roundings(side: Side, values: Values, forced: Values, gain: float, seed: int) -> dict[str, Array]:
    """The weights of such ops, moved from their `forced` values if they have any."""
    moved = {}
    for weights, operation in _fed_back(side):
        if weights in values and (noise := gain * _relative_noise(side, operation, values)):
            codes, quantization = forced.get(weights, values[weights]), side.quantization(weights, values)
            sizes = finite(np.abs(side.reals(weights, values)) / quantization.spacing(codes.ndim)) * abs(noise)
            rng = np.random.default_rng([seed, zlib.crc32(weights.encode())])
            moved[weights] = quantization.nearest(codes + np.sign(noise) * _whole_spacings(sizes, rng)).astype(
                codes.dtype
            )
    return moved


def _fed_back(side: Side) -> Iterator[tuple[str, Operation]]:
    for operation in side.operations:
        weights = [operation.inputs[at] for at, port in operation.facts.ports.items() if port is Port.FEEDBACK]
        encoding = side.encoding(operation.inputs[0]) if weights and operation.outputs else None
        if encoding and encoding.held is Held.UNTIL_READ:
            coded = (name for name in weights if side.holds_codes(name) and name not in side.activations)
            yield from ((name, operation) for name in coded)


def _relative_noise(side: Side, operation: Operation, values: Values) -> float:
    """Of its result, when that is quantized as its input is. Zeros are exact, and may be only padding."""
    source, result = operation.inputs[0], finite(values.get(operation.outputs[0], np.zeros(0)))
    if not result.any():
        return 0.0
    spacings = np.broadcast_to(side.quantization(source, {source: result}).spacing(result.ndim), result.shape)
    return ratio(rms(spacings[result != 0]) / math.sqrt(12), rms(result[result != 0]))


def _whole_spacings(sizes: Array, rng: np.random.Generator) -> Array:
    """Random ones, each with its size as its standard deviation."""
    lengths, uniform = np.maximum(np.ceil(sizes), 1), rng.random(sizes.shape, np.float32)
    chance = np.square(sizes / lengths) / 2
    return np.asarray(lengths * (np.asarray(uniform < chance, np.int8) - (uniform > 1 - chance)))
