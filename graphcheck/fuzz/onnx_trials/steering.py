"""Choosing the next model. Some are new, and the others are near those on which a rare pass fired."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import onnx

from graphcheck.fuzz.onnx_graphs.models import EVERYTHING, THROWS, Scope, around, draw, varied_model
from graphcheck.fuzz.onnx_trials.examples import OnnxExample
from graphcheck.fuzz.outcomes import Kind, Outcome
from graphcheck.fuzz.screen import Domain

_KEPT = 16
"""Examples of each pass that were drawn, and as many that are variations."""
_SELDOM, _FIRST_SMALL = 4, 20
_CHOICE_OF_MOTIF = 5
"""The bytes of a part that say which motif it is, and whether it is quantized, constant or joined to the last."""

_Pool = list[Outcome[OnnxExample]]


class Steering:
    def __init__(
        self,
        seed: int | None,
        domain: Domain,
        like: onnx.ModelProto | None = None,
        first: Sequence[onnx.ModelProto] = (),
        scope: Scope = EVERYTHING,
    ) -> None:
        """With `like`, the new models are variations of it. `first` are tried before any other.

        A `seed` fixes the models whatever Hypothesis draws, which depends on its release and on what is imported.
        """
        self._domain, self._like, self._scope = domain, like, scope
        self._first = [*first, *filter(None, [like])]
        self._attention = Counter[str]()
        """How often each pass has fired, or been aimed at."""
        self._kept: dict[str, tuple[_Pool, _Pool]] = {}
        self._new = self._changed = 0
        self._is_new = self._is_varied = False
        self._random, self._is_seeded = random.Random(seed or 0), seed is not None

    def draw(self, entropy: bytes) -> OnnxExample:
        self._is_new = self._is_varied = False
        if self._first:
            return OnnxExample(self._first.pop(0), self._domain)
        self._random = dice = random.Random(self._random.randbytes(8) + (b"" if self._is_seeded else entropy))
        # A model that a rewrite leaves alone costs little, so one that seldom fires is shown more motifs at a time.
        is_picky = self._changed * _SELDOM <= self._new - _FIRST_SMALL
        count = dice.randint(6, 12) if is_picky else dice.choice((1, 2, 2, 3, 3))
        if self._kept and dice.random() < (0.7 if is_picky else 0.5):
            names = list(self._kept)
            (name,) = dice.choices(names, [1 / self._attention[each] for each in names])
            self._attention[name] += 1
            drawn, varied = self._kept[name]
            return self._near(dice.choice((varied if dice.random() < 0.25 else drawn) or drawn or varied), count)
        if self._like:
            return OnnxExample(varied_model(self._like, dice.randbytes(THROWS)), self._domain)
        self._new, self._is_new = self._new + 1, True
        return self._drawn([dice.randbytes(THROWS) for _ in range(count)])

    def _drawn(self, parts: Sequence[bytes]) -> OnnxExample:
        model, origins = draw(self._random.randbytes(THROWS), parts, self._scope)
        return OnnxExample(model, self._domain, origins)

    def _near(self, outcome: Outcome[OnnxExample], count: int) -> OnnxExample:
        """A variation of the place where it fired, or the same motif a few times with some other choices."""
        dice, example = self._random, outcome.example
        parts = [example.parts[name] for name in outcome.touched if name in example.parts]
        if parts and dice.random() < 0.5:
            part = dice.choice(parts)
            return self._drawn([self._mutated(part, dice.choice((0.05, 0.15, 0.4, 1))) for _ in range(count // 2 or 1)])
        self._is_varied = True
        model = around(example.graph, outcome.touched) if dice.random() < 0.7 else None
        return replace(example, graph=varied_model(model or example.graph, dice.randbytes(THROWS)))

    def _mutated(self, part: bytes, share: float) -> bytes:
        changed = (self._random.randrange(256) if self._random.random() < share else each for each in part)
        return part[:_CHOICE_OF_MOTIF] + bytes(changed)[_CHOICE_OF_MOTIF:]

    def observe(self, outcome: Outcome[OnnxExample]) -> None:
        """What is near a fault is mostly the same fault, so that is not kept."""
        self._attention.update(outcome.fired)
        self._changed += self._is_new and bool(outcome.fired)
        for name in () if outcome.kind.is_fault else outcome.fired:
            # Variations, and what showed nothing, are kept apart. They would soon crowd out all others.
            kept = self._kept.setdefault(name, ([], []))[self._is_varied or outcome.kind is not Kind.HELD]
            kept.append(outcome)
            if len(kept) > _KEPT:
                del kept[max(self._random.sample(range(len(kept)), 2), key=lambda at: len(kept[at].example.ops))]
