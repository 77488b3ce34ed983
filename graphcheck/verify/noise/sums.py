"""Kernels that add with an error of their own, which is several spacings of the 8-bit codes that follow.

Allowing for the worst that they can do would hide a wrong bias. So the error is read from the run, and taken back.
"""

from collections.abc import Collection

import numpy as np

from graphcheck.engines.model import Values
from graphcheck.ir import Array
from graphcheck.verify.measures import finite, for_each
from graphcheck.verify.noise.floats import noise_in
from graphcheck.verify.side import Side


def corrections(side: Side, values: Values) -> dict[str, Array]:
    """For each such sum in a whole trace, the codes that it lacks."""

    def lacking(tensor: str) -> Array:
        first, second = (side.reals(each, values) for each in side.producers[tensor].inputs[:2])
        spacing = side.quantization(tensor, values).spacing(values[tensor].ndim).astype(np.float32)
        return np.asarray(np.rint(finite((first + second - side.reals(tensor, values)) / spacing)))

    return for_each(lacking, (name for name in side.rough_sums if _is_readable(side, name, values)), values)


def _is_readable(side: Side, tensor: str, values: Values) -> bool:
    operands = side.producers[tensor].inputs[:2]
    if not all(side.is_real(each, values) for each in (tensor, *operands)):
        return False
    # Turns that are stacked line up only with operands of the same rank, or with none.
    return all(values[each].ndim == values[tensor].ndim or not side.layout.has_turns(each) for each in operands)


def if_exact(side: Side, feeds: Values, values: Values, cuts: Values, wanted: Collection[str]) -> dict[str, Array]:
    """How those of the `wanted` tensors would move whose layers have such sums. The `cuts` start each layer."""
    if not side.rough_sums:
        return {}
    stops = side.with_ranges(cuts)
    reached = [name for name in side.downstream(side.rough_sums, stops) if name in wanted]
    if not reached:
        return {}
    ranges = {each: values[each] for each in stops - cuts.keys() if each not in side.stored}
    moved = side.run(feeds, reached, forced={**cuts, **ranges}, shifted=corrections(side, values))
    return for_each(lambda tensor: finite(noise_in(side, tensor, values, moved)), reached, values)
