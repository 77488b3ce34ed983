"""From a pair of models to advice: measure AFTER, rank its layers, and run mixtures until one meets the budget."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace

from graphcheck.advice import choosing
from graphcheck.advice.choosing import Step, Tried
from graphcheck.advice.costs import Costs, Source
from graphcheck.advice.layers import Layer, Network
from graphcheck.advice.matching import matched
from graphcheck.advice.metering import Meter
from graphcheck.advice.portions import Portions
from graphcheck.advice.ranking import ranking
from graphcheck.advice.requantizing import Hazard
from graphcheck.advice.result import Advice, Mixture
from graphcheck.advice.scoring import Accuracies, Scorer, shortfall
from graphcheck.advice.splicing import Splice
from graphcheck.advice.tools import Rebuilder, Tool, tool_for
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError, InvalidModelError
from graphcheck.progress import Progress
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.interface.pairing import Link, Pairing, match_ends
from graphcheck.verify.noise.lattices import find_lattices
from graphcheck.verify.options import Budget, Options
from graphcheck.verify.outputs.budgets import for_model, over_budget, unmeasured
from graphcheck.verify.outputs.coarse import CoarseCheck
from graphcheck.verify.outputs.heads import find_heads
from graphcheck.verify.result import Result
from graphcheck.verify.trial import Sides

Rebuild = Callable[[Sequence[str]], Model]

_CHECKED_TRIALS, _MOST_CHECKED_ROWS, _ROWS_FOR_ONE_CHECKED = 4, 4, 512
_RUN_WITHOUT_A_BUDGET = 3


class Adviser:
    def __init__(
        self, pairing: Pairing, options: Options, meter: Meter, rebuild: Rebuild | None, progress: Progress
    ) -> None:
        self._pairing, self._options, self._meter = pairing, options, meter
        self._rebuild, self._progress = rebuild, progress
        self._sides = sides = Sides(pairing)
        sides.after.lattices = find_lattices(sides.before, sides.after)
        if not (sides.after.is_coarse or sides.after.lattices):
            raise GraphcheckError(
                f"{pairing.after.label} is neither quantized nor in half precision, so there is nothing to keep in "
                "float; give the float model first, or use compare"
            )
        self._budget = for_model(options.budget, pairing.before, pairing.interface.outputs)
        self._portions = Portions(sides, options.seed)
        at_once = min(max(self._portions.rows // _ROWS_FOR_ONE_CHECKED, 1), _MOST_CHECKED_ROWS)
        self._trials = list(self._portions.some(_CHECKED_TRIALS * at_once, at_once=at_once))
        sides.headed = find_heads(sides, self._trials[:2])
        self._check = CoarseCheck(sides, lambda: self._trials, options.seed)
        self._scorer = Scorer(self._check, self._portions, options.seed)
        self._scores: dict[int, Accuracies] = {}
        self._sizes: dict[int, int] = {}
        """The accuracies of the steps that were run, and the bytes of those that were built."""
        self.fault: Result | None = None
        """The comparison that showed AFTER to be faulty, if one did."""

    def advice(self) -> Advice:
        found, gauge = self._advice(), self._portions.gauge
        inputs = {self._pairing.before: gauge.before, self._pairing.after: gauge.after}
        evaluations = math.ceil(self._meter.passes(inputs, self._portions.elements))
        return replace(found, evaluations=evaluations, has_budget=self._budget != Budget())

    def _advice(self) -> Advice:
        self._progress("running both models on the data")
        as_it_is = self._scores[0] = self._scorer.of_model(self._pairing)
        doubts, notes = unmeasured(as_it_is, self._budget)
        if doubts:
            return Advice(doubts[0], is_unmeasured=True)
        self._progress("matching and checking the layers")
        # An overflow may be rare, and only the rows that have it show which layer is to blame.
        self._portions.put_first(self._scorer.lost)
        overflowing = list(self._portions.some(bool(self._scorer.lost), at_once=1))
        network, is_suspect = matched(self._check, self._trials, self._options.seed, overflowing=overflowing)
        if is_suspect and (fault := self._confirmed_fault()):
            return Advice(f"AFTER is faulty, and float layers would only hide that: {fault}", is_faulty=True)
        sources = Costs(network, self._limited(), self._check.labels).measure(self._portions, self._progress)
        tool = Rebuilder(network) if self._rebuild else tool_for(network)
        order = choosing.shielded(choosing.steps(sources, network.coarse), tool.hazards, sources)
        chosen, reason, remarks = self._choice(network, order, tool)
        step = order[chosen or 0]
        kept = [layer for layer in network.coarse if layer in step.kept]
        remarks += _on_loading(step, tool.hazards)
        return Advice(
            reason,
            met=chosen is not None,
            kept=tool.listed(kept),
            option=tool.option,
            ranking=ranking(sources, step),
            mixtures=tuple(self._mixtures(order)),
            chosen=chosen,
            notes=(*notes, *remarks, *_pinned(sources if chosen is None else ()), *(tool.notes(kept) if kept else ())),
        )

    def _confirmed_fault(self) -> str:
        """A few rows are enough to suspect a layer, but it takes a whole comparison to blame one."""
        options = replace(self._options, budget=Budget())
        result = compare_models(self._pairing.before, self._pairing.after, options, progress=self._progress)
        self.fault = result if result.divergence and not result.faithful else None
        return result.reason if self.fault else ""

    def _limited(self) -> list[Link]:
        """The outputs that the budget is about."""
        limits = [limit for each in fields(Budget) if (limit := getattr(self._budget, each.name)) is not None]
        outputs = self._sides.outputs
        return [e for e in outputs if any(not isinstance(x, Mapping) or e.before in x for x in limits)] or outputs

    def _choice(self, network: Network, order: Sequence[Step], tool: Tool) -> tuple[int | None, str, list[str]]:
        """The step to take, with the reason and some notes."""

        def attempt(at: int) -> Tried:
            self._progress(f"running the model with {_layers(len(order[at].kept))} in float")
            self._scores[at] = self._score(network, at, order[at], tool)
            return self._tried(at)

        total = len(network.coarse)
        if self._budget == Budget():
            for at in choosing.halvings(order, _RUN_WITHOUT_A_BUDGET):
                attempt(at)
            return None, "the layers are ranked; give a budget, such as --min-top1 0.99, for a list to keep", []
        # AFTER was run as its file says, which is not how it is loaded if a hazard strikes.
        if self._tried(0).met and not any(each.remedies and each.strikes(frozenset()) for each in tool.hazards):
            return 0, "AFTER meets the budget as it is, so no layer has to stay in float", []
        chosen, is_first = choosing.first_that_meets(order, self._tried(0), attempt)
        if chosen is None:
            most = max(self._scores)
            miss = next(over_budget(self._scores[most], self._budget), "ONNX Runtime quantizes its float layers again")
            how = f"with {len(order[most].kept):,} of {_layers(total)} in float" if most else "as AFTER is"
            return None, f"no list along the ranking meets the budget: {how}, {miss}", []
        notes = [] if is_first else ["a few layers less may do; the search stopped before it had tried them"]
        return chosen, f"keep {len(order[chosen].kept):,} of {_layers(total)} in float to meet the budget", notes

    def _tried(self, at: int) -> Tried:
        scores = self._scores[at]
        is_met = not any(over_budget(scores, self._budget)) and not unmeasured(scores, self._budget)[0]
        return Tried(is_met, shortfall(scores, self._budget, self._portions.rows))

    def _score(self, network: Network, at: int, step: Step, tool: Tool) -> Accuracies:
        with self._meter.as_passes(1 if self._scorer.remembers_before else 2):
            if not self._rebuild:
                return self._scorer.of_splice(Splice(network, step.kept, rounds_for_all=tool.rounds_for_all))
            built = self._rebuild(tool.listed([layer for layer in network.coarse if layer in step.kept]))
            self._sizes[at] = built.size[1]
            ends = match_ends(self._pairing.before, built, self._options)
            for lost in ends.lost:
                raise InvalidModelError(lost)
            return self._scorer.of_model(replace(self._pairing, after=built, inputs=ends.inputs, outputs=ends.outputs))

    def _mixtures(self, order: Sequence[Step]) -> Iterator[Mixture]:
        size = self._pairing.after.size[1]
        for at, step in enumerate(order):
            yield Mixture(
                len(step.kept),
                self._sizes.get(at, size + sum(layer.added_bytes for layer in step.kept)),
                step.estimate,
                tuple(filter(None, self._scores.get(at, {}).values())),
                at in self._scores and self._budget != Budget() and self._tried(at).met,
            )


def _on_loading(step: Step, hazards: Sequence[Hazard]) -> Iterator[str]:
    def named(layers: Iterable[Layer]) -> str:
        return ", ".join(sorted({repr(each.name) for each in layers}))

    if step.shields:
        yield (
            f"the list has {named(step.shields)} only for the sake of {named(step.shields.values())}: as it loads a "
            "model, ONNX Runtime quantizes a float layer that stands alone between quantized ones"
        )
    if struck := [each.layer for each in hazards if each.strikes(step.kept)]:
        yield (
            f"ONNX Runtime will quantize {named(struck)} again as it loads the model, so these figures only hold "
            "with InferenceSession(..., disabled_optimizers=['WeightBiasQuantization'])"
        )


def _pinned(sources: Sequence[Source]) -> Iterator[str]:
    for source in (each for each in sources if each.is_result and each.layer.cut.is_pinned and each.cost):
        yield (
            f"{source.layer.cut.name!r} is rounded in AFTER's interface, which costs an error of "
            f"{math.sqrt(source.cost):.1e} whatever stays in float; give AFTER float inputs and outputs"
        )


def _layers(count: int) -> str:
    return f"{count:,} layer{'s' * (count != 1)}"
