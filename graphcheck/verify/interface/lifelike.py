"""Chooses main samples that keep a network in its own regime: pictures, at the offset and scale that it is made for."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from graphcheck.engines.model import Model, Values
from graphcheck.engines.recent import Recent
from graphcheck.errors import GraphcheckError
from graphcheck.ir import FLOATS, Array
from graphcheck.verify.interface import codes, norm_fit
from graphcheck.verify.interface.choosing import Input, Interface
from graphcheck.verify.interface.flow import Flow
from graphcheck.verify.interface.norms import first_norms
from graphcheck.verify.interface.pairing import Pairing, with_part_of_range, without_declared_range
from graphcheck.verify.interface.ranges import sharing
from graphcheck.verify.policy import POLICY
from graphcheck.verify.samples.domains import MAIN, Calibrated, Domain, Interval, Reals, channel_axis
from graphcheck.verify.samples.pictures import Pictures, Texture
from graphcheck.verify.samples.structured import Around
from graphcheck.verify.side import Side

_FULL_CONTRAST, _LOW_CONTRAST = 4.5, 7
"""The span of a range in standard deviations: that of photographs, and one whose ends are rarely reached."""
_OWN_BOUNDS = (-1, 1, 6)
"""Where activations saturate by themselves."""
_FEWEST_TRIES, _MOST_TRIES, _VALUES_TRIED = 3, 16, 1024
_PARTS = [2 ** (-halves / 2) for halves in range(1, 7)]


def with_lifelike_inputs(pairing: Pairing, earlier: Mapping[str, Pictures] | None = None) -> Pairing:
    """The domains stay, and with them what the probes may try. `earlier` fits outlast the batch norms."""
    planned = pairing.unconfined or pairing.interface
    for name, own in planned.specs.items():
        fitted = (own.domain == Reals() and (earlier or {}).get(name)) or _fitted(pairing.before, planned, name)
        domain = pairing.interface.specs[name].domain
        if isinstance(domain, Calibrated) and fitted and not _holds(domain, fitted):
            pairing = without_declared_range(pairing, name)
        spec = pairing.interface.specs[name]
        main: Domain | None = None
        if isinstance(spec.domain, Calibrated) and fitted:
            main = _inside(spec.domain, fitted)
        elif isinstance(spec.domain, Calibrated):
            with suppress(GraphcheckError):  # AFTER fails, which its own runs report.
                calibration = _Calibration(pairing, spec)
                if part := calibration.own_part(spec.domain):
                    pairing = with_part_of_range(pairing, name, part)
                main = calibration.pictures(part or spec.domain) or part
        else:
            main = fitted or (_pictures(spec.domain) if channel_axis(spec.shape) is not None else None)
        if main:
            spec = replace(spec, main=main)
            interface = replace(pairing.interface, specs={**pairing.interface.specs, name: spec})
            pairing = replace(pairing, interface=interface, described=pairing.described | {name: str(spec)})
    return pairing


def _is_plain(domain: Domain) -> bool:
    return isinstance(domain, Reals) and not (domain.positive or domain.nonzero or domain.tame)


def _pictures(domain: Domain | None) -> Pictures | None:
    """Where the domain has its main values, if it leaves their pattern free."""
    if isinstance(domain, Reals) and _is_plain(domain):
        return _pictures(domain.usual) if domain.usual else Pictures()
    if isinstance(domain, Around):
        return Pictures(domain.centre, domain.spread)
    if isinstance(domain, Interval) and not (domain.nonzero or domain.is_setting):
        low, high = domain.low, domain.high
        return Pictures(low / 2 + high / 2, high / 4 - low / 4, low, high, whole=domain.whole)
    return None


def _others(interface: Interface) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    return {name: spec.draw(rng, spec.shape) for name, spec in interface.specs.items()}


def fits_of(model: Model, interface: Interface) -> dict[str, Pictures]:
    return {name: fitted for name in interface.specs if (fitted := _fitted(model, interface, name))}


def _fitted(before: Model, interface: Interface, name: str) -> Pictures | None:
    """From BEFORE alone, for an input of which nothing else is known."""
    spec = interface.specs[name]
    if spec.dtype not in FLOATS or spec.domain != Reals() or 0 in spec.shape:
        return None

    def fit() -> Pictures | None:
        flow = Flow(before, interface.inputs, interface.outputs)
        if not (norms := first_norms(flow, name)):
            return None
        others = _others(interface)

        def feeds(values: Array) -> Values:
            return {each: codes.to_stored(before, each, reals) for each, reals in (others | {name: values}).items()}

        return norm_fit.fit(flow, norms, spec.shape, feeds)

    fits: Recent[Pictures | None] = before.memo.setdefault(_fitted, Recent())
    return fits.get((name, interface.inputs, interface.outputs, *map(str, interface.specs.values())), fit)


def _holds(declared: Calibrated, fitted: Pictures) -> bool:
    """Whether a range of AFTER's can have been measured on the inputs that BEFORE was trained on."""
    centre, reach = float(fitted.centre), 2 * float(fitted.spread)
    shared = min(declared.high, centre + reach) - max(declared.low, centre - reach)
    return shared >= POLICY.least_range * 2 * reach and declared.high - declared.low <= POLICY.widest_range * 2 * reach


def _inside(declared: Calibrated, fitted: Pictures) -> Pictures:
    """The fit, drawn in from the ends of the range as far as photographs are."""
    low, high = declared.low, declared.high
    spread = min(float(fitted.spread), (high - low) / _FULL_CONTRAST)
    centre = min(max(float(fitted.centre), low + spread), high - spread)
    return replace(fitted, centre=centre, spread=spread, low=max(low, fitted.low), high=min(high, fitted.high))


class _Calibration:
    """With no statistics, AFTER's inner ranges tell what it was calibrated on."""

    def __init__(self, pairing: Pairing, spec: Input) -> None:
        self._pairing, self._spec = pairing, spec
        ends = [link.after for link in pairing.inputs], [link.after for link in pairing.outputs]
        self._after, self._others = Side(pairing.after, *ends), _others(pairing.interface)

    def _clipped(self, domain: Domain, tensors: Sequence[str]) -> float:
        """The largest share of one of the tensors that its range cuts off."""
        return max(self._shares(domain, tensors).values(), default=0)

    def _shares(self, domain: Domain, tensors: Sequence[str]) -> dict[str, float]:
        spec, rng = self._spec, np.random.default_rng(0)
        tries = min(max(_FEWEST_TRIES, _VALUES_TRIED // (math.prod(spec.shape) or 1)), _MOST_TRIES)
        drawn = ({spec.name: replace(spec, domain=domain).draw(rng, spec.shape, MAIN)} for _ in range(tries))
        shares = [dict(_clipping(self._after, self._pairing.feeds(self._others | each)[1], tensors)) for each in drawn]
        return {name: sum(each.get(name, 0) for each in shares) / tries for name in shares[0]}

    def own_part(self, declared: Calibrated) -> Calibrated | None:
        """A range that a loop's later turns share was measured on them too, so the input is drawn in until they fit.

        It never gets less than BEFORE alone would give it, and no other range has a say, so a narrow one still shows.
        """
        pairing, least = self._pairing, _LOW_CONTRAST / (declared.high - declared.low)
        name = next((link.after for link in pairing.inputs if link.before == self._spec.name), None)
        if not name or least >= 1 or declared.clamps:
            return None
        ours = Flow(pairing.before, pairing.before_inputs, pairing.interface.outputs)
        is_looped = any(any(map(ours.layout.has_turns, use.operation.outputs)) for use in ours.uses(self._spec.name))
        tensors, zero = sharing(pairing.after_flow, name, lambda: pairing.feeds(self._others)[1], unrolled=is_looped)
        below, above = declared.low - zero, declared.high - zero
        for share in (1, *(each for each in _PARTS if each > least), max(least, _PARTS[-1])) if tensors else ():
            part = Calibrated(zero + share * below, zero + share * above, is_part=True)
            if self._clipped(part, tensors) <= POLICY.rare_clipping or share == least:
                return part if share < 1 else None
        return None

    def pictures(self, declared: Calibrated) -> Pictures | None:
        """None stands for white noise. That is the mildest choice, so a range that is too narrow for it still shows."""
        span, is_image = declared.high - declared.low, channel_axis(self._spec.shape) is not None
        may_be_normal = _LOW_CONTRAST < span < POLICY.widest_normal and not declared.centre
        if not (is_image or may_be_normal):
            return None
        tensors = _computed_ranges(self._after)
        shares, clipped = self._shares(declared, tensors), partial(self._clipped, tensors=tensors)
        on_noise, normal = (
            max(shares.values(), default=0),
            Pictures(0.0, 1.0, declared.low, declared.high, Texture.WHITE),
        )
        # Many normal values span more than few do, and the noise is then larger than they were.
        for name, share in self._shares(normal, tensors).items() if may_be_normal and on_noise else ():
            if shares.get(name, 0) > max(POLICY.rare_clipping, POLICY.relieved * share):
                return normal
        choices = [
            Pictures(declared.centre, span / contrast, declared.low, declared.high, texture)
            for contrast, texture in (
                (_FULL_CONTRAST, Texture.PHOTOGRAPHIC),
                (_LOW_CONTRAST, Texture.PHOTOGRAPHIC),
                (_LOW_CONTRAST, Texture.GRAINY),
            )
            if is_image
        ]
        return next((each for each in choices if clipped(each) <= on_noise + POLICY.rare_clipping), None)


def _computed_ranges(after: Side) -> list[str]:
    """The tensors with a fixed range, but for the input's own."""
    computed = set[str]()
    for operation in after.operations:
        if not operation.facts.hands_on or not computed.isdisjoint(operation.inputs):
            computed.update(name for name in operation.outputs if name in after.follows_values)
    return [name for name in after.follows_values if name in computed and after.can_clip(name)]


def _clipping(after: Side, feeds: Values, tensors: Sequence[str]) -> Iterator[tuple[str, float]]:
    """For each of the tensors, the share of its values at an end of its range."""
    values = after.trace(feeds) if tensors else {}
    for name in (name for name in tensors if name in values and values[name].size):
        if grid := after.grid(name, values):
            reals = after.reals(name, values)
            ends = grid.saturated(reals)
            for bound in _OWN_BOUNDS:
                ends &= np.abs(reals - bound) > grid.spacing
            yield name, float(ends.mean())
