"""A table of rules. Each says what one op of a format is in the normal form."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar

from graphcheck.proof.refusals import require
from graphcheck.proof.terms import Value

Rule: TypeAlias = Callable[..., Value | Sequence[Value]]
R = TypeVar("R", bound=Rule)


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Rules(dict[str, Rule]):
    """Tensors are positional, and attributes are keywords. A rule holds only if each one that it does not name has
    its default, so one that it has never heard of leaves the op opaque.
    """

    def of(self, *ops: str) -> Callable[[R], R]:
        def register(rule: R) -> R:
            self.update(dict.fromkeys(ops, rule))
            return rule

        return register

    def apply(
        self,
        op: str,
        operands: Sequence[Value | None],
        attrs: Mapping[str, Any],
        defaults: Mapping[str, Any],
        **context: Any,
    ) -> Value | Sequence[Value]:
        """A rule may name what is in the `context` as it does an attribute."""
        rule = self[op]
        named = _keywords(rule)
        require(all(name in named or (name in defaults and defaults[name] == value) for name, value in attrs.items()))
        given = {**defaults, **attrs, **context}
        return rule(*operands, **{name: given[name] for name in named if name in given})


@cache
def _keywords(rule: Rule) -> frozenset[str]:
    parameters = inspect.signature(rule).parameters.values()
    return frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)
