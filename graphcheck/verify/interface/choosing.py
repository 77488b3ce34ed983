"""A model's interface: what is fed and fetched, and the type, shape and domain of each input."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace
from functools import cache, cached_property
from itertools import islice
from typing import TypeVar

import numpy as np

from graphcheck import limits
from graphcheck.engines.facts import Fact
from graphcheck.engines.model import Model, Values
from graphcheck.engines.recent import Recent
from graphcheck.errors import GraphcheckError
from graphcheck.ir import FLOATS, Array, DType, Shape, shape_text
from graphcheck.ir.dtypes import COMPLEX, OBJECTS
from graphcheck.ops.static import fits
from graphcheck.records import record
from graphcheck.verify.interface import codes
from graphcheck.verify.interface.ends import Ends, find_ends, quoted, resolve
from graphcheck.verify.interface.fitting import arguments_among, fitted, points
from graphcheck.verify.interface.flow import Flow
from graphcheck.verify.interface.lengths import Lengths
from graphcheck.verify.interface.meaning import Reading
from graphcheck.verify.interface.ranges import declared_domain
from graphcheck.verify.interface.recurrence import fed_back
from graphcheck.verify.interface.shapes import ShapeSearch
from graphcheck.verify.interface.sizes import Shapes, Sizes, Symbols
from graphcheck.verify.interface.supplied import Given, Supplied, like
from graphcheck.verify.options import Options
from graphcheck.verify.samples.domains import (
    MAIN,
    Domain,
    Fixed,
    Integers,
    Interval,
    Mask,
    Probe,
    Rng,
    Size,
    Switch,
    Usually,
)
from graphcheck.verify.samples.resampling import LikeData, NearScalar, WholeRows
from graphcheck.verify.samples.stored import Stored

T = TypeVar("T")

_A_LENGTH = Fixed(1, "what the lengths of the other inputs add up to")


@record
class Input:
    name: str
    dtype: DType
    """Of its real values: float32 for a quantized input."""
    shape: Size
    """That of the main samples."""
    domain: Domain
    stated: bool = False
    """Whether the user's data or range gave the domain."""
    landmarks: tuple[float, ...] = ()
    """The values at which a comparison in the model changes its answer."""
    read: Domain | None = None
    """If the user's data gave the domain, the one that the model alone would have."""
    unfitted: Domain | None = None
    """The domain that baselines of version 1 were recorded on, if it may be another."""
    main: Domain | None = None
    """Where in the domain the main values lie, if `lifelike` has found that."""

    def draw(self, rng: Rng, shape: Size, probe: Probe = MAIN, turn: int = 0) -> Array:
        limits.check_tensor(shape, self.dtype.numpy.itemsize, f"the input {self.name!r}")
        values = (self.main if self.main and probe == MAIN else self.domain).draw(rng, shape, probe, turn)
        if self.dtype in COMPLEX and values.dtype.kind != "c":
            values = values + 1j * self.domain.draw(rng, shape, probe, turn)
        return codes.cast(np.asarray(values), self.dtype)

    @property
    def is_mask(self) -> bool:
        domain = self.read or self.domain
        return isinstance(domain.usual if isinstance(domain, Usually) else domain, Mask)

    def __str__(self) -> str:
        if self.main and self.domain.is_open:
            return f"{self.dtype}{shape_text(self.shape)}, {self.main}, and other scales"
        return f"{self.dtype}{shape_text(self.shape)}, {self.domain}" + f": {self.main}" * bool(self.main)


@record
class Interface:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    notes: tuple[str, ...]
    """What was chosen rather than stated."""
    specs: Mapping[str, Input]
    given: Given
    """The samples of the user's data, as real values."""
    expected: Mapping[str, Sequence[Stored]] = field(default_factory=dict)
    """What that data holds for outputs."""
    runs: Callable[[], bool] = field(default=lambda: True, repr=False)
    """Whether the model works on the main shapes. Finding out may take a run."""
    _others: Iterator[Sizes] = field(default=iter(()), repr=False)
    symbols: Symbols | None = None
    scope: tuple[str, ...] = ()
    """What the samples are confined to, though the user and the model are not, in words."""
    unranked: tuple[str, ...] = ()
    """The inputs whose rank nobody has stated."""
    fed_back: Mapping[str, str] = field(default_factory=dict)
    """For each input that takes what an output gave on the call before, that output."""
    completed: Callable[[Values], Values] = field(default=lambda values: values, repr=False)
    """Fills in the inputs that only repeat the sizes of others."""
    _found: list[Sizes] = field(default_factory=list, repr=False)

    @property
    def is_typical(self) -> bool:
        """Whether the main samples are known to be like the model's real inputs."""
        known = (each.main is not None and each.main.meets_statistics for each in self.specs.values())
        return bool(self.given) or all(known)

    def other_sizes(self, count: int) -> list[Sizes]:
        """Up to `count` other sizes of the free dimensions on which the model works. Finding one may take a run."""
        self._found.extend(islice(self._others, max(0, count - len(self._found))))
        return self._found[:count]


def choose_ends(model: Model, options: Options) -> Ends:
    """Only the names of the inputs and outputs, which takes no run."""
    return _request(model, options).ends


def choose_interface(model: Model, options: Options, narrowed: Shapes | None = None) -> Interface:
    """`narrowed` has shapes to use in place of the model's own, such as those that another model fixes."""
    request = _request(model, options)
    return request.interfaces.get(tuple((narrowed or {}).items()), lambda: _interface(request, narrowed or {}))


def allowed_shapes(model: Model, options: Options, narrowed: Shapes) -> dict[str, Shape]:
    """Of the inputs, as the model and the user leave them. It takes no run."""
    return _stated_shapes(_request(model, options), narrowed)


class _Request:
    """What has been worked out for a model from options that say the same of its interface."""

    def __init__(self, model: Model, options: Options) -> None:
        self.model, self.options = model, options
        self.data = Supplied(model, options)
        self.interfaces: Recent[Interface] = Recent(most=4)

    @cached_property
    def ends(self) -> Ends:
        options = self.options
        inputs = [*options.inputs, *self.data.inputs]
        return find_ends(self.model, inputs, options.outputs, options.also_fed, options.also_fetched)

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.model, self.ends.inputs, self.ends.outputs)

    def by_input(self, stated: Mapping[str, T], what: str) -> dict[str, T]:
        resolved = {resolve(self.model, name, "input"): value for name, value in stated.items()}
        if strays := [name for name in resolved if name not in self.ends.inputs]:
            raise GraphcheckError(
                f"a {what} is given for {quoted(strays)}, but the inputs are {quoted(self.ends.inputs)}; "
                "to feed it, list it in --inputs (with pytest, --graphcheck-inputs)"
            )
        return resolved


def _request(model: Model, options: Options) -> _Request:
    tables = options.shapes, options.ranges, options.dims, options.likely_sizes
    stated = [[(name, tuple(value)) for name, value in each.items()] for each in tables]
    ends = options.inputs, options.outputs, options.also_fed, options.also_fetched
    key = tuple(map(tuple, (*ends, *stated, [options.data])))
    requests: Recent[_Request] = model.memo.setdefault(_Request, Recent(most=4))
    return requests.get(key, lambda: _Request(model, options))


def _interface(request: _Request, narrowed: Shapes) -> Interface:
    model, ends = request.model, request.ends
    shapes = _stated_shapes(request, narrowed)
    given = request.data.samples(shapes, reals=True)
    typical = given.typical()
    readings = _readings(request, shapes, typical)
    specs = _read_inputs(request, readings, shapes, typical)
    unstated = [reading for name, reading in readings.items() if not specs[name].stated]
    arguments = arguments_among(unstated, ends.outputs)
    symbols = Symbols(model, shapes, request.options.dims)
    lengths = Lengths(request.flow, unstated)
    specs |= {name: replace(specs[name], domain=_A_LENGTH, unfitted=None) for name in lengths.uses}

    def feeds(sizes: Sizes) -> dict[str, Array]:
        rng = np.random.default_rng(0)
        drawn = {name: codes.to_stored(model, name, specs[name].draw(rng, size)) for name, size in sizes.items()}
        return lengths.completed(drawn)

    def search(shapes: Shapes, *, settled: bool = False) -> ShapeSearch:
        def run(sizes: Sizes) -> object:
            return arguments.run(feeds(sizes)) if arguments and not settled else model.run(feeds(sizes), ends.outputs)

        knobs = [name for name, spec in specs.items() if spec.domain.is_setting]
        return ShapeSearch(model, shapes, symbols, ends.outputs, knobs, run, request.options.likely_sizes)

    of_data = {name: value.shape for name, value in typical[0].items()} if typical else {}
    recurrent = fed_back(request.flow, ends.inputs, ends.outputs)
    caches = {name: output for name, output in recurrent.items() if None in ((shapes | of_data)[name] or ())[1:]}

    def reads_cache(sizes: Sizes) -> bool:
        try:
            returned = model.run(feeds(sizes), ends.outputs)
        except GraphcheckError:
            return False
        return any(returned[out].size > math.prod(sizes[name]) for name, out in caches.items() if out in returned)

    sizes = (first := search(shapes | of_data)).main(reads_cache if caches else None)
    symbols = Symbols(model, shapes, request.options.dims, first.symbols.sums)
    for name, domain in arguments.choices(feeds(sizes), lambda name: specs[name].domain).items() if arguments else ():
        specs[name] = replace(specs[name], domain=domain)
    for reading in filter(points, unstated):
        domain = fitted(reading, lambda tensor: request.flow.shape_on(feeds(sizes), tensor))
        specs[reading.name] = replace(specs[reading.name], domain=domain)
    for name, spec in specs.items():
        declared = declared_domain(request.flow, name, lambda: feeds(sizes), own=True) if spec.domain.is_open else None
        specs[name] = replace(spec, shape=sizes[name])
        specs[name] = replace(specs[name], domain=declared, unfitted=None) if declared else specs[name]
    specs |= _settled_switches(request, specs, lambda: feeds(sizes))
    inferred = [
        f"chose the shape {shape_text(sizes[name])} for {name!r}"
        for name, shape in (shapes | of_data).items()
        if (shape is None or None in shape[1:]) and name not in recurrent
    ]
    by_rows = {name: _batch_only(shapes[name], size) for name, size in of_data.items()}
    others = search(shapes | by_rows, settled=True).others(sizes)
    runs = cache(lambda: search(shapes, settled=True).accepts(sizes))
    notes = (*ends.notes, *inferred, *request.data.notes(ends.outputs, given))
    expected = request.data.expected(ends.outputs)
    # An input with no declared rank keeps the one that was found, and its last size, which weights usually fix.
    ranked = {name: _opened(sizes[name]) if shape is None else shape for name, shape in shapes.items()}
    symbols = symbols.within(ranked)
    scope = (f"the data in batches of {rows:,} rows",) if (rows := given.rows_at_a_time) else ()
    unranked = tuple(name for name, shape in shapes.items() if shape is None)
    found = Interface(ends.inputs, ends.outputs, notes, specs, given, expected, runs, others, symbols, scope, unranked)
    return replace(found, fed_back=recurrent, completed=lengths.completed)


def _opened(size: Size) -> Shape:
    return (*[None] * (len(size) - 1), *size[-1:]) if len(size) > 1 else (None,) * len(size)


def _batch_only(declared: Shape, size: Size) -> Shape:
    """Data shows what one row looks like, so only the number of rows is free."""
    return (None, *size[1:]) if declared and declared[0] is None else size


def _stated_shapes(request: _Request, narrowed: Shapes) -> dict[str, Shape]:
    shapes = {name: request.model.discovery.shape(name) for name in request.ends.inputs} | dict(narrowed)
    for name, stated in request.by_input(request.options.shapes, "shape").items():
        shape = tuple(None if size is None or size < 0 else size for size in stated)
        declared = shapes[name]
        if declared is not None and len(declared) == len(shape):
            shape = tuple(ours if size is None else size for size, ours in zip(shape, declared, strict=True))
        if not fits(declared, tuple(size or 0 for size in shape)):
            raise GraphcheckError(
                f"the shape {shape_text(shape)} is given for {name!r}, which takes only {shape_text(declared)}"
            )
        shapes[name] = shape
    return Symbols(request.model, shapes, request.options.dims).settled()


def _readings(request: _Request, shapes: Shapes, given: Given) -> dict[str, Reading]:
    model, supplied, readings = request.model, request.data.inputs, {}
    for name, shape in shapes.items():
        dtype = codes.real_dtype(model, name) or (DType.of(given[0][name].dtype) if name in supplied else None)
        if dtype is None or dtype in OBJECTS - {DType.string}:
            raise GraphcheckError(
                f"{model.label}: no values can be made for the input {name!r}, whose type is {dtype or 'unknown'}; "
                "give --data or other --inputs (with pytest, --graphcheck-data or --graphcheck-inputs)"
            )
        shape = given[0][name].shape if name in supplied else shape
        readings[name] = Reading(request.flow, name, dtype, shape, request.ends.defaults.get(name))
    return readings


def _as_described(model: Model, name: str, own: Domain) -> Domain:
    """Python code may hide what an input means. Then the other model shows that, or else the example does."""
    example = model.discovery.example(name)
    if example is None or not (model.is_opaque or isinstance(own, Integers)):
        return own
    if model.described_by:
        with suppress(GraphcheckError, KeyError):
            return choose_interface(model.described_by[0], Options()).specs[model.described_by[1][name]].domain
    if not (isinstance(own, Integers) and example.size):
        return own
    return Interval(min(int(example.min()), 0), max(int(example.max()), 1), "like the example", whole=True)


def _read_inputs(request: _Request, readings: Mapping[str, Reading], shapes: Shapes, given: Given) -> dict[str, Input]:
    ranges = request.by_input(request.options.ranges, "range")
    specs, supplied = {}, request.data.inputs
    for name, reading in readings.items():
        dtype, domain, read = reading.dtype, fitted(reading, lambda tensor: request.flow.static(tensor).shape), None
        domain = _as_described(request.model, name, domain)
        if name in ranges:
            domain = _stated_range(reading, *ranges[name], domain)
        elif name in supplied:
            domain, read = like(given, name, dtype, domain, has_other_inputs=len(shapes) > 1), domain
        stated = name in ranges or name in supplied
        unfitted = None if stated else reading.domain()
        if read and len(readings) > 1 and WholeRows.suits(stacked := np.stack([each[name] for each in given])):
            domain, unfitted = WholeRows(stacked), domain
        specs[name] = Input(name, dtype, (), domain, stated, tuple(reading.landmarks()), read, unfitted)
    if len(given) == 1 and all(isinstance(each.domain, LikeData) and not each.domain.varies for each in specs.values()):
        scalars = [name for name, value in given[0].items() if value.size == 1 and specs[name].dtype in FLOATS]
        for name in scalars:
            if not Reading(request.flow, name, specs[name].dtype, shapes[name]).domain().is_setting:
                specs[name] = replace(specs[name], domain=NearScalar(float(given[0][name].item())))
    return specs


def _stated_range(reading: Reading, low: float, high: float, read: Domain) -> Domain:
    name, dtype = reading.name, reading.dtype
    if dtype is DType.string or not (math.isfinite(high - low) and low <= high):
        raise GraphcheckError(f"the range {low:g},{high:g} for {name!r} must be of finite numbers, the lower first")
    whole = dtype not in FLOATS | COMPLEX
    if whole:
        lowest, highest = (0, 1) if dtype is DType.bool else (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
        if max(math.ceil(low), lowest) > min(math.floor(high), highest):
            raise GraphcheckError(f"the range {low:g},{high:g} for {name!r} holds no value of its type, {dtype}")
        low, high = max(math.ceil(low), lowest), min(math.floor(high), highest)
    setting = read.is_setting or low == high
    return Interval(low, high, "", whole, whole and reading.is_divisor, setting, "stated range")


def _settled_switches(request: _Request, specs: Mapping[str, Input], feeds: Callable[[], Values]) -> dict[str, Input]:
    names = [name for name, spec in specs.items() if isinstance(spec.domain, Switch) and math.prod(spec.shape) == 1]
    if not names:
        return {}
    from graphcheck.verify.interface.switches import settled_switches

    trains = any(Fact.TRAINS in operation.facts for operation in request.flow.operations)
    settled = {}
    for name, domain in settled_switches(request.flow, names, feeds(), request.ends.outputs).items():
        unfitted = (
            specs[name].unfitted if specs[name].dtype is not DType.bool else Fixed(0, "false") if trains else None
        )
        settled[name] = replace(specs[name], domain=domain, unfitted=unfitted)
    return settled
