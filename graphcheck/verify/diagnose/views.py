"""An operation as a report shows it."""

from collections.abc import Callable, Iterable

from graphcheck.engines.model import Operation
from graphcheck.verify.result import Divergence, NodeView

MOST_NODES = 12


def is_located(where: Divergence) -> bool:
    """Whether the stretch in which the models part is short enough for its first node to say much."""
    return min(len(where.region_before), len(where.region_after)) < MOST_NODES


def view_of(
    operation: Operation, tensor: str, form: Callable[[str], str], maker: Callable[[str], str] = lambda name: name
) -> NodeView:
    """`form` gives a tensor's type and shape, if they are known, and `maker` the name of the node that makes it."""

    def forms(tensors: Iterable[str]) -> str:
        return ", ".join([text for each in tensors if each and (text := form(each))][:6])

    return NodeView(
        operation.name,
        operation.op,
        tensor,
        tuple(maker(each) for each in operation.inputs[:8] if each),
        f"{forms(operation.inputs)} -> {forms(operation.outputs[:1])}",
        {name: _attr_text(value) for name, value in operation.attrs.items() if not name.startswith("_")},
        operation.origin.rewrite if operation.origin else "",
    )


def _attr_text(value: object) -> str:
    text = f"{value:.7g}" if isinstance(value, float) else str(list(value) if isinstance(value, tuple) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."
