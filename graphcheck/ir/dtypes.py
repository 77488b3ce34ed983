"""Element types. NumPy cannot tell quint8 from uint8, so the graph keeps TensorFlow's own types."""

import enum
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Computed: TypeAlias = Array | Any
"""The result of NumPy arithmetic: an array, or at rank 0 a scalar of any type."""


class DType(enum.Enum):
    """The values are TensorFlow's wire numbers."""

    float32 = 1
    float64 = 2
    int32 = 3
    uint8 = 4
    int16 = 5
    int8 = 6
    string = 7
    complex64 = 8
    int64 = 9
    bool = 10
    qint8 = 11
    quint8 = 12
    qint32 = 13
    bfloat16 = 14
    qint16 = 15
    quint16 = 16
    uint16 = 17
    complex128 = 18
    float16 = 19
    resource = 20
    variant = 21
    uint32 = 22
    uint64 = 23

    @property
    def numpy(self) -> np.dtype[Any]:
        """How arrays hold it. Strings are objects of `bytes`; a resource or variant is one object."""
        return _TO_NUMPY[self]

    @staticmethod
    def of(dtype: "DType | npt.DTypeLike") -> "DType":
        if isinstance(dtype, DType):
            return dtype
        if isinstance(dtype, str) and dtype in DType.__members__:
            return DType[dtype]
        resolved = np.dtype(dtype)
        return DType.string if resolved.kind in "OSU" else _FROM_NUMPY.get(resolved) or DType[resolved.name]

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__
    __hash__ = object.__hash__  # Enum's own is written in Python, and types are looked up for every node.


FLOATS = frozenset({DType.float16, DType.bfloat16, DType.float32, DType.float64})
COMPLEX = frozenset({DType.complex64, DType.complex128})
INTEGERS = frozenset(dtype for dtype in DType if dtype.name.startswith(("int", "uint")))
QUANTIZED = frozenset(dtype for dtype in DType if dtype.name.startswith("q"))
OBJECTS = frozenset({DType.string, DType.resource, DType.variant})
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

_TO_NUMPY = {dtype: np.dtype(object if dtype in OBJECTS else dtype.name.removeprefix("q")) for dtype in DType}
_FROM_NUMPY = {numpy: dtype for dtype, numpy in _TO_NUMPY.items() if dtype not in QUANTIZED | OBJECTS}


def is_float(dtype: np.dtype[Any]) -> bool:
    """NumPy does not count bfloat16 among its floating types."""
    return dtype.kind == "f" or dtype == BFLOAT16


def float_limits(dtype: np.dtype[Any]) -> Any:
    """NumPy's finfo, for bfloat16 too."""
    finfo: Any = ml_dtypes.finfo
    return finfo(dtype)


def as_array(value: object, dtype: DType | None = None) -> Array:
    """Python numbers become float32 and int32 as in TensorFlow; arrays keep their type unless one is given."""
    array = np.asarray(value)
    if array.dtype.kind in "SU":
        return np.asarray(np.char.encode(array) if array.dtype.kind == "U" else array).astype(object)
    if dtype is None and not isinstance(value, np.ndarray | np.generic):
        dtype = {"f": DType.float32, "i": DType.int32, "c": DType.complex64}.get(array.dtype.kind)
    return array if dtype is None else array.astype(dtype.numpy, copy=False)
