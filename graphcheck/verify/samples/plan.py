"""The inputs that both models are run on."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from graphcheck.engines.recent import Recent
from graphcheck.ir import FLOATS, Array, shape_text
from graphcheck.records import record
from graphcheck.verify.interface.choosing import Input, Interface
from graphcheck.verify.interface.codes import cast
from graphcheck.verify.interface.meaning import Reading
from graphcheck.verify.interface.pairing import Pairing
from graphcheck.verify.interface.sizes import Sizes
from graphcheck.verify.interface.supplied import sizes_beside
from graphcheck.verify.options import Options
from graphcheck.verify.policy import POLICY
from graphcheck.verify.samples.domains import MAIN, Kind, Probe, Rng, Usually
from graphcheck.verify.side import Side

if TYPE_CHECKING:
    from graphcheck.verify.samples.in_use import InUse

GIVEN = "given data"
MANY_SAMPLES = 16
"""A model that can afford this many can also afford the runs of a search."""

_FEWEST_MAIN = 3
_KEPT_BYTES, _KEPT_WITH_DATA, _OF_AN_ARRAY = 2**23, 2**20, 256
_NEGATIVE, _POSITIVE = Probe(Kind.NEGATIVE), Probe(Kind.POSITIVE)


@record
class Sample:
    index: int
    group: str
    """Such as `given data`, `like the data`, `scale 1`, `scale 100`, `zeros`. Samples of a group are alike."""
    main: bool
    """Whether it is from the domain that the verdict must be conclusive on: the data and inputs like it, or with
    none, the stated or declared range, or else the model's main scale."""
    values: dict[str, Array]
    """Real values by BEFORE's input names."""
    plausible: bool = False
    """Of a probe: whether its values are no larger than real ones may be, so that half precision has to hold them."""

    def __str__(self) -> str:
        return f"sample {self.index} ({self.group})"


@record
class _Recipe:
    group: str
    probes: tuple[Probe, ...] = (MAIN,)
    """Dealt out to the inputs in turn."""
    sizes: Sizes | None = None
    landmarks: Mapping[str, Sequence[float]] = field(default_factory=dict)


def after_a_proof(count: int) -> int:
    """How many samples are still run, of that many."""
    return MANY_SAMPLES if count > MANY_SAMPLES else min(max(count // 3, 2), count)


def search_tries(count: int) -> int:
    """How many inputs a search may try, for a model that gets that many samples."""
    return 0 if count <= _FEWEST_MAIN else min(count * (6 if count >= MANY_SAMPLES else 3), POLICY.search_tries)


def affordable_samples(before: Side, interface: Interface) -> int:
    """Fewer for a model that is costly to run, which has more elements to show a fault in anyway."""
    width = sum(math.prod(spec.shape) for spec in interface.specs.values())
    cost = sum(value.size for value in before.stored.values()) + (width + 500) * len(before.operations)
    return 8 if cost > 2_000_000 else MANY_SAMPLES if cost > 200_000 else 40


def samples(pairing: Pairing, options: Options, count: int, *, proved: bool = False) -> Iterator[Sample]:
    """About `count` samples (all the given data in any case), made one at a time, the main ones first.

    A `proved` pair need not show that its outputs vary, and is most likely to part where values overflow.
    """
    interface = pairing.interface
    given = interface.given
    fewest = 1 if proved else _FEWEST_MAIN
    probes = _probes(interface, count - max(fewest, (count + 1) // 2), extremes_first=proved)
    # Given samples may all be equal, so two like them are always added.
    made = max(count - len(probes) - len(given), min(count, fewest) - 1 if given else 1)
    main = [_Recipe(GIVEN)] * len(given) + [_Recipe(_main_group(interface))] * made
    in_use = _in_use(pairing, options) if not proved else None
    for index, recipe in enumerate([*main, *probes]):
        if in_use and index < len(main) and (used := in_use.sample(index)):
            yield Sample(index, used[0], True, dict(used[1]))
            continue
        values = _draw(interface, recipe, options.seed, index, given[index] if index < len(given) else {})
        yield Sample(index, recipe.group, index < len(main), values)
    # These come last, so that no other sample depends on AFTER's constants.
    if count > _FEWEST_MAIN and (landmarks := _new_landmarks(pairing)):
        recipe, first = _Recipe("around AFTER's constants", landmarks=landmarks), len(main) + len(probes)
        for index in range(first, first + max(1, count // 10)):
            yield Sample(index, recipe.group, False, _draw(interface, recipe, options.seed, index, {}))


def kept_if_small(plan: Callable[[], Iterator[Sample]]) -> Callable[[], Iterator[Sample]]:
    """A check goes through the plan many times, and drawing a small sample takes as long as running it."""
    kept: list[Sample] = []

    def again() -> Iterator[Sample]:
        if kept:
            yield from kept
            return
        drawn, size, most = [], 0, _KEPT_BYTES
        for sample in plan():
            most = _KEPT_WITH_DATA if sample.group == GIVEN else most  # Data is quick to read again, and may be long.
            size += sum(each.nbytes + _OF_AN_ARRAY for each in sample.values.values()) + _OF_AN_ARRAY
            drawn += [sample] * (size <= most)
            yield sample
        kept[:] = drawn if size <= most else ()

    return again


def _in_use(pairing: Pairing, options: Options) -> "InUse | None":
    """Each pass over the samples would otherwise make the earlier calls again."""
    if not (pairing.interface.fed_back and options.lifelike) or pairing.interface.given:
        return None
    from graphcheck.verify.samples.in_use import InUse

    made: Recent[InUse] = pairing.before.memo.setdefault(InUse, Recent(most=2))
    return made.get((id(pairing), options.seed), lambda: InUse(pairing, options.seed))


def given_sample(interface: Interface, seed: int, index: int) -> Sample:
    """One of the user's own, with the inputs that it lacks drawn."""
    return Sample(index, GIVEN, True, _draw(interface, _Recipe(GIVEN), seed, index, interface.given[index]))


def _main_group(interface: Interface) -> str:
    groups = {spec.domain.group for spec in interface.specs.values()}
    ranked = ("like the data", "stated range", "declared range", "scale 1")
    return next((group for group in ranked if group in groups), "usual values")


def _probes(interface: Interface, room: int, *, extremes_first: bool) -> list[_Recipe]:
    """The most telling ways to leave the main samples that the domains allow. With room to spare they repeat."""
    if room <= 0:
        return []
    specs = interface.specs.values()
    landmarks = {spec.name: marks for spec in specs if (marks := _admitted(spec, spec.landmarks))}
    constants = [_Recipe("around constants", landmarks=landmarks)] if landmarks else []
    sized = [_Recipe(_sizes_text(interface, sizes), sizes=sizes) for sizes in interface.other_sizes(1 + room // 6)]

    def answered(group: str, *probes: Probe) -> list[_Recipe]:
        answering = sum(any(map(spec.domain.answers, probes)) for spec in specs)
        return [_Recipe(group, probes)] if answering >= len(probes) else []

    def scales(*factors: float) -> list[_Recipe]:
        return [each for scale in factors for each in answered(f"scale {scale:g}", Probe(Kind.SCALED, scale))]

    ties, negative = answered("ties", Probe(Kind.TIES)), answered("negative", _NEGATIVE)
    unusual = [_Recipe("unusual settings", (Probe(Kind.UNUSUAL),))] * any(isinstance(s.domain, Usually) for s in specs)
    first = (100, 1e4, 1e-3, 1e-5) if extremes_first else (1e-3, 100)
    ordered = [
        *unusual,
        *scales(*first),
        *constants,
        *sized[:1],
        *unusual,
        *negative,
        *ties,
        *answered("positive", _POSITIVE),
        *answered("zeros", Probe(Kind.ZEROS)),
        *answered("opposite signs", _POSITIVE, _NEGATIVE),
        *answered("opposite signs", _NEGATIVE, _POSITIVE),
        *sized[1:],
        *scales(*(each for each in (0.03, 10, 1e-5, 1e4) if each not in first)),
    ]
    return [*ordered, *[*unusual, *constants, *ties, *scales(1e-3, 100), *constants] * 2][:room]


def _sizes_text(interface: Interface, sizes: Sizes) -> str:
    changed = dict.fromkeys(size for name, size in sizes.items() if size != interface.specs[name].shape)
    return "shape " + " and ".join(map(shape_text, changed))


def _admitted(spec: Input, landmarks: Sequence[float]) -> list[float]:
    """The landmarks and their neighbours on both sides, as far as they lie in the input's domain."""
    marks = np.array(landmarks, np.float64)
    near = np.where(marks == 0, 1, np.abs(marks)) * np.array([[0], [0], [-1e-3], [1e-3], [-0.03], [0.03]]) + marks
    if spec.dtype not in FLOATS:
        near = np.rint(marks) + np.array([[0], [-1], [1]])
    return list(near[spec.domain.admits(near)])


def _new_landmarks(pairing: Pairing) -> dict[str, list[float]]:
    found = {}
    for link in pairing.inputs:
        spec = pairing.interface.specs[link.before]
        marks = Reading(pairing.after_flow, link.after, spec.dtype, spec.shape).landmarks()
        if admitted := _admitted(spec, [mark for mark in marks if mark not in spec.landmarks]):
            found[spec.name] = admitted
    return found


def _draw(interface: Interface, recipe: _Recipe, seed: int, index: int, given: Mapping[str, Array]) -> dict[str, Array]:
    values, probes = {}, cycle(recipe.probes)
    sizes = recipe.sizes or sizes_beside(given, {n: s.shape for n, s in interface.specs.items()}, interface.symbols)
    for name, spec in interface.specs.items():
        if name in given:
            values[name] = given[name]
            continue
        rng = np.random.default_rng([seed % 2**64, index, zlib.crc32(name.encode(errors="replace"))])
        probe = next(probes) if any(map(spec.domain.answers, recipe.probes)) else MAIN
        probe = MAIN if probe.kind is Kind.UNUSUAL and not isinstance(spec.domain, Usually) else probe
        values[name] = spec.draw(rng, sizes[name], probe, index)
        if name in recipe.landmarks:
            values[name] = cast(_sprinkled(rng, values[name], recipe.landmarks[name], spec), spec.dtype)
    return values


def _sprinkled(rng: Rng, values: Array, landmarks: Sequence[float], spec: Input) -> Array:
    """Only a few elements move where the user stated the domain, so that the sample stays typical of it."""
    share = max(0.05 if spec.stated else 0.7, 2 / max(values.size, 1))
    return np.where(rng.random(values.shape) < share, rng.choice(landmarks, values.shape), values)
