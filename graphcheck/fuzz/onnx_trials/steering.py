"""Choosing the next model. Half are new, and half are near those on which a rare pass fired."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import onnx

from graphcheck.fuzz.onnx_graphs.models import EVERYTHING, THROWS, Scope, drawn_model, varied_model
from graphcheck.fuzz.onnx_trials.examples import OnnxExample
from graphcheck.fuzz.outcomes import Outcome
from graphcheck.fuzz.screen import Domain

_KEPT = 16
"""Examples for each pass."""
_CHOICE_OF_MOTIF = 3
"""The bytes of a part that say which motif it is, and whether it is quantized or constant."""


class Steering:
    def __init__(
        self,
        domain: Domain,
        like: onnx.ModelProto | None = None,
        first: Sequence[onnx.ModelProto] = (),
        scope: Scope = EVERYTHING,
    ) -> None:
        """With `like`, the new models are variations of it. `first` are tried before any other."""
        self._domain, self._like, self._scope = domain, like, scope
        self._first = [*first, *filter(None, [like])]
        self._fired = Counter[str]()
        self._tried = Counter[str]()
        self._kept: dict[str, list[OnnxExample]] = {}
        self._random = random.Random(0)

    def draw(self, seed: bytes) -> OnnxExample:
        if self._first:
            return OnnxExample(self._first.pop(0), self._domain)
        self._random = dice = random.Random(seed + bytes(self._random.randbytes(4)))
        if self._kept and dice.random() < 0.5:
            names = list(self._kept)
            (name,) = dice.choices(names, [1 / (self._fired[each] + self._tried[each]) for each in names])
            self._tried[name] += 1
            return self._near(dice.choice(self._kept[name]))
        if self._like:
            return OnnxExample(varied_model(self._like, dice.randbytes(THROWS)), self._domain)
        return self._drawn([dice.randbytes(THROWS) for _ in range(dice.choice((1, 2, 2, 3, 3)))])

    def _drawn(self, parts: Sequence[bytes]) -> OnnxExample:
        return OnnxExample(drawn_model(self._random.randbytes(THROWS), parts, self._scope), self._domain, parts)

    def _near(self, example: OnnxExample) -> OnnxExample:
        dice = self._random
        if not example.parts or dice.random() < 0.4:
            return replace(example, graph=varied_model(example.graph, dice.randbytes(THROWS)))
        # One part alone shows which of them the pass fired on.
        parts = dice.choice(([dice.choice(example.parts)], [dice.choice(example.parts)], example.parts))
        return self._drawn([self._mutated(part, dice.choice((0.05, 0.15, 0.4, 1))) for part in parts])

    def _mutated(self, part: bytes, share: float) -> bytes:
        changed = (self._random.randrange(256) if self._random.random() < share else each for each in part)
        return part[:_CHOICE_OF_MOTIF] + bytes(changed)[_CHOICE_OF_MOTIF:]

    def observe(self, outcome: Outcome[OnnxExample]) -> None:
        """What is near a fault is mostly the same fault, so that is not kept."""
        self._fired.update(outcome.fired)
        for name in () if outcome.kind.is_fault else outcome.fired:
            kept = self._kept.setdefault(name, [])
            kept.append(outcome.example)
            if len(kept) > _KEPT:
                larger = max(self._random.sample(range(len(kept)), 2), key=lambda at: len(kept[at].graph.graph.node))
                del kept[larger]
