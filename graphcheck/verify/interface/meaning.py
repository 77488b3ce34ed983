"""Reads what an input means from what the model does with it, and failing that from its name."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphcheck.engines.facts import Fact, Port, Role
from graphcheck.ir import FLOATS, INTEGERS, Array, DType, Shape, split_name
from graphcheck.ir.dtypes import COMPLEX
from graphcheck.verify.interface.flow import Flow, Use
from graphcheck.verify.policy import POLICY
from graphcheck.verify.samples import domains
from graphcheck.verify.samples.domains import Domain, Fixed, Interval, Usually

_MAX_LANDMARKS = 32

_PIXELS = Interval(0, 255, "pixels")
_COUNT = Interval(1, 4, "counts", whole=True, is_setting=True)
_KEEP_ALL = Fixed(1, "1, so that dropout keeps everything")
_DROP_NOTHING = Fixed(0, "0, so that dropout keeps everything")
_NOT_TRAINING = Fixed(0, "false: not training")
_RATE = Fixed(domains.SAMPLE_RATE, f"{domains.SAMPLE_RATE}, a sample rate")

_INFERENCE_BY_NAME: dict[str, Fixed] = {
    r"keep_?prob\w*|keep_rate|\w*dropout_keep": _KEEP_ALL,
    r"drop(out)?_?(rate|prob\w*|ratio)": _DROP_NOTHING,
    r"(is_?)?train(ing)?(_?(phase|mode|flag))?|(learning_)?phase(_train)?": _NOT_TRAINING,
    r"(is_?)(test(ing)?|inference|eval)": Fixed(1, "true: not training"),
}
_SETTINGS_BY_NAME: dict[str, Domain] = {**_INFERENCE_BY_NAME, r"sampl(e|ing)_?rate|sr": _RATE}
_FLOAT_SETTINGS_BY_NAME: dict[str, Domain] = {
    r"thresh(old)?s?": domains.Threshold(),
    r"factor|ratio|decay|momentum|temperature": Interval(0.5, 0.8, "fractions", is_setting=True),
    r"size|width|height": Interval(16, 32, "sizes", whole=True, is_setting=True),
}


def is_named(tensor: str, pattern: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", split_name(tensor)[0]).lower()
    return bool(re.search(rf"(^|[/_.])({pattern})(_?\d+|_ph|_placeholder|/input|/placeholder)?$", words))


def inference_value(tensor: str) -> float | None:
    """What a setting of that name is when the model is not training."""
    return next((fixed.value for pattern, fixed in _INFERENCE_BY_NAME.items() if is_named(tensor, pattern)), None)


@dataclass
class Reading:
    """One input and what is done with it."""

    flow: Flow
    name: str
    dtype: DType
    shape: Shape
    default: Array | None = None

    @cached_property
    def uses(self) -> list[Use]:
        return self.flow.uses(self.name)

    @property
    def is_small(self) -> bool:
        return self.shape is None or (len(self.shape) <= 1 and math.prod(size or 5 for size in self.shape) <= 4)

    def is_named(self, pattern: str) -> bool:
        return is_named(self.name, pattern)

    def domain(self) -> Domain:
        """Before it is fitted to what its readers need. Baselines of version 1 were recorded on it."""
        if self.dtype is DType.string:
            return self.text(self.flow.model.discovery.words())
        if self.known:
            return self.known
        general = self.general()
        if named := self._by_name():
            return Usually(named, general, "going by its name")
        return general if self.default is None else Usually(domains.Default(self.default), general)

    @cached_property
    def known(self) -> Domain | None:
        """Its domain, if the model leaves no doubt of it."""
        indices = self.indices(lambda use: self.rows(use, lambda tensor: self.flow.static(tensor).shape))
        return self._decoded() or self._dropout() or indices or self._read_as_named()

    def general(self) -> Domain:
        """Its domain, whatever its name."""
        is_real = self.dtype in FLOATS | COMPLEX
        return self._reals() if is_real else domains.Switch() if self.dtype is DType.bool else self._integers()

    def _by_name(self) -> Domain | None:
        """A name only chooses the main values."""
        if not self.is_small:
            return domains.Mask() if self.is_named(r"\w*mask") else self._counts_by_name()
        return self._named(_SETTINGS_BY_NAME) or (
            self._named(_FLOAT_SETTINGS_BY_NAME) if self.dtype in FLOATS else self._counts_by_name()
        )

    def _counts_by_name(self) -> Domain | None:
        return _COUNT if self.dtype in INTEGERS and self.is_named(r"len(gth)?s?|size|count|steps") else None

    def _read_as_named(self) -> Domain | None:
        """What its name says, where the model bears that out, so that no other value is meant to work."""
        if not self.is_small and any(map(self._shuts_out, self.uses)):
            return domains.Mask()
        named = self._by_name()
        if isinstance(named, domains.Mask):
            return named if any(map(self._masks, self.uses)) else None
        if named in _INFERENCE_BY_NAME.values():
            trains = any(each.role is Role.RANDOM or Fact.TRAINS in each.facts for each in self.flow.operations)
            return named if trains else None
        return named if any(use.meaning is Port.SIZE for use in self.uses) else None

    def _shuts_out(self, use: Use) -> bool:
        """Whether 0 and 1 become 0 and a mask, as in (1 - x) * -1e4. That needs no name."""
        for factor in map(self.flow.numbers, use.others if Fact.MULTIPLIES in use.facts else ()):
            ends = (
                sorted(factor[0] * (use.offset + use.gain * np.arange(2)))
                if factor is not None and factor.size == 1
                else (0, 1)
            )
            return bool(ends[0] <= -POLICY.mask and ends[1] == 0)
        return False

    def _masks(self, use: Use) -> bool:
        """Whether it is taken for a truth value, or makes something so large that it shuts out all else."""
        made = (self.flow.static(tensor).dtype for tensor in (*use.operation.outputs[:1], self.name))
        factors = map(self.flow.numbers, use.others if Fact.MULTIPLIES in use.facts else ())
        return DType.bool in made or any(each is not None and np.abs(each).max() >= POLICY.mask for each in factors)

    def _named(self, table: dict[str, Domain]) -> Domain | None:
        return next((domain for pattern, domain in table.items() if self.is_named(pattern)), None)

    def _decoded(self) -> Domain | None:
        meanings = {self.flow.model.discovery.meaning(self.name), *(use.meaning for use in self.uses)}
        if Port.PADDING in meanings:
            return domains.Padding()
        return domains.Audio() if Port.AUDIO in meanings else _RATE if Port.SAMPLE_RATE in meanings else None

    def _dropout(self) -> Domain | None:
        """Dropout is floor(keep + uniform) or uniform >= rate."""
        for use in self.uses if self.is_small and self.dtype in FLOATS else ():
            if use.meaning is Port.DROP_RATE:
                return _DROP_NOTHING
            if len(use.others) != 1 or use.others[0] not in self.flow.noise:
                continue
            readers = [reader for tensor in use.operation.outputs for reader, _ in self.flow.readers.get(tensor, ())]
            if use.operation.role is Role.COMPARE:
                keeps_below = (Fact.IS_LESS in use.facts) == bool(use.port)
            elif any(Fact.FLOORS in reader.facts for reader in readers):
                keeps_below = True
            else:
                continue
            return _KEEP_ALL if use.input_for(float(keeps_below)) > 0.5 else _DROP_NOTHING
        return None

    def indices(self, rows_of: Callable[[Use], int | None]) -> Interval | None:
        spans = [sorted((use.input_for(0), use.input_for(rows - 1))) for use in self.uses if (rows := rows_of(use))]
        if not spans or self.dtype is DType.bool:
            return None
        low, high = max(span[0] for span in spans), min(span[1] for span in spans)
        if self.dtype in FLOATS and any(abs(use.gain) != 1 for use in self.uses):
            return Interval(low, max(low, high), "scaled indices")
        lowest, highest = (-math.inf, math.inf) if self.dtype in FLOATS else _limits(self.dtype)
        low = max(math.ceil(low), lowest)
        return Interval(low, max(low, min(math.floor(high), highest)), "indices", whole=True)

    def rows(self, use: Use, shape_of: Callable[[str], Shape]) -> int | None:
        """The length of the table that the use looks up, if it does."""
        operation = use.operation
        if use.meaning is Port.CLASS:
            depth = self.flow.numbers(operation.inputs[1])
            return None if depth is None else int(depth[0])
        if use.meaning not in (Port.INDEX, Port.INDEX_TUPLE):
            return None
        table = shape_of(operation.inputs[1 - use.port])
        axis = operation.attrs.get("axis", 0)
        if not table or not -len(table) <= axis < len(table):
            return 2
        return min(size or 2 for size in table) if use.meaning is Port.INDEX_TUPLE else table[axis] or 2

    @property
    def is_divisor(self) -> bool:
        return any(not use.offset and use.meaning is Port.DIVISOR for use in self.uses)

    def _reals(self) -> Domain:
        positive = any(self._needs_positive(use) for use in self.uses)
        tame = self.name in self.flow.steers_loops
        return domains.Reals(positive, self.is_divisor, tame, self._usual_range())

    def _usual_range(self) -> Interval | None:
        for use in self.uses:
            if use.facts.domain:
                low, high = sorted(map(use.input_for, use.facts.domain))
                return Interval(low, high)
        return _PIXELS if self._is_pixels() else None

    def _needs_positive(self, use: Use) -> bool:
        if use.meaning is Port.BASE:
            exponent = self.flow.numbers(use.others[0])
            return exponent is None or bool((exponent % 1).any())
        return Fact.NEEDS_POSITIVE in use.facts and use.gain > 0 and use.input_for(0) > -5

    def _is_pixels(self) -> bool:
        """Whether the model's own preprocessing brings 0..255 to around zero."""
        if self.shape is not None and len(self.shape) < 3:
            return False
        return any(
            1 / 300 < use.gain < 1 / 50 or (use.gain == 1 and -135 < use.offset < -95)
            for use in self.uses
            if not self.flow.step(use)
        )

    def _integers(self) -> Domain:
        lowest, highest = _limits(self.dtype)
        sizes = any(use.meaning is Port.SIZE for use in self.uses)
        if self.is_small and any(use.operation.role is Role.MOVE and not self.flow.step(use) for use in self.uses):
            return Interval(1, 2, "sizes", whole=True, is_setting=True)
        if sizes or self.name in self.flow.steers_loops:
            return _COUNT
        if self.name in self.flow.steers_lookups and not any(Fact.CONFINES in use.facts for use in self.uses):
            return Interval(0, 3, "parts of indices", whole=True, nonzero=self.is_divisor)
        if self.dtype is DType.uint8 or (self._is_pixels() and highest > 255):
            return Interval(0, 255, whole=True, nonzero=self.is_divisor)
        if self.dtype.numpy.itemsize == 1:
            return Interval(lowest, highest, whole=True, nonzero=self.is_divisor)
        return domains.Integers(lowest, highest, self.is_divisor)

    def text(self, own: Iterable[bytes]) -> Domain:
        meanings = {use.meaning for use in self.uses}
        if Port.WAV_FILE in meanings:
            return domains.Recording()
        if Port.NUMBER_AS_TEXT in meanings:
            return domains.Words([str(number).encode() for number in range(-20, 21)], "numbers as text")
        words = [*own, b"the", b"Quick", b"fox", b"42", "café".encode()]
        splits = any(Fact.SPLITS_TEXT in operation.facts for operation in self.flow.operations)
        return domains.Words(words, "the model's own words and some others", 6 if splits else 1)

    def landmarks(self) -> list[float]:
        """The values of the input at which a comparison with a constant changes its answer."""
        found = {use.input_for(mark) for use in self.uses for mark in self._marks(use)}
        for use in self.uses:
            if Fact.DROPS_SIGN in use.facts:
                inner = [each.input_for(mark) for each in self._uses_after(use) for mark in self._marks(each)]
                found |= {use.input_for(sign * mark) for mark in inner for sign in (-1, 1)}
        return sorted(sorted(filter(math.isfinite, found), key=abs)[:_MAX_LANDMARKS])

    def own_ranges(self) -> Iterator[tuple[float, float]]:
        """The ranges that the model shows it to be meant for, by normalising it or by clipping it on both sides."""
        if usual := self._usual_range():
            yield usual.low, usual.high
        for use in (use for use in self.uses if not self.flow.step(use)):
            marks = list(self._marks(use)) if use.operation.role is Role.COMPARE and len(use.others) != 1 else []
            ends = marks if len(marks) == 2 else (-1, 1) if use.offset and abs(use.gain) != 1 else ()
            if ends:
                yield min(map(use.input_for, ends)), max(map(use.input_for, ends))
        if len(bounds := self._one_sided_bounds()) == 2:
            yield min(bounds), max(bounds)

    def clip(self, use: Use) -> tuple[float, float] | None:
        """The range that the use clips it to, by itself or with the operation after it."""
        if Fact.CLIPS not in use.facts:
            return None
        marks = list(self._marks(use))
        later = [each for each in self._uses_after(use) if not self.flow.step(each)]
        if len(marks) == len(later) == 1 and Fact.CLIPS in later[0].facts:
            marks += map(later[0].input_for, self._marks(later[0]))
        ends = sorted(map(use.input_for, marks))
        return (ends[0], ends[1]) if len(ends) == 2 else None

    def _one_sided_bounds(self) -> list[float]:
        """A clip may be written as a maximum and then a minimum."""
        firsts = (use for use in self.uses if use.operation.role is Role.COMPARE and len(use.others) == 1)
        for use in firsts:
            later = [each.input_for(mark) for each in self._uses_after(use) for mark in self._marks(each)]
            return [use.input_for(mark) for mark in (*self._marks(use), *later)]
        return []

    def _uses_after(self, use: Use) -> Sequence[Use]:
        return self.flow.uses(use.operation.outputs[0])

    def _marks(self, use: Use) -> Iterator[float]:
        yield from use.facts.kinks
        if use.operation.role is not Role.COMPARE:
            return
        for numbers in map(self.flow.numbers, use.others):
            if numbers is not None:
                yield from (mark for mark in np.unique(numbers)[:_MAX_LANDMARKS].tolist() if abs(mark) < 1e9)


def _limits(dtype: DType) -> tuple[int, int]:
    limits = np.iinfo(dtype.numpy)
    return int(limits.min), int(limits.max)
