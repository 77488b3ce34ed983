"""Finds sizes for the dimensions that a model leaves open, by static inference where it tells and by running."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice

from graphcheck.engines.model import Model
from graphcheck.engines.naming import agree
from graphcheck.errors import GraphcheckError, InvalidModelError, LimitError
from graphcheck.ir import Dims, Shape, shape_text
from graphcheck.verify.interface.sizes import Shapes, Sizes, Slot, Symbols

_USUAL = (32, 64, 28, 224, 128, 256, 96, 16, 8, 48, 160, 192, 299, 227, 300, 320, 416, 512, 3, 4, 2)
_RANKS = (2, 4, 3, 1, 5, 0)
_MAX_TRIALS = 48
_MAX_ELEMENTS = 2**24


class ShapeSearch:
    """`run` tries the model on inputs of given sizes. `scalars` are the inputs that are more likely knobs.

    The `likely` sizes are tried first.
    """

    def __init__(
        self,
        model: Model,
        shapes: Shapes,
        symbols: Symbols,
        outputs: Sequence[str],
        scalars: Iterable[str],
        run: Callable[[Sizes], object],
        likely: Shapes,
    ) -> None:
        self._model, self._declared, self._outputs, self._run = model, dict(shapes), outputs, run
        self._scalars, self.symbols = set(scalars), symbols.within(shapes)
        self._failure = ""
        self._inference = model.shape_inference(shapes, outputs) if self._open(shapes) else None
        are_declared = all(name in likely and agree(shape, likely[name]) for name, shape in shapes.items())
        self._first = [_filled({name: likely[name] for name in shapes}, {})] if are_declared else []
        if self._inference and self._first:
            self._inference.take_as_meant(*self._first)

    def _allows(self, shapes: Shapes) -> bool:
        if any(shape and math.prod(size or 1 for size in shape) > _MAX_ELEMENTS for shape in self._open(shapes)):
            return False
        return self._inference is None or self._inference.allows(shapes)

    def _open(self, shapes: Shapes) -> list[Shape]:
        return [shapes[name] for name, shape in self._declared.items() if shape is None or None in shape]

    def _works(self, sizes: Sizes) -> bool:
        """For sizes that inference has just allowed."""
        return bool(self._inference and self._inference.complete) or self._runs(sizes)

    def _runs(self, sizes: Sizes) -> bool:
        try:
            self._run(sizes)
        except (InvalidModelError, LimitError) as error:
            self._failure = self._failure or str(error).removeprefix(f"{self._model.label}: ")
            return False
        except GraphcheckError:
            pass  # No other shape would help, and the real run will say so.
        return True

    def main(self, reads_cache: Callable[[Sizes], bool] | None) -> Sizes:
        """For a model with a cache of free length, `reads_cache` says whether it runs and gives back a longer one."""
        if not self._open(self._declared):
            return _filled(self._declared, {})
        # No size mends a conflict that is there while all of them are open.
        attempts = self._attempts() if self._allows(self._declared) else ()
        allowed = (each for each in attempts if self._allows(each[0]))
        for sizes, symbols in islice(allowed, _MAX_TRIALS):
            if self._works(sizes):
                better = (
                    filter(lambda each: reads_cache(each[0]), self._with_a_past(sizes, symbols)) if reads_cache else ()
                )
                sizes, self.symbols = next(iter(better), (sizes, symbols))
                return sizes
        if self._unsure:
            raise self._cannot_infer(self._unsure)
        return self._batch_of_one

    def _with_a_past(self, sizes: Sizes, symbols: Symbols) -> Iterator[tuple[Sizes, Symbols]]:
        """Fused attention takes sizes that do not add up for a first call, and then never reads its cache.

        With a past, it may take only one row, or only one token.
        """
        yield sizes, symbols
        related = [symbols, *self.symbols.with_a_sum()]
        singles = sorted(self.symbols.free, key=lambda each: each.slots[0][1])
        for change in ({}, *({each: 1} for each in singles)):
            for each in (each for each in related if each.has_sums and set(change) <= set(each.free)):
                if each.allow(tied := each.tied(sizes, change)) and self._allows(tied):
                    yield tied, each

    @property
    def _unsure(self) -> Shapes:
        return {name: shape for name, shape in self._declared.items() if shape is None or None in shape[1:]}

    @property
    def _batch_of_one(self) -> Sizes:
        return self.symbols.tied(_filled(self._declared, dict.fromkeys(_slots(self._declared), 1)))

    def _attempts(self) -> Iterator[tuple[Sizes, Symbols]]:
        """Distinct sizes, each with the relations that they were made by."""
        own, seen = self.symbols, set[frozenset[object]]()
        guesses = (sizes for shapes in self._ranked() for sizes in self._guesses(shapes))
        for number, guess in enumerate(chain(self._first, guesses)):
            # Also as they are, since some files give one name to sizes that differ.
            tried = chain(
                [(own.tied(guess), own), (guess, own)], () if number > len(self._first) else self._related(guess)
            )
            for sizes, symbols in tried:
                if (key := frozenset(sizes.items())) not in seen and symbols.allow(sizes):
                    seen.add(key)
                    yield sizes, symbols

    def _related(self, guess: Sizes) -> Iterator[tuple[Sizes, Symbols]]:
        """A decoder may call `past + sequence` by a name of its own, or `past + 1` though its sequence is free."""
        own = self.symbols
        yield from ((each.tied(guess), each) for each in own.with_a_sum())
        yield from ((own.tied(guess, {each: 1}), own) for each in own.free if own.has_sums and each.slots[0][1])

    def _cannot_infer(self, unsure: Shapes) -> GraphcheckError:
        listed = ", ".join(f"{name!r} {shape_text(shape)}" for name, shape in unsure.items())
        stated = [
            f"{name}={','.join(str(size or 'N') for size in shape or ('N', '...'))}" for name, shape in unsure.items()
        ]
        command, plugin = (" ".join(f"{flag} {each}" for each in stated) for flag in ("--shape", "--graphcheck-shape"))
        cause = f" ({self._failure})" if self._failure else ""
        cause = f" with {self.symbols.stated}{cause}" if self.symbols.stated else cause
        return GraphcheckError(
            f"{self._model.label}: no shape was found for the input {listed} on which the model runs{cause}; "
            f"give {command} (with pytest, {plugin})"
        )

    def _ranked(self) -> Iterator[Shapes]:
        """The shapes with a rank for each input, the likeliest first."""
        options = {name: self._ranks_of(name) for name, shape in self._declared.items() if shape is None}
        for choice in range(max(map(len, options.values()), default=1)):
            shapes = dict(self._declared)
            for name, ranked in options.items():
                start = 0 if name in self._scalars and choice < 2 else choice
                fitting = (dims for dims in (*ranked[start:], *ranked[:start]) if self._allows(shapes | {name: dims}))
                shapes[name] = next(fitting, None)
            if None not in shapes.values():
                yield shapes

    def _ranks_of(self, name: str) -> list[Dims]:
        hinted = self._inference.reshaped_to(name) if self._inference else None
        ranked: list[Dims] = [(None,) * rank for rank in ((0, 1) if name in self._scalars else ()) + _RANKS]
        ranked = list(dict.fromkeys(ranked if hinted is None or name in self._scalars else [hinted, *ranked]))
        return [dims for dims in ranked if self._allows(self._declared | {name: dims})]

    def _guesses(self, shapes: Shapes) -> Iterator[Sizes]:
        known = {name: each.shape for name in shapes if (each := self._model.discovery.example(name)) is not None}
        if known and all(name in known and len(known[name]) == len(shape or ()) for name, shape in shapes.items()):
            yield _filled(shapes, {(name, axis): known[name][axis] for name, axis in _slots(shapes)})
        if self._model.has_channels_first:
            channels = [(name, 1) for name, shape in shapes.items() if shape and shape[1:] == (None, None, None)]
            for coloured in (_with(shapes, dict.fromkeys(channels, size)) for size in (3, 1)):
                yield _filled(coloured, _defaults(coloured))
        yield _filled(shapes, _defaults(shapes))
        shapes = self._pinned(shapes)
        for name in (
            shapes if self._inference and sum(None in (shape or ())[1:] for shape in shapes.values()) > 1 else ()
        ):
            shapes = self._solved_alone(shapes, name)
        defaults = _defaults(shapes)
        yield _filled(shapes, defaults)
        single = defaults | {slot: 1 for slot in defaults if _is_batch(shapes, slot)}
        yield _filled(shapes, single)
        inner = [slot for slot in defaults if not _is_batch(shapes, slot)]
        colours = [slot for slot in inner if _is_colour(shapes, slot, defaults[slot])]
        spatial = [slot for slot in inner if slot not in colours]
        yield _filled(shapes, single | dict.fromkeys(colours, 1))
        if self._inference and len(shapes) > 1:
            yield from (self._following(shapes, name) for name in shapes)
        for together in filter(None, [spatial, *([slot] for slot in reversed(inner) if len(inner) > 1), [*defaults]]):
            for size in self._candidates():
                yield _filled(shapes, defaults | dict.fromkeys(together, size))
                yield _filled(shapes, single | dict.fromkeys(together, size))

    def _pinned(self, shapes: Shapes) -> Shapes:
        """With each size filled in that inference objects to by itself, such as the channels of a convolution."""
        before = None
        # One input's sizes can settle another's.
        while self._inference and shapes != before and self._allows(shapes):
            before = shapes
            for slot in sorted(_slots(shapes), key=lambda slot: -slot[1]):
                if not self._allows(_with(shapes, {slot: _defaults(shapes)[slot]})):
                    tried = (_with(shapes, {slot: size}) for size in self._candidates())
                    shapes = next(filter(self._allows, tried), shapes)
        return shapes

    def _solved_alone(self, shapes: Shapes, name: str) -> Shapes:
        """With the sides of one image filled in, if they conflict whatever the other inputs are, as when flattened."""
        own = {slot: size for slot, size in _defaults(shapes).items() if slot[0] == name}
        sides = [slot for slot, size in own.items() if not (_is_batch(shapes, slot) or _is_colour(shapes, slot, size))]
        single = own | {slot: 1 for slot in own if _is_batch(shapes, slot)}
        if len(sides) < 2 or any(self._allows(_with(shapes, each)) for each in (own, single)):
            return shapes
        for found in (dict.fromkeys(sides, size) for size in self._candidates()):
            if any(self._allows(_with(shapes, each | found)) for each in (own, single)):
                return _with(shapes, found)
        return shapes

    def _following(self, shapes: Shapes, leader: str) -> Sizes:
        """One input at its default sizes and the others as they then must be, such as twice as large."""
        shapes = self._pinned(
            _with(shapes, {slot: size for slot, size in _defaults(shapes).items() if slot[0] == leader})
        )
        return _filled(shapes, _defaults(shapes))

    def _candidates(self) -> Iterator[int]:
        inference = self._inference
        mentioned = inference.mentioned_sizes if inference else self._sizes_of_first_weights
        # Broadcasting lets 1 through where a larger size was meant, so it comes after those that the graph mentions.
        likely = dict.fromkeys(chain(mentioned[:6], _USUAL, mentioned, range(1, 33 if inference else 2)))
        for size in chain(likely, (size for size in self._unlikely() if size not in likely)):
            if inference and inference.exhausted:
                return
            yield size

    def _unlikely(self) -> Iterator[int]:
        """They are not worth going through where only the batch is open, and a batch of one runs."""
        if self._inference and (self._unsure or not self._runs_on_one):
            yield from range(1, 1025)

    @cached_property
    def _runs_on_one(self) -> bool:
        return self._runs(self._batch_of_one)

    @cached_property
    def _sizes_of_first_weights(self) -> list[int]:
        first = self._model.operations(list(self._declared), self._outputs)[:8]
        operands = [self._model.static(tensor) for operation in first for tensor in operation.inputs if tensor]
        return [size for each in operands if each.value is not None for size in each.value.shape if size > 1]

    def accepts(self, sizes: Sizes) -> bool:
        return self._works(sizes) if self._allows(sizes) else self._runs(sizes)

    def others(self, main: Sizes) -> Iterator[Sizes]:
        """Other sizes of the free dimensions on which the model works."""
        shapes = {name: (None,) * len(main[name]) if shape is None else shape for name, shape in self._declared.items()}
        sizes = {slot: main[slot[0]][slot[1]] for slot in _slots(shapes)}
        batch = [slot for slot in sizes if _is_batch(shapes, slot)]
        inner = [slot for slot in sizes if slot not in batch]
        # A dimension that no rank was declared for is usually fixed by weights if it is the last.
        spatial = [(name, axis) for name, axis in inner if axis < len(main[name]) - 1]
        large = any(math.prod(size) > 50_000 for size in main.values())
        changes: list[tuple[Callable[[int], int], list[list[Slot]]]] = [
            (
                lambda size: 2 if large and size == 1 else size + 1 + size % 2,
                [batch + inner, batch + spatial, batch, inner, spatial],
            ),
            (lambda size: 1, [batch, inner]),
            (lambda size: size * 2, [inner, spatial, batch]),
            (lambda size: 1, [inner, spatial]),
        ]
        seen, is_tied = [main], self.symbols.tied(main) == main
        for change, choices in changes[: 2 if large else None]:
            for slots in choices:
                other = _filled(shapes, sizes | {slot: change(sizes[slot]) for slot in slots})
                other = self.symbols.tied(other) if is_tied else other
                if other not in seen and self.symbols.allow(other):
                    seen.append(other)
                    if self._allows(other) and self._works(other):
                        yield other
                        break


def _slots(shapes: Shapes) -> list[Slot]:
    return [(name, axis) for name, shape in shapes.items() for axis, size in enumerate(shape or ()) if size is None]


def _is_batch(shapes: Shapes, slot: Slot) -> bool:
    return slot[1] == 0 and not _is_one_image(shapes[slot[0]] or ())


def _is_colour(shapes: Shapes, slot: Slot, default: int) -> bool:
    return len(shapes[slot[0]] or ()) > 3 and default == 3


def _is_one_image(dims: Dims) -> bool:
    return dims == (None, None, 3)


def _defaults(shapes: Shapes) -> dict[Slot, int]:
    """Equal across inputs, which often must agree, and unequal within one, so that swapped axes show."""
    sizes: dict[Slot, int] = {}
    for name, axis in _slots(shapes):
        dims = shapes[name] or ()
        if _is_one_image(dims):
            sizes[name, axis] = (64, 96)[axis]
        elif len(dims) == 4:
            first = dims[1] is not None and dims[1] <= 4
            sizes[name, axis] = ((1, 3, 32, 48) if first else (1, 32, 48, 3))[axis]
        else:
            sizes[name, axis] = (1, 12, 8, 8, 3)[min(axis, 4)]
    row = max((math.prod(size) for size in _filled(shapes, sizes).values()), default=1)
    batch = 1 if row > 20_000 else 2 if row > 1000 else 4
    return sizes | {slot: batch for slot in sizes if _is_batch(shapes, slot)}


def _with(shapes: Shapes, sizes: Mapping[Slot, int]) -> Shapes:
    return {
        name: shape and tuple(sizes.get((name, axis), size) for axis, size in enumerate(shape))
        for name, shape in shapes.items()
    }


def _filled(shapes: Shapes, sizes: Mapping[Slot, int]) -> Sizes:
    return {name: tuple(size or 0 for size in shape or ()) for name, shape in _with(shapes, sizes).items()}
