"""One side of a comparison: the part of a model between its inputs and outputs, read as real numbers."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce

import numpy as np

from graphcheck import cores, effort, mapping, working
from graphcheck.engines import landmarks
from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.layout import Layout
from graphcheck.engines.model import Encoding, Held, Model, Operation, Values
from graphcheck.engines.needs import Want
from graphcheck.engines.recent import Recent
from graphcheck.ir import Array, DType, Quantization, is_float
from graphcheck.verify.measures import as_numbers
from graphcheck.verify.noise.grids import Grid
from graphcheck.verify.samples.draws import run_seeded

_HALVES = (DType.float16, DType.bfloat16)
_DECODED_AT_ONCE = 2**25
_REMEMBERED_BYTES = 64 * 2**20


class Run(dict[str, Array]):
    """The tensors of one run. Their grids are asked for again and again, so they are kept beside them."""

    def __init__(self, values: Values) -> None:
        super().__init__(values)
        self.quantizations: dict[str, Quantization] = {}
        self.grids: dict[str, Grid | None] = {}


class _Remembered(dict[object, Run]):
    def __init__(self) -> None:
        self.size = 0
        self.overrun: dict[object, float] = {}
        """The runs that were ended, and the work that they were allowed."""


class Side:
    def __init__(self, model: Model, inputs: Sequence[str], outputs: Sequence[str], *, calls: int = 0) -> None:
        """With `calls`, each run is of that many consecutive calls, and each input has a leading axis for them."""
        self.model = model
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.layout = Layout.of(model, self.inputs, self.outputs, calls=calls)
        self.operations, self.static, self.encoding = self.layout.operations, self.layout.static, self.layout.encoding
        self.lattices: dict[str, float] = {}
        """The spacings of float constants that were rounded without the model saying so."""
        self.decoded: Values | None = None
        """The large weights that are converted as the model runs, once a trace has asked for them."""
        self.dithered: Recent[Values] = Recent(most=2)
        """The large weights in the last ditherings of the whole model."""
        self._calls = calls
        self._fixed: dict[str, Quantization] = {}
        self._last_encodings: dict[str, bool] = {}
        self._fixed_grids: dict[tuple[str, int], Grid] = {}

    # Structure

    @cached_property
    def producers(self) -> dict[str, Operation]:
        return {tensor: each for each in self.operations for tensor in each.outputs if tensor not in self.inputs}

    @cached_property
    def readers(self) -> dict[str, list[Operation]]:
        found: dict[str, list[Operation]] = {}
        for operation in self.operations:
            for tensor in dict.fromkeys(operation.inputs):
                found.setdefault(tensor, []).append(operation)
        return found

    @cached_property
    def stored(self) -> dict[str, Array]:
        sources = (tensor for tensor in (*self.readers, *self.outputs) if tensor and tensor not in self.producers)
        values = {tensor: self.layout.constant(tensor) for tensor in sources if tensor not in self.inputs}
        return {tensor: value for tensor, value in values.items() if value is not None}

    @cached_property
    def activations(self) -> dict[str, None]:
        """The tensors that depend on the inputs, or on earlier calls, in execution order."""
        return self._reached([*self.inputs, *self.layout.state], lambda operation: True)

    @cached_property
    def follows_values(self) -> dict[str, None]:
        """Those of them that depend on more than shapes."""
        return self._reached([*self.inputs, *self.layout.state], lambda each: Fact.READS_SHAPE not in each.facts)

    def _reached(
        self, sources: Sequence[str], passes: Callable[[Operation], bool], stop: Collection[str] = ()
    ) -> dict[str, None]:
        """What is reached through the operations that pass, also from one turn of a loop to the next."""
        found, last, count = set(sources), set[str](), 0
        turns = any(each.carried for each in self.operations)
        while count != len(found) and (turns or not count):
            count = len(found)
            for each in self.operations:
                if not (found.isdisjoint(each.inputs) and found.isdisjoint(each.carried)) and passes(each):
                    for tensor in each.outputs:
                        (last if tensor in stop else found).add(tensor)
        found |= last
        return dict.fromkeys(tensor for tensor in (*self.inputs, *self.producers) if tensor in found)

    @cached_property
    def constants(self) -> list[str]:
        """The stored constants, and the tensors that are computed from them alone."""
        return [*self.stored, *(tensor for tensor in self.producers if tensor not in self.activations)]

    @cached_property
    def attribute_limits(self) -> list[float]:
        """The thresholds that ops hold as attributes, such as those of a forest."""
        forks = (fork.split.threshold for each in self.operations for fork in landmarks.forks(each))
        return list({*forks, *(mark for each in self.operations for mark in landmarks.marks(each))})

    @cached_property
    def gates(self) -> set[str]:
        """The results of sigmoids and the like that only weigh other activations, as themselves or as 1 less them."""

        def only_weighs(tensor: str, hops_left: int = 3) -> bool:
            def weighs(reader: Operation) -> bool:
                if sum(name in self.activations for name in reader.inputs) > 1:
                    return Fact.MULTIPLIES in reader.facts
                hands_on = Fact.SUBTRACTS in reader.facts or reader.role in (Role.MOVE, Role.CONVERT)
                return hands_on and hops_left > 0 and only_weighs(reader.outputs[0], hops_left - 1)

            return tensor not in self.outputs and all(map(weighs, self.readers.get(tensor, ())))

        return {name for name, each in self.producers.items() if Fact.APPROXIMATED in each.facts and only_weighs(name)}

    def downstream(self, sources: Iterable[str], stop: Collection[str] = ()) -> dict[str, None]:
        """`sources` and what depends on them, up to and including the tensors in `stop`, within one turn of a loop."""
        found = dict.fromkeys(sources)
        for operation in self.operations:
            if any(tensor in found and tensor not in stop for tensor in operation.inputs):
                found |= dict.fromkeys(operation.outputs)
        return found

    def downstream_in_any_turn(self, sources: Sequence[str], stop: Collection[str] = ()) -> dict[str, None]:
        return self._reached(sources, lambda operation: True, stop)

    def upstream(self, tensor: str) -> set[str]:
        """The tensor and all that it depends on."""
        return {tensor, *(each for operation in self.region(tensor, ()) for each in operation.inputs)}

    def region(self, tensor: str, cuts: Collection[str]) -> list[Operation]:
        """The operations that make `tensor` from the `cuts`, in execution order."""
        names, stack = set(), [tensor]
        while stack:
            operation = self.producers.get(stack.pop())
            if operation and operation.name not in names:
                names.add(operation.name)
                stack += [each for each in (*operation.inputs, *operation.carried) if each not in cuts]
        return sorted((self._by_name[name] for name in names), key=lambda each: self._positions[each.name])

    def starts(self, tensor: str, cuts: Collection[str]) -> list[str]:
        """Those of the `cuts` that its layer reads, earlier turns of a loop aside."""
        made_by = self.producers.get(tensor)
        last = self._positions[made_by.name] if made_by else 0
        earlier = (each for each in self.region(tensor, cuts) if self._positions[each.name] <= last)
        return [name for each in earlier for name in each.inputs if name in cuts and name != tensor]

    @cached_property
    def _by_name(self) -> dict[str, Operation]:
        return {operation.name: operation for operation in self.operations}

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {operation.name: index for index, operation in enumerate(self.operations)}

    # Conversions

    def conversions(self, tensor: str) -> list[str]:
        """`tensor`, and each earlier encoding of the same values, going back."""
        return self._back_from(tensor, lambda each: each.role is Role.CONVERT)

    def copies(self, tensor: str) -> list[str]:
        """`tensor`, and each earlier tensor that it is a plain copy of, going back."""
        return self._back_from(tensor, lambda each: Fact.COPIES in each.facts)

    def _back_from(self, tensor: str, hands_on: Callable[[Operation], bool]) -> list[str]:
        chain = [tensor]
        while (made_by := self.producers.get(chain[-1])) and hands_on(made_by):
            if made_by.outputs[0] != chain[-1] or not made_by.inputs:
                break
            chain.append(made_by.inputs[0])
        return chain

    @cached_property
    def size_factors(self) -> set[str]:
        """The floats that only set a result's size, in each of their encodings. No rounding of them is noise."""
        found = set()
        for each in self.operations:
            for at, need in each.facts.needs.items():
                if need.want is Want.SCALES and at < len(each.inputs):
                    found.update(self.conversions(each.inputs[at]))
        return found

    @cached_property
    def range_finders(self) -> set[str]:
        """The operations that only measure a tensor for the conversion that is about to quantize it."""
        found = set()
        for conversion in self.operations:
            if conversion.role is Role.CONVERT and len(conversion.inputs) > 1:
                source = conversion.inputs[0]
                for bound in conversion.inputs[1:]:
                    made_by = self.producers.get(bound)
                    path = [made_by, self.producers.get(made_by.inputs[0])] if made_by and made_by.inputs else []
                    for length, operation in enumerate(path, 1):
                        if operation and operation.inputs[:1] == (source,):
                            found |= {each.name for each in path[:length] if each}
        return found

    def is_last_encoding(self, tensor: str) -> bool:
        """Whether anything computes with the tensor, rather than only converting it."""
        if (found := self._last_encodings.get(tensor)) is None:
            found = self._last_encodings[tensor] = self._is_computed_with(tensor)
        return found

    def _is_computed_with(self, tensor: str) -> bool:
        made_by = self.producers.get(tensor)
        if made_by and made_by.name in self.range_finders:
            return False
        readers = [each for each in self.readers.get(tensor, ()) if each.name not in self.range_finders]
        converted = len(readers) == 1 and readers[0].role is Role.CONVERT and readers[0].inputs[0] == tensor
        return tensor in self.outputs or not converted

    @cached_property
    def is_coarse(self) -> bool:
        """Whether any tensor is quantized or in half precision."""
        return any(each.rounds_unseen for each in self.operations) or any(
            map(self.is_rounded, (*self.inputs, *self.stored, *self.producers))
        )

    def is_rounded(self, tensor: str) -> bool:
        return self.encoding(tensor) is not None or self.static(tensor).dtype in _HALVES

    @cached_property
    def rough_sums(self) -> dict[str, None]:
        return {name: None for name in self.activations if (found := self.encoding(name)) and found.is_rough_sum}

    def borrow(self, encodings: Mapping[str, Encoding]) -> None:
        if encodings:
            own = self.encoding
            self.encoding = lambda tensor: encodings.get(tensor) or own(tensor)

    def holds_codes(self, tensor: str) -> bool:
        encoding = self.encoding(tensor)
        return encoding is not None and encoding.held is Held.CODES

    def needs(self, tensor: str) -> tuple[str, ...]:
        encoding = self.encoding(tensor)
        return encoding.needs if encoding else ()

    def with_ranges(self, tensors: Iterable[str]) -> set[str]:
        """A layer that starts at codes also starts at the ends of their range, or it would reach back through those."""
        return {each for tensor in tensors for each in (tensor, *self.needs(tensor))}

    def is_real(self, tensor: str, values: Values) -> bool:
        return tensor in values and (is_float(values[tensor].dtype) or self.holds_codes(tensor))

    def float_type(self, tensor: str, values: Values) -> np.dtype[np.generic]:
        """The type whose rounding its reals have."""
        return np.dtype(np.float32) if self.holds_codes(tensor) else values[tensor].dtype

    def quantization(self, tensor: str, values: Values) -> Quantization:
        """Of a tensor that has an encoding."""
        encoding = self.encoding(tensor)
        assert encoding is not None
        fixed = not encoding.needs and not encoding.dynamic
        known = self._fixed if fixed else values.quantizations if isinstance(values, Run) else {}
        if tensor in known:
            return known[tensor]
        found = encoding.read(values)
        known |= {} if tensor not in self.activations and np.size(found.scale) > cores.STRETCH else {tensor: found}
        return found

    def can_clip(self, tensor: str) -> bool:
        encodings = map(self.encoding, self.conversions(tensor))
        return any(each and not each.dynamic and each.held is not Held.UNTIL_READ for each in encodings)

    def reals(self, tensor: str, values: Values) -> Array:
        """The numbers that a tensor stands for. Text and other objects go by a digest of each."""
        working.note_use(values[tensor])
        if self.holds_codes(tensor):
            return self.quantization(tensor, values).decode_narrowly(values[tensor])
        return as_numbers(values[tensor])

    def storing(self, tensor: str, reals: Array, dtype: np.dtype[np.generic]) -> Array:
        """The inverse of `reals`, for a tensor with no range of its own at run time."""
        if self.holds_codes(tensor):
            return self.quantization(tensor, {}).encode(reals, DType.of(dtype))
        return reals.astype(dtype, copy=False)

    def grid(self, tensor: str, values: Values) -> Grid | None:
        """The coarsest grid that the values have passed through since they were computed, and the tightest range."""
        is_kept = tensor in self.activations or tensor not in values or values[tensor].size <= cores.STRETCH
        known = values.grids if isinstance(values, Run) and is_kept else {}
        if tensor not in known:
            grids = [grid for each in self.conversions(tensor) if (grid := self.own_grid(each, values))]
            known[tensor] = reduce(Grid.after, grids) if grids else None
        return known[tensor]

    def has_grid(self, tensor: str, values: Values) -> bool:
        """It is much quicker than finding the grid."""

        def is_on_one(name: str) -> bool:
            is_encoded = (encoding := self.encoding(name)) is not None and encoding.held is not Held.UNTIL_READ
            return name in self.lattices or is_encoded or (is_float(values[name].dtype) and values[name].itemsize == 2)

        return any(is_on_one(each) for each in self.conversions(tensor) if each in values)

    def own_grid(self, tensor: str, values: Values) -> Grid | None:
        value, encoding = values.get(tensor), self.encoding(tensor)
        if value is None:
            return None
        if tensor in self.lattices:
            return Grid(np.asarray(self.lattices[tensor]))
        if encoding and encoding.held is not Held.UNTIL_READ:
            made_by = self.producers.get(tensor)
            tabled = made_by is not None and made_by.role in (Role.MONOTONE, Role.SOFTMAX)
            quantization, key = self.quantization(tensor, values), (tensor, value.ndim)
            is_fixed = tensor in self._fixed and tensor in self.activations and quantization.levels is None
            if not (is_fixed and (found := self._fixed_grids.get(key))):
                found = Grid.of_codes(quantization, value, dynamic=encoding.dynamic, tabled=tabled)
                self._fixed_grids |= {key: found} if is_fixed else {}
            return found
        return Grid.of_halves(value) if is_float(value.dtype) and value.itemsize == 2 else None

    # Running

    def run(
        self,
        feeds: Values,
        tensors: Iterable[str],
        *,
        forced: Values | None = None,
        shifted: Values | None = None,
        precise: bool = False,
        seed: int = 0,
    ) -> dict[str, Array]:
        """The tensors, with whatever is needed to read them as reals."""
        wanted = self._with_needs(tensors)
        known = {each: feeds[each] for each in wanted if each in feeds}
        # An output is always run, since even a constant has no value on a branch that is not taken.
        known |= {each: self.stored[each] for each in wanted if each in self.stored and each not in self.outputs}
        fetches = [each for each in wanted if each not in known]
        if fetches:
            known |= run_seeded(self.layout, feeds, fetches, forced or {}, shifted or {}, precise, seed)
        return Run(known)

    def trace(self, feeds: Values, *, forced: Values | None = None, constants: bool = False) -> dict[str, Array]:
        if forced or not constants:
            return self.run(feeds, [*self.activations, *(self.constants if constants else ())], forced=forced)
        return self.with_constants(feeds, self.activations)

    def with_constants(self, feeds: Values, tensors: Iterable[str] = ()) -> dict[str, Array]:
        if self.decoded is None:
            self.decoded = mapping.spilled(self._decoded_weights(feeds))
        values = self.run(feeds, [*tensors, *(name for name in self.constants if name not in self.decoded)])
        values |= self.decoded
        return values

    def _decoded_weights(self, feeds: Values) -> Iterator[tuple[str, Array]]:
        """Those that only convert large stored ones, a few at a time."""
        batch, size = list[str](), 0
        for name in (name for name in self.constants if name in self.producers and not self._calls):
            source = self.conversions(name)[-1]
            is_large = source in self.stored and self.stored[source].size > cores.STRETCH and self.is_rounded(source)
            if is_large and not (self.layout.is_inner(name) or self.needs(name)):
                batch, size = [*batch, name], size + self.stored[source].size
            if size > _DECODED_AT_ONCE:
                yield from self.run(feeds, batch).items()
                batch, size = [], 0
        yield from self.run(feeds, batch).items()

    def observe(
        self, feeds: Values, heads: Sequence[str], *, also: Iterable[str] = (), known: Values | None = None
    ) -> dict[str, Array]:
        """The outputs and the `heads`, from the model as it is."""
        if self.model.has_open_ends or not heads:
            return self.remembered_run(feeds, [*self.outputs, *heads], also=also, known=known)
        # Exposing a tensor can stop a runtime from making the very fusion that is wrong.
        return self.remembered_run(feeds, heads) | self.remembered_run(feeds, self.outputs)

    def remembered_run(
        self,
        feeds: Values,
        tensors: Sequence[str],
        *,
        precise: bool = False,
        also: Iterable[str] = (),
        known: Values | None = None,
    ) -> dict[str, Array]:
        """Like `run`. A sweep compares one model with many rewrites on the same inputs, and runs it once.

        The tensors in `also` are given only if it has to run. `known` tensors are not computed again.
        """
        digest = hashlib.sha1(usedforsecurity=False)
        for name, value in feeds.items():
            digest.update(f"{name} {value.dtype.num} {value.dtype.str} {value.shape}".encode())
            digest.update(repr(value.tolist()).encode() if value.dtype.kind == "O" else value.tobytes())
        runs: _Remembered = self.model.memo.setdefault(_Remembered, _Remembered())
        key = digest.digest(), tuple(tensors), precise, self._calls
        if key in runs:
            return runs[key]
        if effort.bound() <= runs.overrun.get(key, -1):
            raise effort.Overrun
        try:
            values = self.run({**feeds, **(known or {})}, [*tensors, *also], precise=precise)
        except effort.Overrun:
            runs.overrun[key] = effort.bound()
            raise
        kept = Run({name: values[name] for name in self._with_needs(tensors) if name in values})
        if (size := runs.size + sum(each.nbytes + 256 for each in kept.values())) < _REMEMBERED_BYTES:
            runs[key], runs.size = kept, size
        return values

    def _with_needs(self, tensors: Iterable[str]) -> dict[str, None]:
        return dict.fromkeys(each for tensor in tensors for each in (tensor, *self.needs(tensor)))
