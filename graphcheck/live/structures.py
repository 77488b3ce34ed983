"""The tensors inside nested arguments and results: tuples, lists, dicts, dataclasses and a decoder's cache."""

import copy
import dataclasses
import numbers
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphcheck.ir import Array
from graphcheck.ir.dtypes import BFLOAT16
from graphcheck.verify.samples.data import to_array


class Slot(NamedTuple):
    """A tensor's place in a decoder's cache."""

    layer: int
    is_cross: bool
    """Whether it attends to an encoder."""
    is_value: bool

    @staticmethod
    def named(name: str) -> "Slot | None":
        words = re.findall(r"[a-z]+|\d+", name.lower().replace("key_values", ""))
        layers = [int(word) for word in words if word.isdecimal()]
        is_key, is_value = (not {each, f"{each}s", each[0]}.isdisjoint(words) for each in ("key", "value"))
        is_cross = not {"encoder", "cross"}.isdisjoint(words)
        return Slot(layers[0], is_cross, is_value) if len(layers) == 1 and is_key != is_value else None

    def __str__(self) -> str:
        return f"{self.layer}.{'encoder.' * self.is_cross}{'value' if self.is_value else 'key'}"


Path = tuple[str | int | Slot, ...]


@dataclasses.dataclass
class Cache:
    """Stands for the cache in a call's arguments. Each call gets a new one, since a decoder adds to it."""

    tensors: Mapping[Slot, Any]
    is_object: bool
    """Whether it is one of Transformers' classes, and not tuples."""

    def built(self) -> object:
        def layers(*kinds: bool) -> tuple[tuple[Any, ...], ...]:
            slots = sorted(slot for slot in self.tensors if slot.is_cross in kinds)
            numbered = dict.fromkeys(slot.layer for slot in slots)
            return tuple(tuple(self.tensors[slot] for slot in slots if slot.layer == at) for at in numbered)

        if not self.is_object:
            return layers(False, True)
        transformers = sys.modules["transformers"]
        own, cross = transformers.DynamicCache(), transformers.DynamicCache()
        for cache, is_cross in ((own, False), (cross, True)):
            for at, (key, value) in enumerate(layers(is_cross)):
                cache.update(key, value, at)
        return transformers.EncoderDecoderCache(own, cross) if layers(True) else own


def _as_cache(value: Any) -> Cache | None:
    if isinstance(value, Cache):
        return value
    if not hasattr(value, "get_seq_length"):
        return None
    parts = {False: getattr(value, "self_attention_cache", value), True: getattr(value, "cross_attention_cache", None)}
    found = {
        Slot(at, is_cross, is_value): tensor
        for is_cross, part in parts.items()
        for at, layer in enumerate(getattr(part, "layers", ()))
        for is_value, tensor in ((False, getattr(layer, "keys", None)), (True, getattr(layer, "values", None)))
        if tensor is not None
    }
    return Cache(dict(sorted(found.items())), is_object=True) if hasattr(parts[False], "layers") else None


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if cache := _as_cache(value):
        return cache.tensors
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value) and not hasattr(value, "shape"):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return None


def leaves(value: object, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """All that is not a container, in order, less None."""
    if (parts := _parts(value)) is None:
        yield from [(path, value)] * (value is not None)
    for key, part in (parts or {}).items():
        yield from leaves(part, (*path, key))


def mapped(value: Any, change: Callable[[Path, Any], object], path: Path = (), *, builds: bool = False) -> Any:
    """The same structure with each leaf changed. With `builds`, a cache comes as the model takes it."""
    if (parts := _parts(value)) is None:
        return change(path, value)
    new = {key: mapped(part, change, (*path, key), builds=builds) for key, part in parts.items()}
    if cache := _as_cache(value):
        cache = Cache(new, cache.is_object)
        return cache.built() if builds else cache
    if isinstance(value, list | tuple):
        return type(value)(*new.values()) if hasattr(value, "_fields") else type(value)(new.values())
    if not dataclasses.is_dataclass(value):
        return new
    other = copy.copy(value)
    for name, part in new.items():
        object.__setattr__(other, name, part)
    return other


def is_tensor(value: object) -> bool:
    return hasattr(value, "__array__")


def is_comparable(value: object) -> bool:
    return is_tensor(value) or isinstance(value, numbers.Number | str | bytes)


def as_numpy(tensor: Any) -> Array:
    """It may share the tensor's memory."""
    if hasattr(tensor, "resolve_conj"):
        tensor = tensor.detach().resolve_conj().resolve_neg().cpu()
        if str(tensor.dtype) == "torch.bfloat16":
            return np.asarray(tensor.float().numpy().astype(BFLOAT16))
    return to_array(tensor, f"a {type(tensor).__name__}")


def spelt(path: Path) -> str:
    return ".".join(map(str, path))


def node_name(name: str) -> str:
    """As a graph allows it."""
    return re.sub(r"[^A-Za-z0-9_.]|^_", "_", name.removesuffix(":0")).lstrip("_") or "tensor"
