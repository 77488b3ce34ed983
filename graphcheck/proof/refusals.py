"""The two ways in which the prover declines."""


class NoRule(ValueError):
    """A rule's condition does not hold, so the op stays opaque."""


class Unprovable(Exception):
    """The model has something that no term can stand for. The message says what."""


def require(condition: object) -> None:
    if not condition:
        raise NoRule
