"""How the tensors of a TFLite model stand for reals: their own parameters, and what hybrid kernels do inside."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphcheck.engines.dynamic_ranges import quantized_when_read
from graphcheck.engines.facts import Port
from graphcheck.engines.model import Encoding, Held
from graphcheck.formats.tflite_reader import Operator, Tensor, TfliteFile, listed
from graphcheck.ir import INTEGERS, Array, DType, Quantization

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
_RECURRENT = ("LSTM", "RNN", "SVDF")
_FEEDBACK = {
    **dict.fromkeys(("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"), (2,)),
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), (5, 6, 7, 8)),
    "BIDIRECTIONAL_SEQUENCE_RNN": (2, 6),
    "BIDIRECTIONAL_SEQUENCE_LSTM": (5, 6, 7, 8, 22, 23, 24, 25),
}
_ROUNDED_TWICE = 0.25
"""Integer kernels round a product, and then its right shift, with halves away from zero. That adds half of 2**-shift
spacings on average, which shows where the shift is small: in a mean, a sum or a leaky Relu, whose scale is near its
operand's."""


def _scales(tensor: Tensor) -> list[float]:
    return listed(tensor.table.quantization.scale) if tensor.table.quantization else []


def _stored_quantization(tensor: Tensor, dtype: DType | None, file: TfliteFile) -> Quantization | None:
    parameters = tensor.table.quantization
    if parameters is None or dtype is None or dtype not in INTEGERS:
        return None
    lowest = -(2 ** (tensor.bits - 1)) if dtype.numpy.kind == "i" else 0
    highest = lowest + 2**tensor.bits - 1
    if block := getattr(parameters.details, "blockSize", 0):
        index = parameters.details.scales
        per_block = file.by_index[index].value if 0 <= index < len(file.by_index) else None
        if per_block is None or per_block.size * block != math.prod(tensor.dims):
            return None
        return Quantization(per_block.astype(np.float64).repeat(block).reshape(tensor.dims), 0.0, lowest, highest)
    scales, zero_points = _scales(tensor), listed(parameters.zeroPoint) or [0]
    if not any(scales):
        return None
    if len(scales) == 1:
        return Quantization(scales[0], zero_points[0], lowest, highest)
    # Some converters left a bias with the axis of its filter.
    axis = parameters.quantizedDimension if len(tensor.dims) > 1 else 0
    return Quantization(np.array(scales), np.array(zero_points), lowest, highest, axis)


def _hybrid_weights(operator: Operator) -> list[Tensor]:
    """The quantized weights of an operator that computes floats from them."""
    weighted = operator.op in (*_CONVOLUTIONS, "FULLY_CONNECTED", "BATCH_MATMUL", "EMBEDDING_LOOKUP")
    if not (weighted or operator.op.endswith(_RECURRENT)) or not operator.results:
        return []
    if operator.results[0].dtype is not DType.float32:
        return []
    return [each for each in operator.operands[1:] if each and each.dtype in (DType.int8, DType.uint8)]


def feedback_ports(operator: Operator, inputs: Sequence[str]) -> dict[int, Port]:
    """Where its recurrent weights are among `inputs`, which lack the operands that were left out."""
    weights = {each.name for each in map(operator.operand, _FEEDBACK.get(operator.op, ())) if each}
    return {at: Port.FEEDBACK for at, name in enumerate(inputs) if name in weights}


def signed_in_truth(file: TfliteFile) -> set[str]:
    """Before TFLite had int8, hybrid kernels kept their signed weights in uint8 tensors. They still read them so."""
    return {each.name for operator in file.operators for each in _hybrid_weights(operator) if each.dtype is DType.uint8}


def _hybrid_input(operator: Operator, weights: Tensor) -> Iterator[tuple[str, Encoding]]:
    source = operator.operand(2 if operator.op == "TRANSPOSE_CONV" else 0)
    if source is None or source.dtype is not DType.float32 or not weights.dims:
        return
    symmetric = not operator.attrs.get("asymmetricQuantizeInputs")
    if operator.op in _CONVOLUTIONS:
        ungrouped = source.dims[-1:] == weights.dims[-1:]
        symmetric = operator.op == "CONV_2D" and ungrouped and len(set(_scales(weights))) <= 1
    yield source.name, quantized_when_read(source.name, _row_size(operator.op, weights), symmetric=symmetric)


def _row_size(op: str, weights: Tensor) -> Callable[[Array], int]:
    if op in _CONVOLUTIONS:
        return lambda value: math.prod(value.shape[1:])
    return lambda value: weights.dims[-1] if op == "FULLY_CONNECTED" else value.shape[-1]


def _fake_quantization(operator: Operator) -> Iterator[tuple[str, Encoding]]:
    low, high, bits = (operator.attrs.get(name, 0) for name in ("min", "max", "numBits"))
    if low < high and 1 < bits <= 16:
        highest = 2**bits - 1
        scale = (high - low) / highest
        zero_point = min(max(math.floor(0.5 - low / scale), 0), highest)
        yield operator.results[0].name, Encoding.fixed(Quantization(scale, zero_point, 0, highest), Held.ROUNDED)


def _pushed_by(multiplier: float) -> float:
    shift = -math.frexp(multiplier)[1]
    return 2.0 ** -(shift + 1) if shift > 0 else 0.0


def _outward_pushes(file: TfliteFile) -> dict[str, tuple[float, float]]:
    """On the negative and the positive results of means, sums and leaky Relus, in whatever shape."""
    found: dict[str, tuple[float, float]] = {}
    for operator in file.operators:
        if not (operator.results and (source := operator.operand(0))):
            continue
        result = operator.results[0]
        if operator.op in ("MEAN", "SUM"):
            found[result.name] = _ROUNDED_TWICE, _ROUNDED_TWICE
        elif operator.op == "LEAKY_RELU" and any(_scales(source)) and all(_scales(result) or [0]):
            gain = _scales(source)[0] / _scales(result)[0]
            found[result.name] = _pushed_by(gain * operator.attrs.get("alpha", 0.0)), _pushed_by(gain)
        elif operator.op in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE") and source.name in found:
            found[result.name] = found[source.name]
    return found


def tflite_encodings(file: TfliteFile) -> dict[str, Encoding]:
    encodings, signed = dict[str, Encoding](), signed_in_truth(file)
    for operator in file.operators:
        if weights := _hybrid_weights(operator):
            encodings.update(_hybrid_input(operator, weights[0]))
        elif operator.op == "FAKE_QUANT" and operator.results:
            encodings.update(_fake_quantization(operator))
    pushes = _outward_pushes(file)
    for name, tensor in file.tensors.items():
        if quantization := _stored_quantization(tensor, DType.int8 if name in signed else tensor.dtype, file):
            encodings[name] = Encoding.fixed(replace(quantization, outward=pushes.get(name, quantization.outward)))
    return encodings
