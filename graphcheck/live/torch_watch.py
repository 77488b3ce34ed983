"""Sees each op of a PyTorch module as it runs, to read its results, or to force or shift them.

The module itself runs, with all its Python. An op is known again in another run by where in the code it is called.
"""

import os
import sys
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakIdKeyDictionary

from graphcheck import deadline, working
from graphcheck.engines.model import Values
from graphcheck.ir import Array
from graphcheck.ir.dtypes import BFLOAT16
from graphcheck.live.structures import as_numpy

Tensor = Any
_TORCH, _OURS = (os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
_RANKINGS = (torch.ops.aten.topk.default, torch.ops.aten.sort.default, torch.ops.aten.argsort.default)


class Step(NamedTuple):
    """One call of an op."""

    key: Hashable
    op: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    layer: str
    frame: FrameType | None
    """The nearest that runs code from outside PyTorch."""

    @property
    def operands(self) -> dict[str, Any]:
        """By the names of the op's parameters, and in their order."""
        names = [each.name for each in self.op._schema.arguments] if hasattr(self.op, "overloadpacket") else []
        given = {**dict(zip(names or map(str, range(len(self.args))), self.args, strict=False)), **self.kwargs}
        return {name: given.get(name) for name in names} or given

    def result(self) -> Any:
        """PyTorch leaves the order of equal values open. ONNX takes the first, and so does this."""
        if self.op not in _RANKINGS:
            return self.op(*self.args, **self.kwargs)
        given = self.operands
        axis, is_top = -1 if given["dim"] is None else given["dim"], "k" in given
        descending = given["largest"] is not False if is_top else bool(given["descending"])
        made, stable = (
            self.op(*self.args, **self.kwargs),
            given["self"].sort(dim=axis, descending=descending, stable=True),
        )
        if is_top and given["self"].dim():
            return tuple(each.narrow(axis, 0, given["k"]).contiguous() for each in stable)
        return stable.indices if torch.is_tensor(made) else tuple(stable)

    @property
    def written(self) -> list[Tensor]:
        return [each for name in _written_by(self.op) for each in tensors_in(self.operands[name])]


@cache
def _written_by(op: Any) -> list[str]:
    arguments = op._schema.arguments if hasattr(op, "overloadpacket") else ()
    return [each.name for each in arguments if each.alias_info and each.alias_info.is_write]


def may_draw(op: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from tensors_in(each)


def _each_changed(value: Any, change: Callable[[Any], object]) -> Any:
    return (
        type(value)([_each_changed(each, change) for each in value]) if type(value) in (list, tuple) else change(value)
    )


def is_plain(tensor: Tensor) -> bool:
    """Whether NumPy can hold it."""
    is_dense = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)
    is_odd = tensor.is_floating_point() and tensor.element_size() == 1
    return is_dense and not is_odd and type(tensor) in (torch.Tensor, torch.nn.Parameter)


def memory_of(tensor: Tensor) -> Any:
    """The same object for a tensor and its views."""
    return tensor.untyped_storage() if is_plain(tensor) else tensor


def to_torch(value: Array, device: object) -> Tensor:
    """A copy, since a module may write to it."""
    if value.dtype == BFLOAT16:
        return torch.from_numpy(value.astype(np.float32)).to(device, torch.bfloat16)
    return torch.from_numpy(np.array(value, order="C")).to(device)


def _users_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(2)
    while frame and not frame.f_code.co_filename.startswith(_OURS):
        if not frame.f_code.co_filename.startswith((_TORCH, "<")):
            return frame
        frame = frame.f_back
    return None


class Watch(TorchDispatchMode):  # type: ignore[misc]
    """The base only keeps the user's parameters as they were."""

    supports_higher_order_operators = True

    def __init__(self, label: str, shared: Collection[Tensor]) -> None:
        super().__init__()
        self._label, self._shared = label, {id(memory): memory for memory in map(memory_of, shared)}
        self._saved: dict[int, Any] = {}
        self._counts: Counter[Hashable] = Counter()
        self.layers = [""]
        """The submodules that are running, the innermost last."""

    def __torch_dispatch__(self, op: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        deadline.check(self._label)
        frame, layer = _users_frame(), self.layers[-1]
        site = layer, op, frame and (frame.f_code, frame.f_lasti)
        self._counts[site] += 1
        step = Step((site, self._counts[site]), op, args, kwargs or {}, layer, frame)
        for memory in map(memory_of, step.written if _written_by(op) else ()):
            if id(memory) in self._shared and id(memory) not in self._saved:
                self._saved[id(memory)] = memory.clone()
        return self.run(step)

    def run(self, step: Step) -> Any:
        return step.result()

    def begin(self, inputs: Mapping[str, Tensor], stored: Mapping[str, Tensor]) -> None:
        """Before the call."""

    def restore(self) -> None:
        for key, saved in self._saved.items():
            self._shared[key].copy_(saved)

    def read(self, tensor: Any) -> Array:
        return np.array(as_numpy(tensor))


class Known(NamedTuple):
    """What a recorded run has shown."""

    results: Mapping[Hashable, Sequence[str]]
    """The names of each step's results. One that is not watched has an empty name."""
    written_views: Collection[str]
    """Views of memory that a later op writes to. They must stay views."""


class Reading(Watch):
    """Fetches, forces and shifts tensors, as `Model.run` describes."""

    def __init__(
        self, label: str, shared: Collection[Tensor], known: Known, fetches: Sequence[str], forced: Values, by: Values
    ) -> None:
        super().__init__(label, shared)
        self._known, self._fetches, self._forced, self._shifted = known, set(fetches), forced, by
        self._touched = self._fetches.union(forced, by)
        self._replaced: dict[int, Tensor] = {}
        self.values: dict[str, Array] = {}

    def begin(self, inputs: Mapping[str, Tensor], stored: Mapping[str, Tensor]) -> None:
        forced = ((each, self._forced[name]) for name, each in stored.items() if name in self._forced)
        self._replaced = {id(each): _like(each, value) for each, value in forced}

    def run(self, step: Step) -> Any:
        if self._replaced:
            step = _with_operands(step, lambda each: self._replaced.get(id(each), each))
        result, names = self.compute(step), self._known.results.get(step.key, ())
        if self._touched.isdisjoint(names):
            return result
        if isinstance(result, bool | int | float):
            # A truth value has a name for each way that the code may go.
            name = names[bool(result)] if len(names) == 2 else names[0]
            self.values |= {name: np.asarray(result)} if name in self._fetches else {}
            return result
        pending, written = iter(names), step.written
        return _each_changed(
            result, lambda each: self._seen(next(pending, ""), each, written) if torch.is_tensor(each) else each
        )

    def compute(self, step: Step) -> Any:
        return step.result()

    def _seen(self, name: str, tensor: Tensor, written: Sequence[Tensor]) -> Tensor:
        if name not in self._touched or not is_plain(tensor):
            return tensor
        if name in self._fetches:
            self.values[name] = working.keep(self.read(tensor))
        value = self._forced.get(name)
        if value is None and name in self._shifted and self._shifted[name].shape in (tensor.shape, ()):
            value = np.asarray(as_numpy(tensor) + self._shifted[name])
        if value is None or value.shape != tensor.shape:
            return tensor
        if name in self._known.written_views or any(tensor is each for each in written):
            return self.overwrite(tensor, _like(tensor, value))
        return _like(tensor, value)

    def overwrite(self, tensor: Tensor, value: Tensor) -> Tensor:
        return tensor.copy_(value)


def _with_operands(step: Step, change: Callable[[Any], object]) -> Step:
    kwargs = {name: _each_changed(each, change) for name, each in step.kwargs.items()}
    return step._replace(args=_each_changed(step.args, change), kwargs=kwargs)


def _like(tensor: Tensor, value: Array) -> Tensor:
    """In the same order in memory, on which a later `view` depends."""
    return torch.empty_like(tensor).copy_(to_torch(value, tensor.device))


class InFloat64(Reading):
    """Computes each op a second time, in float64, beside the module's own run.

    A copy of the module in float64 would not do: casts and checks of types in its code bring float32 back, or fail.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._wide = WeakIdKeyDictionary()
        """For the memory of a tensor, its twin."""

    def _twin(self, value: Any, *, kept: bool = False) -> Any:
        if not (torch.is_tensor(value) and value.dtype is torch.float32 and is_plain(value)):
            return torch.float64 if value is torch.float32 else value
        if (memory := memory_of(value)) not in self._wide:
            if not kept:
                return value.double()
            self._wide[memory] = value.as_strided([memory.nbytes() // 4], [1], 0).double()
        return self._wide[memory].as_strided(value.shape, value.stride(), value.storage_offset())

    def _widely(self, step: Step) -> list[Tensor]:
        """Nothing, where float64 has no kernel or would draw other numbers."""
        step, state = _with_operands(step, self._twin), torch.get_rng_state() if may_draw(step.op) else None
        try:
            results = list(tensors_in(step.result()))
        except (RuntimeError, TypeError, IndexError):
            results = []
        if state is not None and not torch.equal(state, torch.get_rng_state()):
            torch.set_rng_state(state)
            return []
        return results

    def compute(self, step: Step) -> Any:
        if written := step.written:
            for each in written:
                self._twin(each, kept=True)
            for each in () if self._widely(step) else written:
                self._wide.pop(memory_of(each), None)
            return super().compute(step)
        result = super().compute(step)
        read = {id(memory_of(each)) for each in tensors_in([step.args, list(step.kwargs.values())])}
        made = list(tensors_in(result))
        fresh = [each.dtype is torch.float32 and is_plain(each) and id(memory_of(each)) not in read for each in made]
        for own, wide, is_fresh in zip(made, self._widely(step) if any(fresh) else (), fresh, strict=False):
            if is_fresh and own.shape == wide.shape and 0 not in own.stride():
                self._twin(own, kept=True).copy_(wide)
        return result

    def overwrite(self, tensor: Tensor, value: Tensor) -> Tensor:
        self._twin(tensor).copy_(value)
        return tensor.copy_(value)

    def read(self, tensor: Any) -> Array:
        return super().read(self._twin(tensor))
