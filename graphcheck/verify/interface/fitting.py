"""Fits an input's domain to what the ops that read it need. Each kind of need has a module, imported if it occurs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from graphcheck.engines.facts import Fact, Port, Role
from graphcheck.engines.needs import Want
from graphcheck.ir import FLOATS, INTEGERS, DType, Shape
from graphcheck.verify.interface.flow import Use
from graphcheck.verify.interface.meaning import Reading
from graphcheck.verify.samples.domains import Domain, Fixed, Reals, Switch

if TYPE_CHECKING:
    from graphcheck.verify.interface.arguments import Arguments

_POINTING = {Want.POSITION, Want.COORDINATES, Want.FLAT_POSITION, Want.OFFSET, Want.LENGTH, Port.INDEX}
_SHIFTING = {Fact.ADDS, Fact.SUBTRACTS, Fact.CLIPS, Fact.NORMALISES}


def points(reading: Reading) -> bool:
    """Whether its domain depends on the sizes of other tensors."""
    wants = (use.need.want if use.need else use.meaning for use in reading.uses)
    return reading.dtype in INTEGERS | FLOATS and not _POINTING.isdisjoint(wants)


def arguments_among(readings: Iterable[Reading], outputs: Sequence[str]) -> "Arguments | None":
    """A default or a meaning of its own says more of an input than a trial would."""
    uses: dict[str, list[Use]] = {}
    for reading in readings:
        own = [use for use in reading.uses if use.need and use.need.want.is_argument]
        if own and reading.dtype in INTEGERS | FLOATS and reading.default is None and not points(reading):
            uses |= {} if isinstance(reading.known, Fixed) else {reading.name: own}
    if not uses:
        return None
    from graphcheck.verify.interface.arguments import Arguments

    return Arguments(reading.flow, uses, outputs)


def fitted(reading: Reading, shape_of: Callable[[str], Shape]) -> Domain:
    if points(reading):
        from graphcheck.verify.interface.positions import positions

        if found := positions(reading, shape_of):
            return found
    if reading.dtype is DType.string or (not reading.known and any(use.meaning is Port.KEY for use in reading.uses)):
        from graphcheck.verify.interface.keys import keyed

        if found := keyed(reading):
            return found
    if not reading.known and _is_switch(reading):
        return Switch()
    domain = reading.domain()
    return _fitted_reals(reading, domain) if isinstance(domain, Reals) else _bits(reading) or domain


def _is_switch(reading: Reading) -> bool:
    """Whether it is a number that only chooses between branches, as the learning phase of early Keras is."""
    flow = reading.flow
    ends = [use for use in reading.uses if not flow.step(use)]
    if reading.dtype is DType.bool or reading.default is not None or not ends:
        return False
    decides = (use.meaning is Port.PREDICATE and flow.static(use.operation.inputs[use.port]).dtype for use in ends)
    if not all(each is DType.bool for each in decides) or any(use.offset for use in ends):
        return False
    return reading.shape is None or any(
        each.role is Role.RANDOM or Fact.TRAINS in each.facts for each in flow.operations
    )


def _fitted_reals(reading: Reading, reals: Reals) -> Domain:
    if any(use.need and use.need.want is Want.POSITIVE and use.gain > 0 and not use.offset for use in reading.uses):
        return replace(reals, positive=True)
    if reals.usual or reals.tame or all(_SHIFTING.isdisjoint(use.facts.flags) for use in reading.uses):
        return reals
    from graphcheck.verify.interface.regimes import regime

    return replace(reals, usual=regime(reading))


def _bits(reading: Reading) -> Domain | None:
    for use in (use for use in reading.uses if use.need and use.need.want is Want.BITS and reading.dtype in INTEGERS):
        made = reading.flow.static(use.operation.outputs[0]).dtype
        if made and made in FLOATS and made.numpy.itemsize == reading.dtype.numpy.itemsize:
            from graphcheck.verify.samples.structured import Bits

            return Bits(made)
    return None
