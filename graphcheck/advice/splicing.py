"""Running a mixture without building it: the kept layers in BEFORE, and the others on AFTER's own kernels."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from graphcheck.advice.layers import Layer, Network
from graphcheck.ir import Array
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.trial import Trial

_TRIALS_AT_ONCE, _BYTES_AT_ONCE = 64, 2**21

Reals = dict[Layer, Array]


@dataclass
class _Stage:
    """Consecutive layers that run in one model."""

    is_float: bool
    layers: list[Layer] = field(default_factory=list)
    outputs: list[Link] = field(default_factory=list)
    """Outputs that are no cut, such as classes. They are made from all the cuts, after the last layer."""


class Splice:
    def __init__(self, network: Network, kept: Collection[Layer], *, rounds_for_all: bool) -> None:
        """With `rounds_for_all`, a tensor that one reader needs rounded is rounded for its other readers too."""
        self._network, self._before, self._after = network, network.sides.before, network.sides.after
        rounded = [layer for layer in network.layers if layer.cut.is_rounded]
        needed = {each for each in rounded if any(other not in kept for other in network.rounders(each))}
        self._freed = {each for each in rounded if each not in needed and network.rounders(each)}
        self._rounded = {
            each
            for each in rounded
            if each.cut.is_pinned or not network.rounders(each) or (rounds_for_all and each in needed)
        }
        self._inputs = [layer for layer in network.layers if layer.cut.name in self._before.inputs]
        self._stages = self._staged(kept)

    def _staged(self, kept: Collection[Layer]) -> list[_Stage]:
        stages: list[_Stage] = []
        for layer in (each for each in self._network.layers if each not in self._inputs):
            is_float = layer in kept or not (layer.is_coarse or self._freed.isdisjoint([layer, *layer.starts]))
            goes_on = stages and stages[-1].is_float == is_float
            if not goes_on or (is_float and any(e in self._rounded and e in stages[-1].layers for e in layer.starts)):
                stages.append(_Stage(is_float))
            stages[-1].layers.append(layer)
        cuts = {layer.cut.link for layer in self._network.layers}
        if others := [link for link in self._network.sides.outputs if link not in cuts]:
            stages.append(_Stage(bool(stages) and stages[-1].is_float, outputs=others))
        return stages

    def run(self, trials: Iterable[Trial]) -> Iterator[tuple[Trial, dict[Link, Array]]]:
        """The outputs as reals, in BEFORE's layout. Several trials take each stage together, to share its session."""
        outputs = self._network.sides.outputs
        for group in _grouped(trials):
            states: list[Reals] = [
                {each: self._before.reals(each.cut.name, trial.before_feeds) for each in self._inputs}
                for trial in group
            ]
            results: list[dict[Link, Array]] = [{} for _ in group]
            for at, stage in enumerate(self._stages):
                later = self._read_by(self._stages[at + 1 :])
                wanted = [each for each in stage.layers if each in later or each.cut.link in outputs]
                for trial, reals, found in zip(group, states, results, strict=True):
                    run = self._in_float if stage.is_float else self._in_after
                    made, others = run(stage, trial, reals, wanted)
                    reals |= made
                    found |= others | {e.cut.link: self._seen(e, reals) for e in made if e.cut.link in outputs}
                    for layer in reals.keys() - later:
                        del reals[layer]
            yield from zip(group, results, strict=True)

    def _read_by(self, stages: Sequence[_Stage]) -> set[Layer]:
        if any(stage.outputs for stage in stages):
            return set(self._network.layers)
        return {start for stage in stages for layer in stage.layers for start in layer.needs}

    def _seen(self, layer: Layer, reals: Reals) -> Array:
        return layer.cut.rounded(reals[layer]) if layer in self._rounded else reals[layer]

    def _starts(self, stage: _Stage, reals: Reals) -> list[Layer]:
        read = self._read_by([stage])
        return [layer for layer in reals if layer in read]

    def _in_float(
        self, stage: _Stage, trial: Trial, reals: Reals, wanted: list[Layer]
    ) -> tuple[Reals, dict[Link, Array]]:
        before, feeds = self._before, dict(trial.before_feeds)
        for layer in self._starts(stage, reals):
            name, dtype = layer.cut.name, before.static(layer.cut.name).dtype
            feeds[name] = before.storing(name, self._seen(layer, reals), dtype.numpy if dtype else reals[layer].dtype)
        values = before.run(feeds, [*(each.cut.name for each in wanted), *(link.before for link in stage.outputs)])
        made = {each: before.reals(each.cut.name, values) for each in wanted if each.cut.name in values}
        return made, {link: before.reals(link.before, values) for link in stage.outputs if link.before in values}

    def _in_after(
        self, stage: _Stage, trial: Trial, reals: Reals, wanted: list[Layer]
    ) -> tuple[Reals, dict[Link, Array]]:
        after, feeds = self._after, dict(trial.after_feeds)
        for layer in (each for each in self._starts(stage, reals) if each not in self._inputs):
            feeds |= layer.cut.entering(reals[layer])
        # The result of a layer that AFTER has in float is only rounded for the readers that need it.
        exits = {each: each.cut.exit if each.is_coarse else each.cut.entry for each in wanted}
        values = after.run(feeds, [*exits.values(), *(link.after for link in stage.outputs)])
        made = {each: each.cut.read(name, values) for each, name in exits.items() if name in values}
        others = {link: after.reals(link.after, values) for link in stage.outputs if link.after in values}
        return made, {link: laid_out(each, link) for link, each in others.items()}


def laid_out(reals: Array, link: Link) -> Array:
    """An output of AFTER in BEFORE's layout."""
    return reals.transpose(link.axes) if link.axes and len(link.axes) == reals.ndim else reals


def _grouped(trials: Iterable[Trial]) -> Iterator[list[Trial]]:
    group, size = [], 0
    for trial in trials:
        group.append(trial)
        size += sum(value.nbytes for value in trial.before_feeds.values())
        if len(group) == _TRIALS_AT_ONCE or size > _BYTES_AT_ONCE:
            yield group
            group, size = [], 0
    yield from [group] * bool(group)
