"""How far a float model's own rounding can carry each element, measured on runs that exaggerate it."""

import math
from collections.abc import Collection, Container, Iterator, Mapping

import numpy as np

from graphcheck import working
from graphcheck.engines import landmarks
from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.model import Operation, Values
from graphcheck.ir import Array
from graphcheck.verify.measures import finite, largest, ratio
from graphcheck.verify.noise.floats import Nudger, Scale, noise_in, unit_roundoff
from graphcheck.verify.noise.offsets import rounded_beside
from graphcheck.verify.policy import POLICY
from graphcheck.verify.side import Side

_FEW = 8
_SHORTEST_LONG_SUM = 64


def slack(side: Side, values: Values, forced: Values, only: Container[str] | None = None) -> dict[str, Array]:
    """The errors that kernels may make in each element of a tensor, and that no nudge of their operands would show."""
    made = {name: each for name, each in side.producers.items() if only is None or name in only}
    operations = {each.name: each for each in made.values()}.values()
    found = working.kept(each for operation in operations for each in _approximated(side, operation, values))
    found |= {tensor: each for operation in operations for tensor, each in _summed_inside(operation, values)}
    stated = (each for operation in operations if operation.slack for each in _as_stated(operation, values))
    found |= working.kept((tensor, np.maximum(each, found.get(tensor, 0))) for tensor, each in stated)
    for tensor, sizes in (each for operation in side.operations for each in rounded_beside(side, operation, values)):
        if tensor in made and values[tensor].dtype.kind == "f" and values[tensor].itemsize > 2:
            found[tensor] = working.keep(
                found.get(tensor, 0) + POLICY.offset_roundings * unit_roundoff(values[tensor].dtype) * sizes
            )
    for tensor in made if side.is_coarse else ():
        if (spacings := _spacings_at_ties(side, tensor, values, forced)) is not None:
            found[tensor] = working.keep(spacings)
    return found


def _approximated(side: Side, operation: Operation, values: Values) -> Iterator[tuple[str, Array]]:
    if Fact.APPROXIMATED not in operation.facts and Fact.GATES not in operation.facts:
        return
    for tensor in (each for each in operation.outputs if each in values and values[each].dtype.kind == "f"):
        result, operand = values[tensor], values.get(operation.inputs[0])
        unit = np.ones(result.shape, np.float32)
        if operand is not None and operand.shape == result.shape and operand.dtype.kind == "f":
            size = np.abs(finite(operand))
            unit = np.maximum(size, 1) if Fact.GATES in operation.facts else unit
            saturated = np.abs(finite(result)) / POLICY.approximation if tensor in side.gates else 0
            unit = np.where(size > POLICY.saturation, saturated, unit)
        yield tensor, np.asarray(POLICY.approximation * unit_roundoff(result.dtype) * unit)


def _as_stated(operation: Operation, values: Values) -> Iterator[tuple[str, Array]]:
    operands = [values[name] for name in operation.inputs if name in values and values[name].dtype.kind in "fc"]
    for tensor in (each for each in operation.outputs if each in values and values[each].dtype.kind == "f"):
        if operation.slack and operation.inputs[0] in values and operands and operands[0].size * values[tensor].size:
            roundings = finite(operation.slack(operands, values[tensor]))
            yield tensor, np.asarray(unit_roundoff(values[tensor].dtype) * roundings, np.float32)


def _summed_inside(operation: Operation, values: Values) -> Iterator[tuple[str, Array]]:
    """A forest adds up its trees in some order. Its leaves are attributes, which no nudge moves."""
    trees, terms = landmarks.summed_leaves(operation)
    for tensor in (each for each in operation.outputs if trees > 2 and each in values):
        if (result := values[tensor]).dtype.kind == "f":
            yield (
                tensor,
                np.asarray(2 * unit_roundoff(result.dtype) * (terms + math.sqrt(trees) * np.abs(finite(result)))),
            )


def _spacings_at_ties(side: Side, tensor: str, values: Values, forced: Values) -> Array | None:
    """One spacing, wherever a value was rounded to a grid from within float rounding of midway between two points.

    Nudging cannot find these: kernels first subtract the range's end, beside which an ulp of a small value is lost.
    """
    chain, grid = side.conversions(tensor), side.grid(tensor, values) if tensor in values else None
    source = next((each for each in chain[1:] if each in forced), chain[-1])
    if grid is None or source == tensor or not side.is_real(source, values) or not grid.is_bounded:
        return None
    distance = np.abs(side.reals(source, {**values, **forced}) - side.reals(tensor, values))
    reach = 4 * unit_roundoff(np.dtype(np.float32)) * (np.abs(grid.low) + np.abs(grid.high))
    # On a grid as fine as float32 itself, every value would pass for a tie.
    nearest = np.where(reach < grid.spacing / 8, grid.spacing / 2 - reach, np.inf)
    low, high, spacing = (
        np.asarray(each, distance.dtype) for each in (nearest, grid.spacing / 2 + reach, grid.spacing + reach)
    )
    is_tie = (low <= distance) & (distance <= high)
    return np.where(is_tie, spacing, 0) if is_tie.any() else None


def summing_noise(operation: Operation, values: Values) -> float:
    """In roundings. Added one by one, n terms err by the root of n."""
    results = [values[tensor].size for tensor in operation.outputs[:1] if tensor in values]
    operands = [values[tensor] for tensor in operation.inputs if tensor in values]
    if operation.role is not Role.OTHER or not any(results):
        return 0.0
    terms = max([0, *(ratio(each.size, results[0]) for each in operands[:1]), *map(_fan_in, operands[1:2])])
    return math.sqrt(terms) / 8


def _fan_in(weights: Array) -> float:
    if weights.ndim < 2 or not weights.size:
        return 1
    if weights.ndim == 2:
        return float(max(weights.shape))
    return float(min(weights.size / max(weights.shape[0], weights.shape[-1]), 8192))


def with_long_sums(side: Side, values: Values, slacks: Mapping[str, Array]) -> dict[str, Array]:
    """Nudges of a sum's terms cancel, where the errors of adding them in another order need not."""
    found = dict(slacks)
    for operation in side.operations:
        if (noise := summing_noise(operation, values)) > math.sqrt(_SHORTEST_LONG_SUM) / 8:
            name, value = operation.outputs[0], values[operation.outputs[0]]
            if value.dtype.kind == "f":
                level = noise * unit_roundoff(value.dtype) / 4
                found[name] = working.keep(found.get(name, 0) + Scale.of(value).tolerance(level, value.dtype))
    return found


class Reach:
    """The tolerance of each element of some tensors, which grows with every nudged run that moves it further."""

    def __init__(
        self,
        side: Side,
        values: Values,
        tolerances: Mapping[str, Array],
        labels: Collection[str],
        *,
        whole: bool = False,
    ) -> None:
        """A label that a nudge changes may take any value. `whole` says that the runs are of the whole model."""
        # In a quantized model one flipped rounding moves every later tensor, and any element may be next.
        self._spreads_flips = whole and side.is_coarse
        self._side, self._values, self._labels = side, values, labels
        self._scales = {name: Scale.of(side.reals(name, values)) for name in tolerances}
        self.tolerances = dict(tolerances)
        self.resized: set[str] = set()
        """Those whose size a nudge has changed."""

    def add(self, moved: Values, exaggeration: float = 1) -> None:
        for name, scale in self._scales.items():
            value, noise = self._values[name], noise_in(self._side, name, self._values, moved)
            if name in moved and moved[name].shape != value.shape:
                self.resized.add(name)
            dtype = self._side.float_type(name, self._values)
            usual = scale.tolerance(scale.level(noise) / exaggeration, dtype)
            # An element that a nudge turned to NaN or infinity is on the edge of doing so in any evaluation.
            own = np.where(noise == 0, 0, np.inf) if name in self._labels else POLICY.own_noise * np.abs(noise)
            if self._spreads_flips and name not in self._labels:
                own = np.maximum(own, largest(finite(own)))
            self.tolerances[name] = working.keep(np.asarray(np.maximum(np.maximum(self.tolerances[name], usual), own)))

    def cover(
        self, feeds: Values, errors: Mapping[str, Array | None], slacks: Mapping[str, Array], forced: Values
    ) -> None:
        """Nudges until the errors are covered, or until it is plain that they will not be. None is another size."""

        def uncovered() -> int:
            return sum(
                name not in self.resized if error is None else int((np.abs(error) > self.tolerances[name]).sum())
                for name, error in errors.items()
            )

        nudger, left = Nudger(self._side), [uncovered()]
        side, only = self._side, in_layers(self._side, self._scales, forced)
        used = (name for name in slacks if only is None or name in only)
        shiftable = {name: slacks[name] for name in used if not (name in forced or side.holds_codes(name))}
        for turn in range(POLICY.most_nudges):
            if not left[-1] or (turn >= POLICY.fewest_nudges and left[-1] > max(_FEW, 0.8 * left[-3])):
                return
            # Each nudge is followed by its opposite, so a value near a jump is sure to be moved towards it.
            sign, rng = 1 - 2 * (turn % 2), np.random.default_rng(turn // 2)
            shifted = {name: each * (sign * _signs(rng, each.shape)) for name, each in shiftable.items()}
            ulps = sign * POLICY.margin
            moved = nudger.run(feeds, self._scales, ulps, turn // 2, forced=forced, shifted=shifted, only=only)
            self.add(moved, POLICY.margin / 2)
            left.append(uncovered())


def in_layers(side: Side, tensors: Collection[str], forced: Values) -> set[str] | None:
    """The tensors and what they are made from, back to the `forced` ones. None if any other may bear on them too."""
    operations = [each for name in tensors for each in side.region(name, forced)] if forced else []
    found = {*tensors, *(name for each in operations for name in (*each.inputs, *each.outputs))}
    return found if forced and not any(map(side.layout.is_inner, found)) else None


def _signs(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    bits = np.unpackbits(np.frombuffer(rng.bytes(math.prod(shape) // 8 + 1), np.uint8), count=math.prod(shape))
    return np.asarray(1 - 2 * bits.view(np.int8)).reshape(shape)
