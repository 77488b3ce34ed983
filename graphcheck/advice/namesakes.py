"""Matches that names suggest. Behind an outlier, values are too far apart to say which tensor is which."""

from collections import defaultdict
from collections.abc import Iterator

from graphcheck.engines.facts import Role
from graphcheck.engines.model import Values
from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.side import Side

_CODES_SUFFIX = "_quantized"


def namesakes(before: Side, after: Side, ours: Values, theirs: Values) -> Iterator[Link]:
    """`ours` and `theirs` are the two models' tensors on one sample.

    ONNX Runtime keeps a tensor's name, or adds a suffix. TFLite joins the names of the nodes that it fuses, without
    the scopes of the calls around them, and the last of those nodes then makes the same values.
    """
    position = {name: at for at, name in enumerate(before.follows_values) if before.is_real(name, ours)}
    by_ending: dict[str, list[str]] = defaultdict(list)
    for name in position:
        parts = name.split("/")
        for at in range(max(len(parts) - 1, 1)):
            by_ending["/".join(parts[at:])].append(name)
    for tensor in (name for name in after.follows_values if after.is_real(name, theirs)):
        is_made = tensor in after.producers and after.producers[tensor].role is not Role.CONVERT
        words = tensor.removesuffix(_CODES_SUFFIX).split(";") if is_made else []
        named = [by_ending[word][0] for word in words if len(by_ending.get(word, ())) == 1]
        if named and ours[last := max(named, key=position.__getitem__)].shape == theirs[tensor].shape:
            link = Link(_last_encoding(before, last), _last_encoding(after, tensor))
            yield from [link] * (link.before in ours and link.after in theirs and not before.needs(link.before))


def _last_encoding(side: Side, tensor: str) -> str:
    while not side.is_last_encoding(tensor):
        readers = [each for each in side.readers.get(tensor, ()) if each.role is Role.CONVERT]
        if not readers or readers[0].inputs[0] != tensor:
            break
        tensor = readers[0].outputs[0]
    return tensor
