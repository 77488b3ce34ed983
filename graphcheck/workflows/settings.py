"""What the user said about a check, in the form that the workflows take."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import field, fields, replace
from functools import cached_property
from typing import Any

from graphcheck import deadline
from graphcheck.engines.model import Model
from graphcheck.fidelity import Fidelity
from graphcheck.records import record
from graphcheck.report.plain import shell_command
from graphcheck.verify.options import Budget, Options
from graphcheck.verify.samples.data import Data
from graphcheck.workflows.keys import BUDGETS, as_flags, is_label_file, read_values
from graphcheck.workflows.opening import open_source
from graphcheck.workflows.sources import Sources

_DATA = ("data", "labels")


@record
class Settings:
    values: Mapping[str, Any] = field(default_factory=dict)
    """By the names in `KEYS`: only those that are set, already checked."""
    _loaded: dict[str, Data] = field(default_factory=dict, repr=False, compare=False)
    """The data and the labels. The settings that are made from these share them, so that each is read once."""

    @staticmethod
    def of(**values: Any) -> "Settings":
        return Settings(read_values(values))

    def get(self, name: str) -> Any:
        return self.values.get(name)

    def with_defaults(self, **values: Any) -> "Settings":
        return replace(self, values={**values, **self.values})

    def only(self, *names: str) -> "Settings":
        return self.without(*self.values.keys() - names)

    def without(self, *names: str) -> "Settings":
        return replace(self, values={name: value for name, value in self.values.items() if name not in names})

    @cached_property
    def options(self) -> Options:
        def own(kind: Any) -> dict[str, Any]:
            return {each.name: self.values[each.name] for each in fields(kind) if each.name in self.values}

        loaded: dict[str, Any] = {name: self._load()[name] for name in _DATA if name in self.values}
        return Options(**own(Options) | loaded, budget=Budget(**own(Budget)))

    def _load(self) -> Mapping[str, Data]:
        if not self._loaded:
            from graphcheck.workflows.data_sources import load_data
            from graphcheck.workflows.label_sources import load_labels

            labels = self.get("labels")
            data = load_data(self.values.get("data", {}), without=labels if is_label_file(labels) else None)
            found, data = (Data(), data) if labels is None else load_labels(labels, data)
            self._loaded.update(data=data, labels=found)
        return self._loaded

    @property
    def fidelity(self) -> Fidelity | None:
        return Fidelity(self.values["fidelity"]) if "fidelity" in self.values else None

    @property
    def has_budget(self) -> bool:
        return not self.values.keys().isdisjoint(BUDGETS)

    def time_limit(self) -> AbstractContextManager[None]:
        """To put around one whole check, from the reading of its models on."""
        return deadline.within(self.get("timeout"))

    def open(self, source: object) -> Model:
        return open_source(source, engine=self.get("engine"), signature=self.get("signature"))

    def deployed(self, model: Model) -> Model:
        if not (runtime := self.get("runtime")):
            return model
        from graphcheck.engines.runtimes import on_runtime

        return on_runtime(model, runtime)

    def sources(self, *models: object, transforms: object = None) -> Sources:
        return Sources(models, (), transforms, self.values)

    def command(self, *words: object) -> str:
        """The `graphcheck` command with these settings, or nothing if it would need something that is not a file."""
        if not all(
            isinstance(word, str | os.PathLike) for word in (*words, *self.only(*_DATA, "example").values.values())
        ):
            return ""
        values = self.without("reproducer", "lifelike").values
        return shell_command(["graphcheck", *words, *as_flags({**values, "seed": values.get("seed", 0)})])

    def pipeline_command(self, model: object, transforms: object) -> str:
        spec = " ".join(transforms.split()) if isinstance(transforms, str) else None
        return self.command("compare", model, "--transforms", spec)
