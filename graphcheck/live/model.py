"""A program with a known way to call it, as a `Model`. This much of it is a black box: one operation."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from graphcheck.engines.ends import Discovery
from graphcheck.engines.facts import Port, Role
from graphcheck.engines.model import SAME_NAMES, Encoding, Model, Names, Operation, Runner, Values, spelt_in
from graphcheck.errors import GraphcheckError, InvalidModelError, UnsupportedError
from graphcheck.ir import Array, DType, identical
from graphcheck.live import matching, structures
from graphcheck.live.limits import sizes_compared
from graphcheck.live.program import Calling, End, Program
from graphcheck.live.structures import Slot, node_name
from graphcheck.ops.static import Static


class _WithExamples(Discovery):
    def __init__(self, model: "LiveModel") -> None:
        super().__init__(model)
        self._live = model

    def sizes_compared(self) -> Sequence[int]:
        return self._live.limits

    def meaning(self, tensor: str) -> Port | None:
        return self._live.meaning(tensor)

    def example(self, tensor: str) -> Array | None:
        return next(iter(self._live.ends[tensor].examples), None) if tensor in self._live.ends else None


class LiveModel(Model):
    format, is_provable, is_opaque = "python", False, True

    def __init__(self, program: Program, calling: Calling) -> None:
        """It is called at once, to see what it gives. Raises InvalidModelError if it does not run like that."""
        self.program, self.calling, self.label = program, calling, program.label
        self.ends = {end.name: end for end in calling.ends}
        self.inputs = tuple(self.ends)
        self.remarks: list[str] = []
        self.rounding: Callable[[Values], Values] | None = None
        """How far rounding moves each output, where no nudge of the inputs can show that."""
        self.paths: dict[structures.Path, str] = {}
        """The output at each place in its result, or nothing for one that is not compared."""
        self._first = self._look()
        self.name_outputs((), ordered=True)

    def _look(self) -> Mapping[structures.Path, Array]:
        """Its result on the first example."""
        return self.results(self.program.start(), self.calling.example(0), seed=0)

    def results(self, call: Callable[[Calling, Values], object], feeds: Values, seed: int) -> dict[Any, Array]:
        with self.program.seeded(seed):
            return {path: np.array(structures.as_numpy(each)) for path, each in self.leaves(call(self.calling, feeds))}

    def leaves(self, result: object) -> list[tuple[structures.Path, Any]]:
        found = list(structures.leaves(result))
        for path, leaf in (each for each in found if not structures.is_comparable(each[1])):
            raise GraphcheckError(
                f"{self.label} gives a {type(leaf).__name__}{f' as {structures.spelt(path)!r}' * bool(path)}, which "
                "cannot be compared; wrap it so that it gives tensors, or tuples, dicts or dataclasses of them"
            )
        if not found:
            raise GraphcheckError(f"{self.label} gives no tensor; it must return its outputs")
        return found

    def name_outputs(self, offered: Sequence[End], *, ordered: bool) -> None:
        """After the other side's. A cache that the other side does not give at all is not compared."""
        paths = list(self._first)
        own = [End(_name_of(path), DType.of(value.dtype), value.shape) for path, value in self._first.items()]
        twins = matching.paired(own, offered, ordered=ordered)
        kinds = [path[-1].is_cross if path and isinstance(path[-1], Slot) else None for path in paths]
        unused = set(kinds) - {None, *(kinds[at] for at in twins)} if offered else set()
        self.ends = {name: self.ends[name] for name in self.inputs}
        self.paths = dict.fromkeys(paths, "")
        for at in (at for at in range(len(own)) if kinds[at] not in unused):
            end = matching.named_after(own[at], twins[at]) if at in twins else own[at]
            name = end.name or ("output" if len(paths) == 1 else f"output.{structures.spelt(paths[at])}")
            while name in self.ends:
                name, end = f"{name}.out", replace(end, other_names=(*end.other_names, name))
            self.ends[name], self.paths[paths[at]] = replace(end, name=name, shape=(None,) * len(end.shape or ())), name
        self.outputs = tuple(filter(None, self.paths.values()))
        if unused:
            self.remarks.append(f"the cache that {self.label} gives was not compared, as the other model gives none")

    def named(self, results: Mapping[structures.Path, Array]) -> dict[str, Array]:
        """Where the result has more parts than it had at first, it has no counterpart as a whole."""
        if not self.paths.keys() >= results.keys():
            return {}
        return {name: results[path] for path, name in self.paths.items() if name and path in results}

    @cached_property
    def discovery(self) -> Discovery:
        return _WithExamples(self)

    @cached_property
    def limits(self) -> list[int]:
        return self.limits_in_code()

    def limits_in_code(self) -> list[int]:
        call = self.program.start()
        # PyTorch's compiler refuses to run under a profiler.
        with sizes_compared() as found, suppress(InvalidModelError):
            self.results(call, self.calling.example(0), seed=0)
        return found

    @cached_property
    def _repeats(self) -> tuple[bool, bool]:
        """Whether it gives the same again: from its first state with other random numbers, and on a later call."""
        call, first = self.program.start(), self.calling.example(0)
        afresh = self.results(call, first, seed=1)
        self.results(call, self.calling.example(1), seed=1)
        return are_alike(self._first, afresh), are_alike(afresh, self.results(call, first, seed=1))

    def is_stateful(self, inputs: Sequence[str], outputs: Sequence[str]) -> bool:
        return self._repeats == (True, False)

    def find(self, name: str) -> str | None:
        known = {other: end.name for end in self.ends.values() for other in end.other_names}
        known |= {node_name(each): each for each in self.ends} | {each: each for each in self.ends}
        return known.get(spelt_in(name, known) or "")

    def tensor_names(self) -> Sequence[str]:
        return list(self.ends)

    def problems(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
        for name in (name for name in inputs if name not in self.inputs):
            raise GraphcheckError(f"{self.label} is Python code, so only its inputs can be fed, and not {name!r}")
        return []

    def operations(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[Operation]:
        role = Role.OTHER if self._repeats[0] else Role.RANDOM
        return [Operation(self.label, "black box", self.inputs, self.outputs, role=role)]

    def static(self, tensor: str) -> Static:
        return Static(self.ends[tensor].dtype, self.ends[tensor].shape) if tensor in self.ends else Static()

    def meaning(self, name: str) -> Port | None:
        return None

    def size_names(self, tensor: str) -> Sequence[str | None]:
        return self.ends[tensor].size_names if tensor in self.ends else ()

    def encoding(self, tensor: str) -> Encoding | None:
        return None

    def run(
        self,
        feeds: Values,
        fetches: Sequence[str],
        *,
        forced: Values | None = None,
        shifted: Values | None = None,
        precise: bool = False,
        seed: int = 0,
    ) -> dict[str, Array]:
        values = self.running(seed)(feeds, fetches, forced=forced, shifted=shifted)
        moves = self.rounding(feeds) if precise and self.rounding else {}
        fitting = (name for name, by in moves.items() if name in values and by.shape == values[name].shape)
        return values | {name: values[name] + moves[name] for name in fitting}

    def running(self, seed: int = 0) -> Runner:
        return partial(self._run, self.program.start(), seed)

    def _run(
        self,
        call: Callable[[Calling, Values], object],
        seed: int,
        feeds: Values,
        fetches: Sequence[str],
        *,
        forced: Values | None = None,
        shifted: Values | None = None,
    ) -> dict[str, Array]:
        values = {**feeds, **self.named(self.results(call, self.fed(feeds, forced or {}), seed))}
        return {name: values[name] for name in fetches if name in values}

    def fed(self, feeds: Values, forced: Values) -> Values:
        """An input that the outputs do not need is left out of the feeds, but the call has to have it."""
        return {name: forced.get(name, feeds.get(name, self.ends[name].examples[0])) for name in self.inputs}

    def write_part(self, feeds: Values, outputs: Sequence[str], stem: Path, names: Names = SAME_NAMES) -> Path:
        raise UnsupportedError(f"{self.label} is Python code, which cannot be cut down to a file")

    @property
    def size(self) -> tuple[int, int]:
        return 1, 0

    def notes(self) -> list[str]:
        return self.remarks


def _name_of(path: structures.Path) -> str:
    """Nothing, if only its position is known."""
    if path and isinstance(path[-1], Slot):
        return f"present.{path[-1]}"
    return structures.spelt(path) if any(isinstance(part, str) for part in path) else ""


def are_alike(ours: Mapping[Any, Array], theirs: Mapping[Any, Array]) -> bool:
    return ours.keys() == theirs.keys() and all(identical(ours[key], theirs[key]) for key in ours)
