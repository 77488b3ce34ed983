"""What the other side of a comparison shows a program of the inputs and outputs that it is to have."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphcheck.engines.model import Model, Values
from graphcheck.errors import GraphcheckError
from graphcheck.live.examples import with_examples
from graphcheck.live.program import End
from graphcheck.verify.interface import codes
from graphcheck.verify.interface.choosing import choose_interface
from graphcheck.verify.interface.ends import find_ends
from graphcheck.verify.options import Options

_TO_CHANNELS_LAST, _TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


class Offer(NamedTuple):
    """In the program's layout."""

    label: str = ""
    inputs: Sequence[End] = ()
    outputs: Sequence[End] = ()
    ordered: bool = True


def offer_of(model: Model, options: Options, *, is_after: bool) -> Offer:
    model = model.with_tensor_ends([model])
    found, (examples, sums) = find_ends(model), _examples_and_sums(model, options)
    axes = _TO_CHANNELS_LAST if (options.layout == "nchw") == is_after else _TO_CHANNELS_FIRST

    def end(name: str, role: str) -> End:
        keys = [key for key, each in model.entry_point.side(role).items() if each == name] if model.entry_point else []
        sizes = tuple(each and sums.get(each, each) for each in model.size_names(name))
        values, (first, *others) = tuple(each[name] for each in examples if name in each), (*keys, name)
        made = End(first, codes.real_dtype(model, name), model.discovery.shape(name), tuple(others), sizes, values)
        return _transposed(made, axes) if options.layout else made

    inputs = [with_examples(end(name, "input")) for name in found.inputs]
    outputs = [end(name, "output") for name in found.outputs]
    if model.has_ordered_ends and not model.entry_point:
        return Offer(model.label, inputs, outputs)
    return Offer(model.label, sorted(inputs, key=_counting), sorted(outputs, key=_counting), ordered=False)


def _transposed(end: End, axes: tuple[int, ...]) -> End:
    if end.shape is None or len(end.shape) != len(axes):
        return end
    shape, names = tuple(end.shape[at] for at in axes), end.size_names and tuple(end.size_names[at] for at in axes)
    return replace(end, shape=shape, size_names=names, examples=tuple(each.transpose(axes) for each in end.examples))


def _counting(end: End) -> list[object]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", end.name))]


def _examples_and_sums(model: Model, options: Options) -> tuple[list[Values], Mapping[str, str]]:
    """The user's options may go by the program's names. What is wrong with the model is for the check to say."""
    stated = [] if options.layout else [Options(shapes=options.shapes, dims=options.dims, data=options.data)]
    for each in (*stated, Options()):
        with suppress(GraphcheckError):
            interface, rngs = choose_interface(model, each), map(np.random.default_rng, range(2))
            drawn = ({name: spec.draw(rng, spec.shape) for name, spec in interface.specs.items()} for rng in rngs)
            return list(map(interface.completed, drawn)), interface.symbols.sums if interface.symbols else {}
    return [], {}
