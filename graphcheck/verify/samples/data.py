"""A user's own data, in the one form that every source is read into. It can be visited any number of times."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array
from graphcheck.ir.dtypes import as_array
from graphcheck.verify.samples.stored import Stored

ONLY_INPUT = ""
"""The key of an array that came with no name."""


class Place(NamedTuple):
    """The key of an array that goes by its position among the inputs or outputs."""

    position: int
    of_output: bool = False
    name: str = ""
    """It counts for more than the position, if the model has such an input or output."""


Key = str | Place


class Record(NamedTuple):
    """Arrays that came together, as in one file or one item of a list. They hold one sample or several."""

    arrays: Mapping[Key, Stored]
    where: str = "the data"
    """What messages call it."""
    signature: str | None = None


@dataclass(frozen=True, eq=False)
class Data:
    """Equal only to itself, so that what is worked out from it can be remembered without reading it."""

    records: Sequence[Record] = ()
    is_series: bool = False
    """Whether it came as a series of samples, however few."""
    by_file: Record | None = None
    """The same arrays under the names of their files, in case those are the names of inputs."""
    names: Mapping[Key, str] | None = None
    """The tensor for each key, once that is settled. Other keys are then passed over."""
    by_rows: bool | None = None
    """Whether a large batch may be run a few rows at a time, once that is settled."""
    notes: tuple[str, ...] = ()

    @staticmethod
    def of(arrays: Mapping[Any, object]) -> "Data":
        held: dict[Key, Stored] = {key: Stored.of(array) for key, array in named_arrays(arrays, "the data").items()}
        return Data([Record(held)] if held else ())

    def __bool__(self) -> bool:
        return bool(self.records)

    def renamed(self, new_name: Callable[[str], str | None]) -> "Data":
        """Of data whose names are settled. A tensor with no new name is left out."""
        names = {key: new for key, old in (self.names or {}).items() if (new := new_name(old))}
        return self if names == (self.names or {}) else replace(self, names=names)


def named_arrays(values: Mapping[Any, object], where: str) -> dict[str, Array]:
    for key in values:
        if not isinstance(key, str):
            raise GraphcheckError(f"{where} has the key {key!r}; its keys must be the names of tensors")
    return {key: to_array(value, f"{where}: {key!r}") for key, value in values.items()}


def to_array(value: object, where: str) -> Array:
    """A tensor of another library keeps its type. Python's numbers get 32 bits, unless an integer needs more."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise GraphcheckError(f"{where} cannot be made an array: {cause}; give one NumPy array of one shape") from None
    if array.dtype.hasobject:
        for item in (item for item in array.flat if not isinstance(item, str | bytes)):
            raise GraphcheckError(f"{where} holds a {type(item).__name__}; give an array of numbers or of text")
        texts = [item.encode() if isinstance(item, str) else item for item in array.flat]
        return np.array(texts, object).reshape(array.shape)
    is_wide = array.dtype.kind == "i" and not hasattr(value, "__array__") and (array != array.astype(np.int32)).any()
    return as_array(array if hasattr(value, "__array__") or is_wide else value)
