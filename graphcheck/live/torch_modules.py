"""A PyTorch module or an ExportedProgram as a model. Each run is of a copy that shares the user's parameters."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from graphcheck.engines.facts import Fact, Facts, Port, Role
from graphcheck.engines.model import Operation, Place, Runner, Values
from graphcheck.engines.places import place_in_trace
from graphcheck.errors import GraphcheckError, InvalidModelError
from graphcheck.ir import Array, DType, identical
from graphcheck.live import structures
from graphcheck.live.model import LiveModel, are_alike
from graphcheck.live.program import Caller, Calling, End, Program, signature_of
from graphcheck.live.torch_copies import Module, copy_of, have_one_state, tensors_of
from graphcheck.live.torch_graph import SIZES, Recording
from graphcheck.live.torch_watch import InFloat64, Reading, Tensor, Watch, to_torch
from graphcheck.ops.static import Static
from graphcheck.verify.policy import POLICY


def _dtype(tensor: Tensor) -> DType:
    return DType.of(structures.as_numpy(torch.empty(0, dtype=tensor.dtype)).dtype)


class TorchProgram(Program):
    def __init__(self, source: Any) -> None:
        self.exported = None if isinstance(source, torch.nn.Module) else source
        self.module = source.module() if self.exported else source
        self.label = "the ExportedProgram" if self.exported else str(type(source).__name__)
        self.signature = signature_of(getattr(self.module, "_orig_mod", self.module).forward)
        self.declared = _declared_by(source) if self.exported else None
        self.tensors = tensors_of(self.module)
        self.shared = list(self.module.parameters())
        for name in (name for name, each in self.tensors.items() if torch.nn.parameter.is_lazy(each) or each.is_meta):
            raise GraphcheckError(f"{self.label}: {name!r} has no values yet; load its weights, or call it once")
        if any(each._compiled_call_impl is not None for each in self.module.modules()):
            raise GraphcheckError(
                f"{self.label} was compiled in place, which a copy is not; give torch.compile(module), "
                "or a function that calls it to graphcheck.blackbox"
            )
        floats = {_dtype(each) for each in self.shared if each.is_floating_point() and each.element_size() > 1}
        self.float_type = floats.pop() if len(floats) == 1 else None
        self.device = next((each.device for each in self.tensors.values()), "cpu")
        classes = {each for part in self.module.modules() for each in type(part).__mro__}
        self.takes_cache_object = any(each.__module__.startswith("transformers.") for each in classes)

    @cached_property
    def _private(self) -> Module:
        return copy_of(self.module, self.label, shares_weights=False)

    def limits_of_sizes(self) -> dict[str, tuple[int, int]]:
        """PyTorch writes 2 for a size with no lower limit."""
        spans = self.exported.range_constraints.items() if self.exported else ()
        return {str(n): (int(e.lower) if e.lower > 2 else 1, int(e.upper)) for n, e in spans if e.upper < 2**31}

    def drop_private_copy(self) -> None:
        """It has parameters of its own, which only the runs that are not watched need."""
        vars(self).pop("_private", None)

    def start(self) -> Caller:
        module = copy_of(self._private, self.label)

        def call(calling: Calling, feeds: Values) -> object:
            with torch.no_grad():
                return calling.call(module, lambda name: to_torch(feeds[name], self.device))

        return call

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        # The fast path of attention gives zeros for padding, and exporters switch it off.
        state, was_fast = torch.get_rng_state(), torch.backends.mha.get_fastpath_enabled()
        torch.default_generator.manual_seed(seed)
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            with super().seeded(seed), warnings.catch_warnings(action="ignore"):
                yield
        finally:
            torch.set_rng_state(state)
            torch.backends.mha.set_fastpath_enabled(was_fast)

    def bound(self, calling: Calling) -> LiveModel:
        remarks, model = self._on_its_mode(calling), self._watched_if_it_can_be(calling)
        model.remarks += remarks
        return model

    def _watched_if_it_can_be(self, calling: Calling) -> LiveModel:
        if any(hasattr(each, "_torchdynamo_orig_callable") for each in self.module.modules()):
            return self._as_a_black_box(calling, "it is compiled")
        try:
            return TorchModel(self, calling)
        except InvalidModelError as refusal:
            return self._as_a_black_box(calling, f"its ops could not be watched ({refusal})")

    def _as_a_black_box(self, calling: Calling, why: str) -> LiveModel:
        model = LiveModel(self, calling)
        model.remarks.append(f"{self.label} was run as a black box, since {why}")
        return model

    def _on_its_mode(self, calling: Calling) -> list[str]:
        """A new module is in training mode, which is only refused where it makes a difference."""
        if self.exported or not any(each.training for each in self.module.modules()):
            return []

        def results(*, training: bool) -> dict[Any, Array]:
            module = copy_of(self._private, self.label)
            for part in module.modules():
                part.training &= training  # The module of an ExportedProgram refuses `eval`.
            with self.seeded(0), torch.no_grad():
                made = calling.call(module, lambda name: to_torch(calling.example(0)[name], self.device))
                return {at: structures.as_numpy(e) for at, e in structures.leaves(made) if structures.is_tensor(e)}

        resting = results(training=False)
        try:
            if are_alike(resting, results(training=True)):
                return [f"{self.label} is in training mode, which made no difference on an example; .eval() ends it"]
        except InvalidModelError:
            pass  # A batch norm refuses to train on one row.
        raise GraphcheckError(f"{self.label} is in training mode, which changes its outputs; call .eval() on it first")

    def places(self) -> Iterator[tuple[Any, Place]]:
        for node in (node for node in self.module.graph.nodes if node.op == "call_function") if self.exported else ():
            layers = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
            yield node.target, place_in_trace(layers[-1] if layers else "", node.meta.get("stack_trace") or "")


def _declared_by(exported: Any) -> Calling:
    names = [each.arg.name for each in exported.graph_signature.input_specs if each.kind.name == "USER_INPUT"]
    values = {node.name: node.meta.get("val") for node in exported.graph.nodes if node.op == "placeholder"}

    def end(name: str, value: Any) -> object:
        if not torch.is_tensor(value):
            return value
        sizes = [size if type(size) is int else None for size in value.shape]
        symbols = tuple(None if type(size) is int else str(size) for size in value.shape)
        usual = [size if type(size) is int else size.node.hint for size in value.shape]
        return End(name, _dtype(value), tuple(sizes), (), symbols, (np.zeros(usual, _dtype(value).numpy),))

    return Calling(*exported.call_spec.in_spec.unflatten([end(name, values[name]) for name in names]))


class TorchModel(LiveModel):
    """Its operations are those of a run on an example. On another way through its code, some have no value."""

    program: TorchProgram
    is_opaque, has_float64, has_channels_first = False, True, True

    def _look(self) -> Mapping[structures.Path, Array]:
        self._recording, other = (Recording(self.label, self.program.shared, self.program.places()) for _ in range(2))
        module = self._fresh()
        given = self._call(module, self._recording, self.calling.example(0), 0)
        self._sources = {path: self._recording.sources(each) for path, each in given.items() if torch.is_tensor(each)}
        first = {path: self._recording.read(each) for path, each in given.items()}
        self._call(module, other, self.calling.example(1), 0)
        later = self._call(module, watch := Watch(self.label, self.program.shared), self.calling.example(0), 0)
        self._keeps_state = not are_alike(first, {path: watch.read(each) for path, each in later.items()})
        self._keeps_state |= not have_one_state(module, self.program.module)
        made = self._recording.from_python.items()
        varying = (key for key, value in made if not identical(value, other.from_python.get(key, value)))
        self._through_python = {self._recording.known.results[key][0] for key in varying}
        # What has been through NumPy comes back in float32.
        self.has_float64 = not self._through_python
        self.limits = self.limits_in_code()
        self.program.drop_private_copy()
        return first

    @cached_property
    def _graph_copy(self) -> Module | None:
        """Copying a graph takes far longer than running it, and it has no state but in tensors."""
        is_graph = isinstance(self.program.module, torch.jit.ScriptModule | torch.fx.GraphModule)
        return self._fresh() if is_graph and not self._keeps_state else None

    def _fresh(self) -> Module:
        return copy_of(self.program.module, self.label)

    def _call(self, module: Module, watch: Watch, feeds: Values, seed: int) -> dict[structures.Path, Any]:
        with self.program.seeded(seed), _whole_ops(), _in_layers(module, watch.layers):
            inputs = {name: to_torch(value, self.program.device) for name, value in feeds.items()}
            watch.begin(inputs, {self._stored_name(name): each for name, each in tensors_of(module).items()})
            try:
                with watch:
                    return dict(self.leaves(self.calling.call(module, inputs.__getitem__)))
            finally:
                watch.restore()

    def _stored_name(self, name: str) -> str:
        return name if "." in name and name not in self.inputs else f"self.{name}"

    @cached_property
    def _operations(self) -> list[Operation]:
        found = [Operation(SIZES, "shape", self.inputs, (SIZES,), {}, Role.PASS, Facts(frozenset({Fact.READS_SHAPE})))]
        for each in self._recording.operations:
            found.append(replace(each, inputs=self.inputs) if each.name in self._through_python else each)
        for path, name in (each for each in self.paths.items() if each[1]):
            sources = self._sources.get(path, self.inputs)
            is_copy = path in self._sources and len(sources) == 1
            role, facts = (
                (Role.CONVERT, Facts(frozenset({Fact.COPIES}), hands_on=(0,))) if is_copy else (Role.OTHER, Facts())
            )
            found.append(Operation(name, "return", tuple(sources), (name,), {}, role, facts))
        return found

    def operations(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[Operation]:
        """What Python decides by counts for all outputs."""
        needed, found = set(outputs), []
        for each in reversed(self._operations):
            if each.op == "python" or not needed.isdisjoint(each.outputs):
                needed.update(each.inputs)
                found.append(each)
        return found[::-1]

    def fed(self, feeds: Values, forced: Values) -> Values:
        values = super().fed(feeds, forced)
        for name in (name for name in self._paddings if values[name].size and values[name].all(-1).any()):
            raise InvalidModelError(f"{self.label}: {name!r} hides a whole row, which leaves nothing to attend to")
        return values

    def meaning(self, name: str) -> Port | None:
        return Port.PADDING if name in self._paddings else None

    @cached_property
    def _paddings(self) -> set[str]:
        """The inputs that say where to fill scores with a mask. In PyTorch's own attention, true means hidden."""
        sources = {name: name for name in self.inputs if self.ends[name].dtype is DType.bool and self.ends[name].shape}
        found = set()
        for each in self._recording.operations:
            if each.role in (Role.MOVE, Role.CONVERT) and each.inputs and each.inputs[0] in sources:
                sources |= dict.fromkeys(each.outputs, sources[each.inputs[0]])
            elif each.op == "masked_fill" and each.attrs.get("value", 0) <= -POLICY.mask and each.inputs[1] in sources:
                found.add(sources[each.inputs[1]])
        return found

    def is_stateful(self, inputs: Sequence[str], outputs: Sequence[str]) -> bool:
        return self._keeps_state

    def find(self, name: str) -> str | None:
        """A submodule's name stands for its last result."""
        places = self._recording.places
        last = (each.outputs[0] for each in reversed(self._recording.operations) if places[each.name].layer == name)
        return name if name in self._recording.statics else super().find(name) or (next(last, None) if name else None)

    def static(self, tensor: str) -> Static:
        return super().static(tensor) if tensor in self.ends else self._recording.statics.get(tensor, Static())

    def place_of(self, node: str) -> Place | None:
        return self._recording.places.get(node)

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
        module, kind = self._graph_copy or self._fresh(), InFloat64 if precise else Reading
        return self._watched(module, kind, seed, feeds, fetches, forced=forced, shifted=shifted)

    def running(self, seed: int = 0) -> Runner:
        return partial(self._watched, self._fresh(), Reading, seed)

    def _watched(
        self,
        module: Module,
        kind: Callable[..., Reading],
        seed: int,
        feeds: Values,
        fetches: Sequence[str],
        *,
        forced: Values | None = None,
        shifted: Values | None = None,
    ) -> dict[str, Array]:
        watch = kind(self.label, self.program.shared, self._recording.known, fetches, forced or {}, shifted or {})
        given = self._call(module, watch, self.fed(feeds, forced or {}), seed)
        outputs = self.named({path: watch.read(each) for path, each in given.items()})
        sizes = np.array(sum(each.size for each in feeds.values()))
        values = {**feeds, SIZES: sizes, **watch.values, **outputs}
        known = {name: values.get(name, self.static(name).value) for name in fetches}
        return {name: value for name, value in known.items() if value is not None}

    @property
    def size(self) -> tuple[int, int]:
        return len(self._recording.operations), sum(each.nbytes for each in self.program.tensors.values())


@contextmanager
def _whole_ops() -> Iterator[None]:
    """Below autograd, `linear` is one op. Inference mode does that too, but spoils tensors that the code caches."""
    with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView():
        yield


@contextmanager
def _in_layers(module: Module, running: list[str]) -> Iterator[None]:
    """Keeps the list of the submodules that are running. TorchScript's take no hooks."""

    def enter(path: str, *_: object) -> None:
        running.append(path)

    def leave(*_: object) -> None:
        running.pop()

    parts = [(path, each) for path, each in module.named_modules() if not isinstance(each, torch.jit.ScriptModule)]
    hooks = [each.register_forward_pre_hook(partial(enter, path), prepend=True) for path, each in parts]
    hooks += [each.register_forward_hook(leave, always_call=True) for _, each in parts]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
