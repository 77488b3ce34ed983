"""Tensor names. Inside graphcheck output 0 of a node is always `node`, and output 1 is `node:1`."""

from collections.abc import Container, Mapping


def tensor_name(node: str, port: int) -> str:
    return f"{node}:{port}" if port else node


def split_name(tensor: str) -> tuple[str, int]:
    if ":" in tensor:
        node, _, port = tensor.rpartition(":")
        if port.isascii() and port.isdigit() and len(port) < 10:
            return node, int(port)
    return tensor, 0


def node_of(tensor: str) -> str:
    return split_name(tensor)[0] if ":" in tensor else tensor


def renamed_tensor(tensor: str, names: Mapping[str, str]) -> str:
    """`names` maps old node names to new."""
    node, port = split_name(tensor)
    return tensor_name(names[node], port) if node in names else tensor


def canonical(tensor: str) -> str:
    """The name as a user typed it, in its one internal spelling."""
    return tensor_name(*split_name(tensor.strip()))


class NameSupply:
    """Hands out names that are not taken, in constant time however often one stem is asked for."""

    def __init__(self, taken: Container[str]) -> None:
        self._taken = taken
        self._last: dict[str, int] = {}

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken or name in self._last:
            self._last[stem] = self._last.get(stem, 0) + 1
            name = f"{stem}_{self._last[stem]}"
        self._last[name] = 0
        return name
