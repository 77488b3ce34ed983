"""ONNX rewrites of the kind that optimisers have: each rule sound, and again without each of its named guards."""

from collections.abc import Callable
from functools import partial

from onnx import ModelProto

from tests.guards import (  # noqa: F401  Each registers its rules.
    arithmetic,
    clips,
    control,
    convolution,
    fusions,
    indexing,
    layout,
    logic,
    matrices,
    quantized,
    reductions,
    sharing,
)
from tests.guards.editing import RULES, rewrite

Rewrite = Callable[[ModelProto], ModelProto]

SOUND: dict[str, Rewrite] = {rule.name: partial(rewrite, rules=[rule]) for rule in RULES}
FAULTY: dict[str, Rewrite] = {
    f"{rule.name}-{guard}": partial(rewrite, rules=[rule], omitted=guard) for rule in RULES for guard in rule.misses
}


def all_sound(model: ModelProto) -> ModelProto:
    return rewrite(model, RULES)
