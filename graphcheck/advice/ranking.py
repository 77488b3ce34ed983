"""The layers by what they cost at the outputs, for the report."""

import math
from collections import defaultdict
from collections.abc import Sequence

from graphcheck.advice.choosing import Step
from graphcheck.advice.costs import Source
from graphcheck.advice.layers import Layer
from graphcheck.advice.result import LayerCost
from graphcheck.verify.measures import ratio


def ranking(sources: Sequence[Source], step: Step) -> tuple[LayerCost, ...]:
    costs: dict[Layer, float] = defaultdict(float)
    for source in sources:
        costs[source.layer] += source.cost
    kept_for = {
        reader: source.layer.name
        for source in sorted(sources, key=lambda each: each.cost)
        if all(layer in step.kept and layer not in step.shields for layer in source.removed_by)
        for reader in source.removed_by
        if reader is not source.layer and source.cost > costs[reader]
    }
    total = sum(costs.values())
    return tuple(
        LayerCost(
            layer.name,
            layer.main.op if layer.main else "input",
            math.sqrt(cost),
            ratio(cost, total),
            layer.added_bytes,
            layer in step.kept,
            kept_for.get(layer, ""),
            step.shields[layer].name if layer in step.shields else "",
        )
        for layer, cost in sorted(costs.items(), key=lambda each: -each[1])
    )
