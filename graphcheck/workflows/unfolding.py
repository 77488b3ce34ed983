"""A TensorFlow 2 model is one call of a function. To be checked layer by layer, it has to be laid out first."""

from collections.abc import Sequence
from typing import TypeGuard

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError
from graphcheck.ir.flattening import flatten
from graphcheck.verify.interface.choosing import choose_ends
from graphcheck.verify.options import Options


def unfolded_pair(before: Model, after: Model, options: Options) -> tuple[Model, Model]:
    pair = before, after
    before, after = before.with_tensor_ends(pair), after.with_tensor_ends(pair)
    if not (_is_folded(before) or _is_folded(after)):
        return before, after
    # AFTER may be asked for any of BEFORE's outputs by name, and one of those may write to a variable.
    named = [tensor for name in choose_ends(before, options).outputs if (tensor := after.find(name))]
    fed = [tensor for name in options.also_fed if (tensor := after.find(name))]
    # The trace of a program is laid out as it is made.
    return (
        before if before.is_code else unfolded(before, options),
        after if after.is_code else unfolded(after, Options(also_fed=fed), named),
    )


def _is_folded(model: Model) -> TypeGuard[GraphModel]:
    return isinstance(model, GraphModel) and bool(model.graph.functions or model.graph.variables)


def unfolded(model: Model, options: Options, also: Sequence[str] = ()) -> Model:
    """The model with the nodes of its calls in their place, and as constants the variables that it only reads.

    Its tensors keep their names. This shares no code with the passes that inline and freeze, whose results it checks.
    A model that has problems is given back as it is, for the comparison to report them.
    """
    if not _is_folded(model):
        return model
    try:
        ends = choose_ends(model, options)
        if model.problems(ends.inputs, ends.outputs):
            return model
        graph = flatten(model.graph, ends.inputs, [*ends.outputs, *also])
    except GraphcheckError:
        return model
    # What the model declares must not be worked out again, since the nodes of its calls could pass for outputs.
    opened = type(model)(graph.but(outputs=graph.outputs or ends.outputs))
    # A function may hold what is only allowed there, such as an attribute that its caller fills in.
    return model if graph is model.graph or opened.problems(ends.inputs, ends.outputs) else opened
