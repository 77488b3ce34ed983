"""Print and PrintV2. They write to the run's log, whatever stream or file the node names."""

import math
from collections.abc import Iterator

import numpy as np

from graphcheck.ir import Array, is_float
from graphcheck.ops.context import Context
from graphcheck.ops.registry import PASSES_THROUGH, op, require
from graphcheck.ops.static import same_as_input, unknown

_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | {
    ord(plain): f"\\{letter}" for plain, letter in zip("\n\r\t\"'\\", "nrt\"'\\", strict=True)
}


def _number_text(value: float, real: type[np.floating]) -> str:
    """The short form if it reads back as the same number, and the long one otherwise."""
    short, long = (15, 17) if real is np.float64 else (6, 9)
    text = f"{value:.{short}g}"
    return text if real(text) == value else f"{value:.{long}g}"


def _element_texts(elements: Array) -> Iterator[str]:
    for element in elements.tolist():
        if is_float(elements.dtype):
            yield _number_text(element, np.float64 if elements.dtype == np.float64 else np.float32)
        elif isinstance(element, bytes):
            yield element.decode(errors="backslashreplace").translate(_ESCAPES)
        else:
            yield str(int(element)) if isinstance(element, int) else "?"


def _nested(texts: list[str], shape: tuple[int, ...], outermost: bool) -> str:
    if len(shape) <= 1:
        return " ".join(texts) + ("..." if not outermost and len(texts) < shape[0] else "")
    row = max(1, math.prod(shape[1:]))
    return "".join(f"[{_nested(texts[at : at + row], shape[1:], False)}]" for at in range(0, len(texts), row))


def _summary(tensor: Array, limit: int) -> str:
    """The first `limit` elements, or all of them for a negative limit."""
    shown = tensor.ravel()[: None if limit < 0 else limit]
    return _nested(list(_element_texts(shown)), tensor.shape, True) + ("..." if shown.size < tensor.size else "")


@op("Print", shape=same_as_input, traits={PASSES_THROUGH})
def print_tensors(x: Array, *data: Array, message: str, first_n: int, summarize: int, ctx: Context) -> Array:
    key = f"lines printed by {ctx.node.name}"
    printed = ctx.state.get(key, 0)
    if ctx.is_logging and (first_n < 0 or printed < first_n):
        ctx.state[key] = printed + 1
        ctx.log(message + "".join(f"[{_summary(tensor, summarize)}]" for tensor in data))
    return x


@op("PrintV2", shape=unknown)
def print_text(text: Array, *, end: str, ctx: Context) -> None:
    require(text.ndim == 0, "the text must be a scalar")
    ctx.log((text.item().decode(errors="backslashreplace") + end).removesuffix("\n"))
