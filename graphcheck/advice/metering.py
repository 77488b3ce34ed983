"""Counting how much data goes through the models, whoever sends it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphcheck.engines.model import Model, Values
from graphcheck.ir import Array


class Meter:
    def __init__(self) -> None:
        self._fed: dict[Model, Counter[str]] = {}
        self._is_paused = False
        self._passes = 0

    @contextmanager
    def watching(self, model: Model) -> Iterator[None]:
        """The checker runs models in many places, so it is the model's own `run` that counts."""
        fed, run = self._fed.setdefault(model, Counter()), model.run

        def counted(feeds: Values, *arguments: Any, **keywords: Any) -> dict[str, Array]:
            fed.update({} if self._is_paused else {name: np.size(value) for name, value in feeds.items()})
            return run(feeds, *arguments, **keywords)

        vars(model)["run"] = counted
        try:
            yield
        finally:
            vars(model).pop("run", None)

    @contextmanager
    def as_passes(self, count: int) -> Iterator[None]:
        """For passes over all the data that go through other models, or through parts of several."""
        self._is_paused, self._passes = True, self._passes + count
        try:
            yield
        finally:
            self._is_paused = False

    def passes(self, inputs: dict[Model, str], elements: int) -> float:
        """Given each model's name for one input, of which the data has that many elements."""
        return self._passes + sum(self._fed[model][name] for model, name in inputs.items()) / max(elements, 1)
