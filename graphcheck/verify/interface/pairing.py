"""Which inputs and outputs of AFTER stand for which of BEFORE."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from graphcheck.engines.model import Encoding, Model, Values
from graphcheck.engines.naming import agree, are_different_formats, by_key, by_name, by_shape, squeezed
from graphcheck.errors import GraphcheckError, InvalidModelError
from graphcheck.ir import FLOATS, INTEGERS, Array, Shape, shape_text
from graphcheck.records import record
from graphcheck.verify.interface import codes
from graphcheck.verify.interface.choosing import Interface, choose_ends, choose_interface
from graphcheck.verify.interface.ends import Ends, find_ends, quoted
from graphcheck.verify.interface.flow import Flow
from graphcheck.verify.interface.meaning import Reading
from graphcheck.verify.interface.ranges import declared_domain, suits
from graphcheck.verify.options import Options
from graphcheck.verify.samples.domains import Calibrated, Kind, Probe

_TO_BEFORE = {"nchw": (0, 2, 3, 1), "nhwc": (0, 3, 1, 2)}


class LostInterface(InvalidModelError):
    """AFTER lacks an input or output of BEFORE, or needs an input that BEFORE does not. That is a finding."""


@record
class Link:
    """A tensor of BEFORE and the tensor of AFTER that holds the same real values."""

    before: str
    after: str
    axes: tuple[int, ...] | None = None
    """`after.transpose(axes)` is in BEFORE's layout."""
    is_twin: bool = field(default=False, compare=False)
    """Whether the two also stand in the same place of the same graph."""

    def stacked(self) -> "Link":
        """The same for tensors with one more leading axis."""
        return replace(self, axes=self.axes and (0, *(axis + 1 for axis in self.axes)))


@record
class Pairing:
    before: Model
    after: Model
    inputs: tuple[Link, ...]
    """An input that AFTER has dropped because no output needs it has no link."""
    outputs: tuple[Link, ...]
    before_inputs: tuple[str, ...]
    """All that are fed to BEFORE."""
    described: dict[str, str]
    """Each of those with its type, shape and domain, for `Result.inputs`."""
    interface: Interface
    """BEFORE's, narrowed to the sizes and ranges that AFTER fixes."""
    notes: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()
    """Says which outputs AFTER lacks. The others can still be compared."""
    scope: tuple[str, ...] = ()
    """The sizes and ranges that AFTER confines the inputs to, in words."""
    doubts: tuple[str, ...] = ()
    """The samples of BEFORE's that AFTER cannot take, where that is not the custom."""
    unconfined: Interface | None = None
    """The interface before it was narrowed to a range of AFTER's, if it was."""

    def feeds(self, values: Values) -> tuple[dict[str, Array], dict[str, Array]]:
        """A sample's real values as each model takes them: under its names, in its layout, type and encoding."""
        values = self.interface.completed(values)
        before = {name: codes.to_stored(self.before, name, values[name]) for name in self.before_inputs}
        return before, {link.after: self._for_after(link, values, before) for link in self.inputs}

    @cached_property
    def borrowed(self) -> tuple[dict[str, Encoding], dict[str, Encoding]]:
        """For each model, the outputs whose codes only the other explains. Callers read both in that one way."""
        ends = [(link.before, link.after) for link in self.outputs]
        ours = codes.borrowed(self.before, self.after, ends)
        return ours, codes.borrowed(self.after, self.before, [each[::-1] for each in ends])

    @cached_property
    def _raw_inputs(self) -> set[Link]:
        """Those whose codes only one model explains. Callers give both the same."""
        return {
            link
            for link in self.inputs
            if codes.borrowed(self.before, self.after, [(link.before, link.after)])
            or codes.borrowed(self.after, self.before, [(link.after, link.before)])
        }

    def _for_after(self, link: Link, values: Values, stored: Values) -> Array:
        is_raw = link in self._raw_inputs
        reals = (stored if is_raw else values)[link.before]
        if link.axes:
            reals = reals.transpose(np.argsort(link.axes))
        shape = self.after.static(link.after).shape
        if shape is not None and len(shape) != reals.ndim and squeezed(shape) == squeezed(reals.shape):
            reals = reals.reshape([size or 0 for size in shape])
        return reals if is_raw else codes.to_stored(self.after, link.after, reals)

    @property
    def scalable(self) -> list[str]:
        """The float inputs that nothing is known to bound."""
        specs, large = self.interface.specs.values(), Probe(Kind.SCALED, 100)
        return [spec.name for spec in specs if spec.domain.is_open and spec.domain.answers(large)]

    @cached_property
    def after_flow(self) -> Flow:
        return Flow(self.after, [link.after for link in self.inputs], [link.after for link in self.outputs])


class Matched(NamedTuple):
    """What can be said of the two interfaces without a run."""

    ends: Ends
    inputs: tuple[Link, ...]
    outputs: tuple[Link, ...]
    lost: tuple[str, ...]
    narrowed: Mapping[str, Shape]
    """The shapes of the inputs of which AFTER says more than BEFORE."""
    notes: Sequence[str]


def match_ends(before: Model, after: Model, options: Options) -> Matched:
    ends = choose_ends(before, options)
    _check_containers(before, after, ends)
    matcher = _Matcher(before, after, options)
    outputs, lost = matcher.outputs(ends)
    ends = replace(ends, outputs=tuple(link.before for link in outputs))
    if ends.stand_in and ends.inputs and not matcher.reads(ends.inputs, outputs):
        # AFTER has folded away the constant that would have been fed, as it may.
        matcher.check([], outputs)
        return Matched(replace(ends, inputs=()), (), outputs, lost, {}, ())
    inputs = matcher.inputs(ends, outputs)
    matcher.check(inputs, outputs)
    for link in (each for each in inputs if each.before in ends.defaults):
        ours, theirs = ends.defaults[link.before], after.discovery.default(link.after)
        if theirs is not None and not np.array_equal(ours, theirs):
            raise LostInterface(f"the default of the input {link.before!r} is {ours!s} before and {theirs!s} after")
    narrowed = {link.before: shape for link in inputs if (shape := matcher.narrowed(link)) is not None}
    return Matched(ends, inputs, outputs, lost, narrowed, matcher.notes)


def _check_containers(before: Model, after: Model, ends: Ends) -> None:
    for name in {**before.containers, **after.containers}:
        ours, theirs = (each.containers.get(name) for each in (before, after))
        is_used = not {*ends.inputs, *ends.outputs}.isdisjoint(ours.tensors if ours else [name])
        kinds = [textwrap.shorten(each.kind, 200) if each else "tensor" for each in (ours, theirs)]
        if is_used and after.find(name) and (ours and ours.kind) != (theirs and theirs.kind):
            raise LostInterface(f"{name!r} is of the type {kinds[0]} before, and {kinds[1]} after")


def container_limits(model: Model) -> tuple[str, ...]:
    return tuple(each.limit for each in model.containers.values() if each.limit)


def pair(before: Model, after: Model, options: Options, matched: Matched | None = None) -> Pairing:
    ends, inputs, outputs, lost, narrowed, notes = matched or match_ends(before, after, options)
    if ends.stand_in and not ends.inputs and choose_ends(before, options).inputs:
        return Pairing(before, after, (), outputs, (), {}, Interface((), ends.outputs, (), {}, ()), lost=lost)
    interface = choose_interface(before, options, narrowed)
    if narrowed and not interface.runs() and choose_interface(before, options).runs():
        sizes = ", ".join(f"{shape_text(shape)} for {name!r}" for name, shape in narrowed.items())
        raise LostInterface(f"{after.label} takes only {sizes}, on which {before.label} does not run")
    pairing = Pairing(before, after, inputs, outputs, interface.inputs, {}, interface, (*interface.notes, *notes), lost)
    pairing = _with_declared_ranges(_with_fixed_sizes(pairing, narrowed, choose_interface(before, options)))
    described = {name: str(spec) for name, spec in pairing.interface.specs.items()}
    return replace(pairing, described=described, scope=(*pairing.scope, *container_limits(before)))


def _with_fixed_sizes(pairing: Pairing, narrowed: Mapping[str, Shape], planned: Interface) -> Pairing:
    """Says which of the sizes that BEFORE and the user planned were not tried."""
    plan = [{name: spec.shape for name, spec in planned.specs.items()}, *planned.other_sizes(3 * bool(narrowed))]
    fixed = {name: shape for name, shape in narrowed.items() if not all(agree(shape, sizes[name]) for sizes in plan)}
    scope = tuple(f"{name!r} of the shape {shape_text(shape)}" for name, shape in fixed.items())
    if not (fixed and pairing.before.keeps_free_sizes and pairing.after.keeps_free_sizes):
        return replace(pairing, scope=scope)
    flags = " ".join(f"--shape {name}={','.join(map(str, pairing.interface.specs[name].shape))}" for name in fixed)
    doubt = (
        f"{pairing.after.label} takes only {' and '.join(scope)}, so the other sizes that {pairing.before.label} takes "
        f"were not compared; if that is meant, give {flags}"
    )
    return replace(pairing, scope=scope, doubts=(doubt,))


def _with_declared_ranges(pairing: Pairing) -> Pairing:
    """A calibrated AFTER is only meant to hold in the range that it quantizes an input to."""
    specs, scope, notes = dict(pairing.interface.specs), list(pairing.scope), list(pairing.notes)

    @cache
    def feeds() -> tuple[Values, Values]:
        rng = np.random.default_rng(0)
        return pairing.feeds({name: spec.draw(rng, spec.shape) for name, spec in specs.items()})

    for link in pairing.inputs:
        spec = specs[link.before]
        if not (spec.dtype in FLOATS and spec.domain.is_open):
            continue
        declared = declared_domain(pairing.after_flow, link.after, lambda: feeds()[1], own=False)
        if declared is None:
            continue
        flow = Flow(pairing.before, pairing.before_inputs, pairing.interface.outputs)
        words = _range_words(link.before, declared)
        takes_floats = pairing.after.static(link.after).dtype in FLOATS
        if suits(
            declared, Reading(flow, link.before, spec.dtype, spec.shape), (lambda: feeds()[0]) if takes_floats else None
        ):
            specs[link.before] = replace(spec, domain=declared)
            scope.append(words)
        else:
            notes.append(_unsuited(words))
    unconfined = pairing.interface if len(scope) > len(pairing.scope) else None
    interface = replace(pairing.interface, specs=specs)
    return replace(pairing, interface=interface, scope=tuple(scope), notes=tuple(notes), unconfined=unconfined)


def without_declared_range(pairing: Pairing, name: str) -> Pairing:
    """Takes back what `pair` made of an input's range, which has turned out not to suit BEFORE."""
    declared = pairing.interface.specs[name].domain
    assert pairing.unconfined
    assert isinstance(declared, Calibrated)
    words, specs = _range_words(name, declared), {**pairing.interface.specs, name: pairing.unconfined.specs[name]}
    scope, notes = tuple(each for each in pairing.scope if each != words), (*pairing.notes, _unsuited(words))
    return replace(pairing, interface=replace(pairing.interface, specs=specs), scope=scope, notes=notes)


def with_part_of_range(pairing: Pairing, name: str, part: Calibrated) -> Pairing:
    """The verdict says where the main samples lie."""
    declared = pairing.interface.specs[name].domain
    assert isinstance(declared, Calibrated)
    scope = (each for each in pairing.scope if each != _range_words(name, declared))
    return replace(pairing, scope=(*scope, _range_words(name, part)))


def _range_words(name: str, declared: Calibrated) -> str:
    return f"{name!r} from {declared.low:.4g} to {declared.high:.4g}"


def _unsuited(words: str) -> str:
    return f"AFTER quantizes {words}, which is not the range that BEFORE is made for"


class _Matcher:
    def __init__(self, before: Model, after: Model, options: Options) -> None:
        layout = options.layout
        if layout and layout.lower() not in _TO_BEFORE:
            raise GraphcheckError(f"the layout must be nchw or nhwc, not {layout!r}")
        self._before, self._after, self._options = before, after, options
        self._axes = _TO_BEFORE[layout.lower()] if layout else None
        self._across = are_different_formats(before, after)
        self.notes: list[str] = []

    def outputs(self, ends: Ends) -> tuple[tuple[Link, ...], tuple[str, ...]]:
        """Those that AFTER has, and what to say of the others."""
        after = self._after
        own = after.outputs or (find_ends(after).outputs if self._across else ())
        found = self._match(ends.outputs, ends.outputs, own, "output")
        lost = [name for name in ends.outputs if name not in found]
        if not found:
            raise self._lost(lost, "output")
        links = tuple(self._link(name, found[name]) for name in ends.outputs if name in found)
        return links, (str(self._lost(lost, "output")),) if lost else ()

    def inputs(self, ends: Ends, outputs: Sequence[Link]) -> tuple[Link, ...]:
        after, fetched = self._after, [link.after for link in outputs]
        own = after.inputs or (find_ends(after, (), fetched).inputs if self._across else ())
        read = self._before.discovery.tensors_read(ends.inputs, ends.outputs)
        needed = [name for name in ends.inputs if name in read]
        found = self._match(ends.inputs, needed, own, "input")
        if lost := [name for name in needed if name not in found]:
            raise self._lost(lost, "input", self._later_start(ends, outputs))
        return tuple(self._link(name, found[name]) for name in ends.inputs if name in found)

    def reads(self, names: Sequence[str], outputs: Sequence[Link]) -> bool:
        """Whether AFTER has these tensors and its outputs depend on them."""
        fed = [tensor for name in names if (tensor := self._after.find(name))]
        return len(fed) == len(names) and set(fed) <= self._after.discovery.tensors_read(
            fed, [link.after for link in outputs]
        )

    def _match(self, names: Sequence[str], needed: Sequence[str], own: Sequence[str], role: str) -> dict[str, str]:
        keyed = by_key(self._before, self._after, names, role)
        found = {name: match for name, match in keyed.items() if match}
        unkeyed, spare = (
            [each for each in side if each not in taken] for side, taken in ((names, keyed), (own, found.values()))
        )
        rest = self._match_unkeyed(unkeyed, [name for name in needed if name not in keyed], spare, role)
        return found | {name: match for name, match in rest.items() if role == "output" or match not in found.values()}

    def _match_unkeyed(
        self, names: Sequence[str], needed: Sequence[str], own: Sequence[str], role: str
    ) -> dict[str, str]:
        found = by_name(self._before, self._after, names, own)
        declared = self._before.inputs if role == "input" else self._before.outputs
        if self._across:
            found = self._without_coincidences(found, own)
        elif not self._after.has_open_ends:
            offered = [*own, *(each for each in found.values() if self._after.discovery.default(each) is not None)]
            found = {name: match for name, match in found.items() if match in offered or name not in declared}
        left = [name for name in needed if name not in found]
        spare = [each for each in own if each not in found.values()]
        if not (left and spare and self._across):
            return found
        stated = self._options.inputs if role == "input" else self._options.outputs
        # The order of what was discovered in a graph is an accident.
        ours = bool(stated) or (bool(declared) and self._before.has_ordered_ends)
        placed = by_shape(left, spare, self._fit, (ours, bool(self._after.outputs) and self._after.has_ordered_ends))
        if placed is None:
            raise GraphcheckError(
                f"cannot tell which {role}s belong together: {_listing(self._before, names)}, and "
                f"{_listing(self._after, own)}; give them the same names in both models"
            )
        self.notes += [f"matched the {role} {name!r} with {each!r} by shape" for name, each in placed.items()]
        return found | placed

    def _without_coincidences(self, found: Mapping[str, str], own: Sequence[str]) -> dict[str, str]:
        """Converters number their results afresh, and may leave an output's name on a tensor before the last."""
        spare = [each for each in own if each not in found.values()]

        def is_coincidence(name: str, match: str) -> bool:
            if match not in own and len(found) == len(own):
                return any(self._fit(name, each) for each in spare)
            return not self._fit(name, match) and any(self._fit(name, each) for each in own)

        return {name: match for name, match in found.items() if not is_coincidence(name, match)}

    def _fit(self, name: str, other: str) -> bool:
        shapes_agree = agree(self._before.static(name).shape, self._shape(self._link(name, other)))
        return shapes_agree and self._types_agree(name, other)

    def _types_agree(self, name: str, other: str) -> bool:
        types = {codes.real_dtype(self._before, name), codes.real_dtype(self._after, other)}
        stored_alike = self._before.static(name).dtype is self._after.static(other).dtype
        return stored_alike or len(types - {None}) < 2 or types <= FLOATS or types <= INTEGERS

    def _link(self, name: str, other: str) -> Link:
        if not self._axes:
            return Link(name, other)
        shapes = (self._after.static(other).shape, self._before.static(name).shape)
        rank = next((len(shape) for shape in shapes if shape is not None), None)
        return Link(name, other, self._axes if rank == 4 else None)

    def _shape(self, link: Link) -> Shape:
        """AFTER's, in BEFORE's layout."""
        shape = self._after.static(link.after).shape
        return tuple(shape[axis] for axis in link.axes) if shape and link.axes else shape

    def _later_start(self, ends: Ends, outputs: Sequence[Link]) -> str:
        """A way out, where AFTER was cut to start at tensors inside BEFORE."""
        starts = self._after.discovery.needed_inputs((), [link.after for link in outputs])
        if all(map(self._before.find, starts)) and not set(starts) <= set(ends.inputs):
            return f"; to compare from where it starts, give --inputs {','.join(starts)}"
        return ""

    def _lost(self, names: Sequence[str], role: str, hint: str = "") -> LostInterface:
        own: Sequence[str] = self._after.inputs if role == "input" else self._after.outputs
        if (ours := self._before.entry_point) and (theirs := self._after.entry_point):
            keys = {tensor: key for key, tensor in ours.side(role).items()}
            names, own = [keys.get(name, name) for name in names], list(theirs.side(role))
        listed = f"; its {role}s are {quoted(own)}" if own else ""
        return LostInterface(f"{self._after.label} has lost the {role} {quoted(names)}{hint or listed}")

    def check(self, inputs: Sequence[Link], outputs: Sequence[Link]) -> None:
        after, fed, fetched = self._after, [link.after for link in inputs], [link.after for link in outputs]
        for problem in after.problems(fed, fetched):
            raise InvalidModelError(f"{after.label}: {problem.removeprefix(f'{after.label}: ')}")
        if new := after.discovery.needed_inputs(fed, fetched):
            raise LostInterface(f"{after.label} needs the input {quoted(new)}, which {self._before.label} does not")
        for link in inputs:
            if not self._types_agree(link.before, link.after):
                raise LostInterface(self._contrast(link))

    def _contrast(self, link: Link) -> str:
        return (
            f"{self._after.label} takes {self._after.static(link.after)} for the input {link.before!r}, "
            f"where {self._before.label} takes {self._before.static(link.before)}"
        )

    def narrowed(self, link: Link) -> Shape:
        """The shape that both models take, if it says more than BEFORE's own."""
        ours, theirs = self._before.static(link.before).shape, self._shape(link)
        if theirs is None or (ours is not None and self._across and _same_but_for_ones(ours, theirs)):
            return None
        if not agree(ours, theirs):
            raise self._mismatch(link, ours, theirs)
        both = theirs if ours is None else tuple(a if b is None else b for a, b in zip(ours, theirs, strict=True))
        return None if both == ours else both

    def _mismatch(self, link: Link, ours: Shape, theirs: Shape) -> GraphcheckError:
        if self._axes and agree(ours, self._after.static(link.after).shape):
            return GraphcheckError(f"both models take {shape_text(ours)} for {link.before!r}; leave out --layout")
        for layout, axes in _TO_BEFORE.items():
            if not self._axes and theirs and len(theirs) == 4 and agree(ours, tuple(theirs[axis] for axis in axes)):
                return GraphcheckError(f"{self._contrast(link)}; if that change is meant, give --layout {layout}")
        return LostInterface(self._contrast(link))


def _same_but_for_ones(ours: Shape, theirs: Shape) -> bool:
    """Converters give a scalar the shape [1], and pad others to rank 4."""
    if ours is None or theirs is None or len(ours) == len(theirs) or None in ours:
        return False
    return squeezed(ours) == squeezed(theirs)


def _listing(model: Model, names: Sequence[str]) -> str:
    return f"{model.label} has " + ", ".join(f"{name!r} {model.static(name)}" for name in names)
