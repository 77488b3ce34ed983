"""Where things go in the HTML report's figures. The templates draw them, so that all text is escaped in one place."""

import math
from collections import defaultdict
from collections.abc import Sequence

from graphcheck.records import record
from graphcheck.verify.result import Deviation, Divergence, NodeView, Result

Tick = tuple[float, str]

_MOST_MARKS = 240
_MOST_DECADE_TICKS = 6
_SMALLEST, _LARGEST = 1e-18, 1e18
_BOX_WIDTH, _BOX_HEIGHT, _GAP = 196, 38, 16
_LONGEST_LABEL = 27


@record
class Mark:
    """Positions are shares of the plot's width and height, from its lower left corner."""

    x: float
    error: float
    tolerance: float
    layer: Deviation
    blamed: bool


@record
class DepthPlot:
    marks: Sequence[Mark]
    ticks: Sequence[Tick]
    layers: int


def depth_plot(result: Result) -> DepthPlot | None:
    """Of a long model, each mark is the layer of its stretch that comes closest to its tolerance."""
    blamed = result.divergence.deviation if result.divergence else None
    layers = [blamed if blamed and each.before == blamed.before else each for each in result.layers]
    if blamed and blamed not in layers:
        layers.append(blamed)
    if not layers:
        return None
    decades = [_decade(value) for each in layers for value in (each.error, each.tolerance) if value] or [0]
    # The lowest line stands for an error of zero, which a logarithmic axis has no place for.
    low, high = math.floor(min(decades)) - 1, math.floor(max(decades)) + 1

    def height(value: float) -> float:
        return (_decade(value) - low) / (high - low) if value else 0

    stride = math.ceil(len(layers) / _MOST_MARKS)
    stretches = [layers[start : start + stride] for start in range(0, len(layers), stride)]
    chosen = [max(stretch, key=lambda each: (each == blamed, each.ratio)) for stretch in stretches]
    marks = [
        Mark((index + 0.5) / len(chosen), height(each.error), height(each.tolerance), each, each == blamed)
        for index, each in enumerate(chosen)
    ]
    powers = range(high, low, -math.ceil((high - low) / _MOST_DECADE_TICKS))
    return DepthPlot(marks, [(0, "0"), *((height(10.0**power), f"1e{power}") for power in powers)], len(layers))


def _decade(value: float) -> float:
    return math.log10(_LARGEST if math.isnan(value) else min(max(value, _SMALLEST), _LARGEST))


def bar_heights(where: Divergence) -> list[float]:
    """Logarithmic, so that a few wrong elements show beside many right ones."""
    heights = [math.log1p(count) for _, _, count in where.histogram]
    return [height / max(heights) for height in heights] if any(heights) else []


@record
class Box:
    x: float
    y: float
    node: NodeView
    kind: str


@record
class Drawing:
    width: float
    height: float
    boxes: Sequence[Box]
    edges: Sequence[tuple[Box, Box]]
    box_width: float = _BOX_WIDTH
    box_height: float = _BOX_HEIGHT


def drawing(blamed: NodeView, around: Sequence[NodeView], region: Sequence[NodeView]) -> Drawing:
    nodes = {node.name: node for node in around}
    if blamed.name not in nodes:
        nodes = {blamed.name: blamed, **nodes}
    suspects = {node.name for node in region}
    rows = _rows(list(nodes.values()))
    width = max(map(len, rows)) * (_BOX_WIDTH + _GAP)
    boxes = {
        node.name: Box(
            width / 2 + (column - len(row) / 2) * (_BOX_WIDTH + _GAP) + _GAP / 2,
            level * (_BOX_HEIGHT + _GAP) + _GAP / 2,
            node,
            "blamed" if node.name == blamed.name else "suspect" if node.name in suspects else "",
        )
        for level, row in enumerate(rows)
        for column, node in enumerate(row)
    }
    edges = [(boxes[name], box) for box in boxes.values() for name in dict.fromkeys(box.node.inputs) if name in boxes]
    return Drawing(width, len(rows) * (_BOX_HEIGHT + _GAP), list(boxes.values()), edges)


def _rows(nodes: Sequence[NodeView]) -> list[list[NodeView]]:
    """Each node one row below the lowest that it reads. They come in execution order."""
    levels: dict[str, int] = {}
    rows = defaultdict(list)
    for node in nodes:
        levels[node.name] = 1 + max((levels.get(name, -1) for name in node.inputs), default=-1)
        rows[levels[node.name]].append(node)
    return [rows[level] for level in sorted(rows)]


def shortened(name: str) -> str:
    """The end of a name says the most."""
    return name if len(name) <= _LONGEST_LABEL else f"…{name[1 - _LONGEST_LABEL :]}"
