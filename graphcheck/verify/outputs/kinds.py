"""What kind of thing an output is, which says how two values of it are compared."""

from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.model import Operation
from graphcheck.ir import FLOATS, DType
from graphcheck.ir.dtypes import OBJECTS
from graphcheck.verify.side import Side

_RELABELS = (Fact.ADDS, Fact.SUBTRACTS, Fact.MULTIPLIES)


def holds_labels(side: Side, tensor: str) -> bool:
    """Whether its values are only the same or not, as classes, ids, flags and words are, and never near or far."""
    return side.static(tensor).dtype in OBJECTS or picked_by(side, tensor) is not None


def picked_by(side: Side, tensor: str) -> str | None:
    """The flags or positions that the tensor only rearranges or renames, if it does."""
    seen = set()
    while tensor not in seen and not side.holds_codes(tensor):
        seen.add(tensor)
        dtype, made_by = side.static(tensor).dtype, side.producers.get(tensor)
        if dtype is DType.bool or (made_by and Fact.PICKS in made_by.facts and dtype not in FLOATS):
            return tensor
        varying = [each for each in made_by.inputs if each in side.follows_values] if made_by else []
        if not made_by or not varying or not _keeps_labels(made_by, dtype, varying):
            return None
        tensor = varying[0]
    return None


def _keeps_labels(operation: Operation, dtype: DType | None, varying: list[str]) -> bool:
    if dtype in FLOATS:
        # Floats that were joined or looked up may be rounded, so only a cast of the labels themselves counts.
        return operation.role in (Role.MOVE, Role.CONVERT) and len(varying) == 1 and varying[0] == operation.inputs[0]
    relabels = len(varying) == 1 and any(fact in operation.facts for fact in _RELABELS)
    return relabels or operation.role in (Role.MOVE, Role.CONVERT, Role.PASS, Role.LOOKUP)


def may_resize(side: Side, tensor: str) -> bool:
    """Whether its size can depend on real values, as the number of boxes above a threshold does."""

    def resizes(operation: Operation) -> bool:
        steers = operation.role is Role.PASS and any(
            operation.inputs[at] in side.follows_values for at in operation.facts.ports
        )
        return steers or Fact.LISTS in operation.facts

    return any(map(resizes, side.region(tensor, ())))


def jumps(side: Side, operation: Operation) -> bool:
    """Whether a rounding of its operands can change its result by much more than a rounding."""

    def is_real(tensor: str) -> bool:
        return side.static(tensor).dtype in FLOATS or side.holds_codes(tensor)

    if Fact.JUMPS in operation.facts or Fact.PICKS in operation.facts:
        return True
    decides = operation.role in (Role.COMPARE, Role.MOVE) and not all(map(is_real, operation.outputs))
    return decides and any(each in side.follows_values and is_real(each) for each in operation.inputs)
