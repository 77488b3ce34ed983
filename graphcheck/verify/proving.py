"""Putting a pair of models to the prover, for all the sizes that they and the user allow."""

from collections.abc import Mapping
from typing import NamedTuple

from graphcheck.engines.model import Model
from graphcheck.engines.naming import are_different_formats
from graphcheck.ir import Shape, shape_text
from graphcheck.proof.prover import prove
from graphcheck.proof.question import End, Input, Question
from graphcheck.verify.interface.choosing import allowed_shapes
from graphcheck.verify.interface.pairing import Matched, container_limits
from graphcheck.verify.options import Options


class Attempt(NamedTuple):
    question: Question | None = None
    outputs: frozenset[str] = frozenset()
    """Those that are proved, by BEFORE's names."""
    is_whole: bool = False
    obstacle: str = ""
    """What stands in the way, other than a difference in what the models compute."""
    scope: tuple[str, ...] = ()
    """The sizes that AFTER confines the inputs to, in words."""

    @property
    def was_asked_for(self) -> bool:
        return bool(self.question or self.obstacle)


def attempt_proof(before: Model, after: Model, matched: Matched, options: Options) -> Attempt:
    if unread := [each.label for each in (before, after) if not each.is_provable]:
        return Attempt(obstacle=f"{unread[0]} is only known by running it")
    own, shapes = (allowed_shapes(before, options, narrowed) for narrowed in ({}, matched.narrowed))
    scope = tuple(f"{name!r} of the shape {shape_text(shape)}" for name, shape in shapes.items() if shape != own[name])
    links = {link.before: link for link in matched.inputs}
    named = _with_names(before, shapes)
    inputs = [
        Input(End(name, links[name].after, links[name].axes) if name in links else End(name, ""), named[name])
        for name in matched.ends.inputs
    ]
    question = Question(before, after, inputs, [End(link.before, link.after, link.axes) for link in matched.outputs])
    if scope and not are_different_formats(before, after):
        return Attempt(
            question, obstacle=f"{after.label} takes only {' and '.join(scope)}; if that is meant, give --shape"
        )
    if limits := container_limits(before):
        return Attempt(question, obstacle=f"a proof would hold only for {' and '.join(limits)}")
    for link in (each for each in matched.inputs if each.before in matched.ends.defaults):
        if after.discovery.default(link.after) is None and not are_different_formats(before, after):
            return Attempt(question, obstacle=f"the input {link.before!r} has lost its default")
    outputs, obstacle = prove(question)
    return Attempt(question, outputs, len(outputs) == len(matched.outputs) and not matched.lost, obstacle, scope)


def _with_names(model: Model, shapes: Mapping[str, Shape]) -> dict[str, tuple[int | str | None, ...] | None]:
    def size(name: str, axis: int, given: int | None) -> int | str | None:
        names = model.size_names(name)
        return names[axis] if given is None and axis < len(names) else given

    return {name: shape and tuple(size(name, *each) for each in enumerate(shape)) for name, shape in shapes.items()}
