"""How to call a program: from what it declares, from an example, from the other side or from the data."""

from collections.abc import Iterator
from dataclasses import replace

from graphcheck.engines.model import Model
from graphcheck.engines.naming import agree
from graphcheck.errors import GraphcheckError, InvalidModelError
from graphcheck.ir import FLOATS, shape_text
from graphcheck.live import examples, matching
from graphcheck.live.model import LiveModel
from graphcheck.live.program import Calling, End, Program
from graphcheck.live.sizes import with_own_sizes
from graphcheck.workflows.keys import script_and_name
from graphcheck.workflows.offers import Offer, offer_of
from graphcheck.workflows.scripts import defined_in, users_code
from graphcheck.workflows.settings import Settings

_WAY_OUT = "give its arguments as `example` (in commands, --example FILE.py:FUNCTION)"


def bound_pair(before: Model, after: Model, settings: Settings) -> tuple[Model, Model]:
    """The side that says more of its inputs comes first, and the other follows it."""
    if isinstance(before, Program) and isinstance(after, Program):
        if after.declared and not before.declared:
            after = bind(after, settings, Offer())
        else:
            before = bind(before, settings, Offer())
    if isinstance(before, Program):
        before = bind(before, settings, offer_of(after, settings.options, is_after=True))
    if isinstance(after, Program):
        after = bind(after, settings, offer_of(before, settings.options, is_after=False))
    return before, after


def bound_alone(model: Model, settings: Settings) -> Model:
    return bind(model, settings, Offer()) if isinstance(model, Program) else model


def bind(program: Program, settings: Settings, offer: Offer) -> LiveModel:
    refusals, has_example = list[GraphcheckError](), "example" in settings.values
    for calling, origin in _callings(program, settings, offer):
        try:
            model = program.bound(calling if program.declared else with_own_sizes(program, _whole(program, calling)))
        except InvalidModelError as refusal:
            forms = ", ".join(f"{e.name!r} {e.dtype}{shape_text(e.examples[0].shape)}" for e in calling.ends)
            way_out = "check that" if has_example else _WAY_OUT
            refusals.append(GraphcheckError(f"{refusal}; it was given {forms}, going by {origin}; {way_out}"))
            continue
        model.name_outputs(offer.outputs, ordered=offer.ordered)
        if not program.declared:
            guesses = () if has_example else matching.guesses(program.signature, calling, offer.inputs)
            model.remarks[:0] = f"took the inputs of {program.label} from {origin}", *guesses
        return model
    raise next(iter(refusals), GraphcheckError(f"{program.label} says nothing of its inputs; {_WAY_OUT}"))


def _whole(program: Program, calling: Calling) -> Calling:
    try:
        program.signature.bind(*calling.args, **calling.kwargs)
    except TypeError as error:
        raise InvalidModelError(f"{program.label} cannot be called: {error}") from None
    return calling


def _callings(program: Program, settings: Settings, offer: Offer) -> Iterator[tuple[Calling, str]]:
    example = settings.get("example")
    if program.declared:
        yield _following(offer, program.declared, is_declared=True), "what it declares"
    elif example is not None:
        calling = examples.calling_like(_loaded(example), program.signature, len(offer.inputs))
        yield _following(offer, calling, is_declared=False), "the example"
    elif offer.inputs or (records := settings.options.data.records):
        ends = [_in_its_type(program, end) for end in offer.inputs or examples.ends_in(records[0])]
        for calling in matching.callings(program.signature, ends, cache_object=program.takes_cache_object):
            yield calling, offer.label if offer.inputs else "the data"


def _in_its_type(program: Program, end: End) -> End:
    dtype = program.float_type if end.dtype in FLOATS and program.float_type else end.dtype
    return examples.with_examples(replace(end, dtype=dtype))


def _loaded(example: object) -> object:
    if not isinstance(example, str):
        return example
    script, name = script_and_name(example)
    if not name:
        raise GraphcheckError(f"{example}: name the example as FILE.py:FUNCTION; give a file of arrays as the data")
    with defined_in(script, name) as found, users_code(example):
        return found() if callable(found) else found


def _following(offer: Offer, calling: Calling, *, is_declared: bool) -> Calling:
    """An example shows only one shape, so the other side says which sizes are free, if all the inputs fit."""
    own = calling.ends
    loose = own if is_declared else [replace(end, shape=(None,) * len(end.shape or ())) for end in own]
    twins = matching.paired(loose, offer.inputs, ordered=offer.ordered)
    all_fit = len(twins) == len(own) and all(_fits(loose[at], twin) for at, twin in twins.items())
    new = {id(end): end for end in own}
    for at, twin in twins.items():
        end = matching.named_after(own[at], twin)
        if all_fit and not is_declared:
            end = replace(end, dtype=end.dtype if end.dtype in FLOATS else twin.dtype, shape=twin.shape)
        if all_fit:
            end = replace(end, examples=twin.examples, size_names=end.size_names or twin.size_names)
        new[id(own[at])] = end
    return calling.changed(lambda end: examples.with_examples(new[id(end)]))


def _fits(own: End, twin: End) -> bool:
    return agree(own.shape, twin.examples[0].shape) and (own.dtype in FLOATS) == (twin.dtype in FLOATS)
