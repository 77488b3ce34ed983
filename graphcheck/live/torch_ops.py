"""What the checker needs to know of PyTorch's ops."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from graphcheck.engines.facts import Facts, Role, facts_of, role_table

_ROLES = role_table(
    CONVERT="clone contiguous detach alias",
    MOVE="view unsafe_view reshape reshape_as view_as flatten unflatten squeeze unsqueeze transpose t permute movedim "
    "swapaxes slice select narrow split split_with_sizes chunk unbind concat pack expand expand_as repeat tile flip "
    "roll pixel_shuffle pixel_unshuffle gather_elements",
    LOOKUP="embedding index_select",
    COMPARE="greater greater_equal less less_equal equal not_equal minimum maximum clip",
    MONOTONE="exp log sqrt sigmoid tanh softplus",
    SOFTMAX="softmax log_softmax",
    ARGMAX="argmax argmin",
)
_CASTS = ("to", "to_copy", "type_as")
_SPELLINGS = {
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
    "clamp": "clip",
    "clamp_min": "clip",
    "clamp_max": "clip",
    "hardtanh": "clip",
    "cat": "concat",
    "stack": "pack",
    "gather": "gather_elements",
    "silu": "swish",
    "rsub": "sub",
    "true_divide": "div",
    "remainder": "floor_mod",
    "fmod": "mod",
    "batch_norm": "batch_normalization",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_not": "not",
    "unique2": "unique",
    "masked_select": "compress",
}
"""Those that the other formats use."""
_ARITHMETIC = "add sub mul div pow floor_divide floor_mod mod where topk one_hot"
TAKES_NUMBERS = frozenset({*_ARITHMETIC.split(), *(op for op, role in _ROLES.items() if role is Role.COMPARE)})
"""Ops whose Python numbers count as operands."""
KEEPS_CONSTANT = frozenset({"t", "transpose", "permute", "clone", "contiguous", "detach", "alias", *_CASTS})
"""Ops that take no size. What any other makes from weights alone may depend on the sizes of the inputs."""


def name_of(op: Any) -> str:
    name = str(getattr(op, "overloadpacket", op).__name__).strip("_")
    return _SPELLINGS.get(name, name)


def role_and_facts(
    op: str, attrs: Mapping[str, Any], operands: list[str], rank: int, floats: bool
) -> tuple[Role, Facts]:
    """`floats` says whether the first operand and the first result both are."""
    role = (Role.CONVERT if floats else Role.MOVE) if op in _CASTS else _ROLES.get(op, Role.OTHER)
    if role is Role.SOFTMAX and attrs["axis"] not in (-1, rank - 1):
        role = Role.OTHER
    facts = facts_of(op, role, attrs, sum(map(bool, operands)))
    return role, replace(facts, needs={}).among(operands)
