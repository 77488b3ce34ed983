"""A user's own input data: reading it, and cutting it into samples that a model takes."""

import io
import math
import zipfile
import zlib
from collections.abc import Collection, Iterable, Mapping
from tokenize import TokenError
from typing import IO

import numpy as np

from graphcheck import files, limits
from graphcheck.engines.facts import Fact, Role
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, DType, Shape, is_float, shape_text
from graphcheck.ir.dtypes import as_array
from graphcheck.ops.static import fits
from graphcheck.verify.interface.codes import cast, input_quantization
from graphcheck.verify.interface.ends import find_ends, quoted, resolve

ONLY_INPUT = ""
"""The key of an array that came with no name."""

_UNNAMED = (ONLY_INPUT, "arr_0")
_DAMAGE = (ValueError, EOFError, OSError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)


def load_data(path: files.PathLike) -> dict[str, Array]:
    """The arrays of an .npz by name, or that of an .npy as the model's only input."""
    content = files.read_bytes(path)
    try:
        if content.startswith(np.lib.format.MAGIC_PREFIX):
            return {ONLY_INPUT: _read_array(io.BytesIO(content), str(path))}
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            limits.FILE_BYTES.check(sum(entry.file_size for entry in archive.infolist()), f"{path}: its content")
            keys = {name.removesuffix(".npy"): name for name in archive.namelist()}
            arrays = {key: _read_array(archive.open(name), f"{path}: {key!r}") for key, name in keys.items()}
    except _DAMAGE:
        raise GraphcheckError(f"{path}: not an .npz or .npy file, or a damaged one; write it with np.savez") from None
    if not arrays:
        raise GraphcheckError(f"{path}: holds no arrays; write it with np.savez(file, input_name=array)")
    return arrays


def _read_array(stream: IO[bytes], where: str) -> Array:
    npy = np.lib.format
    with stream:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
        if dtype.hasobject:
            raise GraphcheckError(f"{where} holds pickled objects, which are not read; save numbers or byte strings")
        limits.check_tensor(shape, dtype.itemsize, where)
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def by_tensor(model: Model, data: Mapping[str, Array]) -> dict[str, Array]:
    """The same arrays under the model's own names for them."""
    named: dict[str, Array] = {}
    for key, array in data.items():
        unnamed = key in _UNNAMED and len(data) == 1 and not (key and model.find(key))
        tensor = _only_input(model) if unnamed else resolve(model, key, "input")
        if tensor in named:
            raise GraphcheckError(f"the data holds the input {tensor!r} twice; keep one")
        named[tensor] = array
    return named


def fed_and_computed(
    model: Model, data: Mapping[str, Array], inputs: Iterable[str] = (), outputs: Iterable[str] = ()
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The arrays to feed, and those of tensors that the model computes from them or holds itself.

    Feeding those would cut what computes them out of the comparison, so it is done only to the named `inputs`.
    """
    listed = [resolve(model, name, "input") for name in inputs]
    named = by_tensor(model, {listed[0]: data[ONLY_INPUT]} if list(data) == [ONLY_INPUT] and len(listed) == 1 else data)
    wanted = {resolve(model, name, "output") for name in outputs} or set(model.outputs)
    computed, others = {}, [name for name in named if name not in listed and name not in model.inputs]
    constants = [name for name in others if _is_constant(model, name)]
    for tensor in others:
        above = model.discovery.tensors_read((), [tensor]) - {tensor, *constants}
        if not above.isdisjoint(named) or (tensor in constants and len(constants) < len(named)):
            computed[tensor] = named[tensor]
        elif _is_last(model, tensor, wanted) and (needed := model.discovery.needed_inputs((), [tensor])):
            raise GraphcheckError(f"the data holds the output {tensor!r}, but not its input {quoted(needed)}; add that")
    return {name: array for name, array in named.items() if name not in computed}, computed


def not_fed(tensor: str) -> str:
    return f"the data's {tensor!r} was not fed, as the model has its own; to feed it, give --inputs"


def _is_constant(model: Model, tensor: str) -> bool:
    """As a weight is. Feeding one would hide any change to it."""
    operations = model.operations((), [tensor])
    is_fixed = all(
        each.inputs and each.role is not Role.RANDOM and Fact.IS_INPUT not in each.facts for each in operations
    )
    return is_fixed and model.discovery.tensors_read((), [tensor]).isdisjoint(model.inputs)


def _is_last(model: Model, tensor: str, outputs: Collection[str]) -> bool:
    is_input = tensor in model.discovery.further_inputs((), [tensor])
    return not is_input and tensor in (outputs or model.discovery.outputs(()))


def _only_input(model: Model) -> str:
    inputs = find_ends(model).inputs
    if len(inputs) != 1:
        raise GraphcheckError(
            f"the data is one array with no name, but {model.label} has {len(inputs)} inputs ({quoted(inputs)}); "
            "name the arrays with np.savez(file, input_name=array)"
        )
    return inputs[0]


def split_samples(
    model: Model, data: Mapping[str, Array], shapes: Mapping[str, Shape] | None = None
) -> list[dict[str, Array]]:
    """The samples in the data, in the types that the model takes. `shapes` narrows those that the model declares.

    An input with one value goes with every sample of the others.
    """
    pieces = {
        name: _pieces(name, _typed(model, name, array), (shapes or {}).get(name, model.static(name).shape))
        for name, array in by_tensor(model, data).items()
    }
    counts = {len(each) for each in pieces.values()} - {1}
    if len(counts) > 1:
        listed = ", ".join(f"{len(each)} for {name!r}" for name, each in pieces.items())
        raise GraphcheckError(f"the data holds different numbers of samples: {listed}")
    count = max(counts, default=1) if pieces else 0
    return [{name: each[index % len(each)] for name, each in pieces.items()} for index in range(count)]


def _pieces(name: str, array: Array, shape: Shape) -> list[Array]:
    if shape is None or fits(shape, array.shape):
        return [array]
    if array.ndim and len(array):
        if fits(shape, array.shape[1:]):
            return [array[index, ...] for index in range(len(array))]
        batch = shape[0] if shape else None
        for rows in (array, array.reshape(math.prod(array.shape[:2]), *array.shape[2:])):
            if batch and len(rows) % batch == 0 and fits(shape[1:], rows.shape[1:]):
                return np.split(rows, len(rows) // batch)
    raise GraphcheckError(
        f"the data for {name!r} has the shape {shape_text(array.shape)}, but the input takes {shape_text(shape)}; "
        "give that shape, or several samples along one more leading axis"
    )


def _typed(model: Model, name: str, value: Array) -> Array:
    array, dtype = as_array(np.asarray(value)), model.static(name).dtype
    if dtype is None or array.dtype == dtype.numpy:
        return array
    if is_float(array.dtype) and (quantization := input_quantization(model, name)):
        return quantization.encode(array, dtype)
    numeric = array.dtype.kind in "biu" or is_float(array.dtype) or array.dtype.kind == dtype.numpy.kind == "c"
    if numeric and dtype is not DType.string:
        with np.errstate(invalid="ignore"):
            converted = cast(array, dtype)
        if dtype.numpy.kind not in "biu" or np.array_equal(converted, array):
            return converted
    held = "text" if array.dtype.kind == "O" else f"{array.dtype} values"
    raise GraphcheckError(f"the data for {name!r} holds {held} that the input's type, {dtype}, cannot hold")
