"""The version of a builtin that an operator needs.

A runtime refuses a version that it does not know. With too low a version, an old runtime would instead ignore an option
and compute something else. The numbers are those of TensorFlow's `op_version.cc`, for the types that the writer stores.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ai_edge_litert import schema_py_generated as schema

from graphcheck.records import record

_TYPES = schema.TensorType


@record
class _Use:
    """An operator of the schema, with its tensors. An omitted operand is None."""

    inputs: Sequence[Any]
    outputs: Sequence[Any]
    options: Any

    def operand(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None


_Feature: TypeAlias = Callable[[_Use], bool]


def _shape(tensor: Any) -> list[int]:
    return [] if tensor is None or tensor.shape is None else list(tensor.shape)


def _scales(tensor: Any) -> list[float]:
    scales = tensor.quantization and tensor.quantization.scale
    return [] if scales is None else list(scales)


def _takes(*types: int, at: int = 0) -> _Feature:
    return lambda use: use.operand(at) is not None and use.operand(at).type in types


def _gives(*types: int) -> _Feature:
    return lambda use: use.outputs[0].type in types


def _sets(*options: str) -> _Feature:
    """One of these options is not zero."""
    return lambda use: any(getattr(use.options, name, 0) for name in options)


def _rank_above(rank: int, *, at: int = 0) -> _Feature:
    return lambda use: len(_shape(use.operand(at))) > rank


def _all(*features: _Feature) -> _Feature:
    return lambda use: all(feature(use) for feature in features)


def _any(*features: _Feature) -> _Feature:
    return lambda use: any(feature(use) for feature in features)


_INT8, _INT16, _INT32, _INT64 = map(_takes, (_TYPES.INT8, _TYPES.INT16, _TYPES.INT32, _TYPES.INT64))
_FLOAT, _BOOL = _takes(_TYPES.FLOAT32), _takes(_TYPES.BOOL)
_BYTES, _INT8_OR_16 = _takes(_TYPES.INT8, _TYPES.UINT8), _takes(_TYPES.INT8, _TYPES.INT16)
_WIDE_BIAS = _all(_INT16, _sets("quantizedBiasType"))


def _hybrid(weights: int = 1) -> _Feature:
    """Float arithmetic on int8 weights."""
    return _all(_FLOAT, _takes(_TYPES.INT8, at=weights))


def _asymmetric_hybrid(weights: int = 1) -> _Feature:
    return _all(_hybrid(weights), _sets("asymmetricQuantizeInputs"))


def _hybrid_per_channel(axis: int) -> _Feature:
    return _all(_hybrid(), lambda use: len(_scales(use.inputs[1])) == _shape(use.inputs[1])[axis])


def _plain_int16(use: _Use) -> bool:
    return _INT16(use) and not _scales(use.inputs[0])


def _int16_at_any_scale(use: _Use) -> bool:
    return _INT16(use) and not getattr(use.options, "potScaleInt16", False)


def _broadcasts_above_rank_4(use: _Use) -> bool:
    x, y = map(_shape, use.inputs)
    return x != y and max(len(x), len(y)) > 4


def _is_grouped(use: _Use) -> bool:
    image, weights = map(_shape, use.inputs[:2])
    return bool(image) and image[-1:] != weights[-1:]


def _is_dilated(use: _Use) -> bool:
    return (use.options.dilationHFactor, use.options.dilationWFactor) != (1, 1)


def _scales_up(use: _Use) -> bool:
    """The multiplier that takes a product of codes to the result's codes is not below 1."""
    x, y, result = map(_scales, (*use.inputs, *use.outputs))
    return bool(x and y and result) and x[0] * y[0] >= result[0]


_FEATURES: Mapping[str, Mapping[int, _Feature]] = {
    """DEPTH_TO_SPACE GREATER LESS_EQUAL LOG_SOFTMAX L2_NORMALIZATION SPACE_TO_DEPTH SPLIT_V SQUARED_DIFFERENCE
    SUM""": {2: _INT8},
    """AVERAGE_POOL_2D CONCATENATION GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD PACK REDUCE_MAX REDUCE_MIN
    RELU6 RSQRT SOFTMAX TANH TOPK_V2""": {2: _INT8, 3: _INT16},
    "EXP FLOOR_MOD LOG REDUCE_PROD SQRT": {2: _INT8_OR_16},
    "ABS": {2: _BYTES, 3: _INT16, 4: _plain_int16, 5: _INT32},
    "ADD": {2: _INT8, 3: _int16_at_any_scale, 4: _INT64, 5: _plain_int16},
    "ARG_MAX ARG_MIN": {2: _INT8, 3: _BOOL},
    "BATCH_MATMUL": {2: _INT8, 3: _INT16, 4: _asymmetric_hybrid()},
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": {2: _INT8, 3: lambda use: len(_shape(use.inputs[0])) != 4, 4: _INT16},
    "BIDIRECTIONAL_SEQUENCE_LSTM": {2: _hybrid(2), 3: _asymmetric_hybrid(2)},
    "BIDIRECTIONAL_SEQUENCE_RNN RNN UNIDIRECTIONAL_SEQUENCE_RNN": {2: _hybrid(), 3: _asymmetric_hybrid()},
    # Its first version was withdrawn.
    "BROADCAST_TO": {2: lambda use: True, 3: _INT8_OR_16},
    "CAST": {3: _any(_INT8, _gives(_TYPES.INT8))},
    "CONV_2D": {2: _hybrid(), 3: _INT8, 4: _INT16, 5: _hybrid_per_channel(0), 6: _is_grouped, 8: _WIDE_BIAS},
    "DEPTHWISE_CONV_2D": {2: _is_dilated, 3: _INT8, 4: _hybrid(), 5: _INT16, 6: _hybrid_per_channel(3)},
    "DEQUANTIZE": {
        2: _INT8,
        3: _takes(_TYPES.INT16, _TYPES.FLOAT16),
        5: lambda use: len(_scales(use.inputs[0])) > 1,
    },
    "DIV": {2: _broadcasts_above_rank_4},
    "DYNAMIC_UPDATE_SLICE": {2: _takes(_TYPES.INT64, at=2), 4: _INT16},
    "EQUAL": {2: _INT8, 5: _INT16},
    "FAKE_QUANT": {2: _sets("narrowRange")},
    "FILL": {2: _takes(_TYPES.BOOL, at=1), 3: _takes(_TYPES.INT8, _TYPES.INT16, at=1)},
    "FLOOR_DIV": {2: _FLOAT, 3: _INT8_OR_16},
    "FULLY_CONNECTED": {
        2: _sets("weightsFormat"),
        3: _hybrid(),
        4: _INT8,
        5: _sets("keepNumDims"),
        6: lambda use: len(use.inputs) == 2,
        7: _INT16,
        9: _asymmetric_hybrid(),
        11: _WIDE_BIAS,
        12: _hybrid_per_channel(0),
    },
    "GATHER": {2: _INT8, 3: _BOOL, 4: _INT16, 5: _sets("batchDims"), 6: _takes(_TYPES.INT16, at=1)},
    "GATHER_ND": {3: _INT16, 4: _takes(_TYPES.INT16, at=1), 5: _BOOL},
    "GELU": {2: _BYTES},
    "LEAKY_RELU": {2: _INT16},
    "LSTM": {2: _sets("kernelType"), 3: _hybrid(2), 4: _asymmetric_hybrid(2), 5: _INT16},
    "MAXIMUM MINIMUM": {2: _INT8, 3: _broadcasts_above_rank_4, 4: _INT16},
    "MUL": {2: _INT8, 3: _scales_up, 4: _INT16, 5: _INT64, 7: _plain_int16},
    "NOT_EQUAL": {2: _INT8, 4: _INT16},
    "PAD PADV2": {2: _INT8, 3: _INT16, 4: _rank_above(4), 5: _BOOL},
    "QUANTIZE": {2: _gives(_TYPES.INT16), 3: lambda use: len(_scales(use.outputs[0])) > 1},
    "RANGE": {2: _INT64},
    "RELU": {2: _BYTES, 3: _INT16},
    "RESIZE_BILINEAR": {2: _INT8, 3: _sets("halfPixelCenters"), 4: _INT16},
    "RESIZE_NEAREST_NEIGHBOR": {2: _INT8, 3: _sets("halfPixelCenters", "alignCorners"), 4: _INT16},
    "REVERSE_V2": {2: _BOOL, 3: _INT8},
    "SELECT": {3: _any(*(_rank_above(4, at=index) for index in range(3)))},
    "SIGN": {2: _INT32},
    "SLICE": {2: _INT8, 4: _INT16, 5: _rank_above(4)},
    "SPARSE_TO_DENSE": {2: _takes(_TYPES.INT64, at=2), 3: _takes(_TYPES.INT8, _TYPES.UINT8, at=2)},
    "SPLIT": {2: _takes(_TYPES.INT8, at=1), 3: _takes(_TYPES.INT32, at=1), 4: _takes(_TYPES.INT16, at=1)},
    "STRIDED_SLICE": {
        2: _INT8,
        3: _BOOL,
        4: _rank_above(4),
        6: _sets("ellipsisMask", "newAxisMask"),
        8: _sets("offset"),
    },
    "SUB": {2: _INT8, 3: _broadcasts_above_rank_4, 4: _INT64, 5: _int16_at_any_scale},
    "SVDF": {2: _hybrid(), 3: _INT8, 4: _asymmetric_hybrid()},
    "TILE": {3: _INT8},
    "TRANSPOSE": {2: _INT8, 3: _BOOL, 4: _rank_above(4), 5: _INT16, 6: _rank_above(5), 8: _rank_above(6)},
    "TRANSPOSE_CONV": {
        2: _takes(_TYPES.INT8, at=1),
        3: lambda use: use.operand(3) is not None,
        4: _sets("fusedActivationFunction"),
        5: _all(_takes(_TYPES.INT16, at=2), _sets("quantizedBiasType")),
    },
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {
        2: _hybrid(2),
        3: _asymmetric_hybrid(2),
        4: _sets("diagonalRecurrentTensors"),
        5: _INT16,
    },
    "UNPACK": {2: _BYTES, 3: _BOOL, 4: _INT16},
    "WHERE": {2: lambda use: not _BOOL(use)},
}
"""What each version brought. Any other builtin needs only its first, on these types."""

_BY_BUILTIN = {builtin: features for builtins, features in _FEATURES.items() for builtin in builtins.split()}


def version_of(builtin: str, operator: Any, tensors: Sequence[Any]) -> int:
    """The first version with all that an `OperatorT` uses. Its subgraph's `TensorT`s must have their quantization."""
    inputs, outputs = (
        [tensors[index] if index >= 0 else None for index in side] for side in (operator.inputs, operator.outputs)
    )
    use = _Use(inputs, outputs, operator.builtinOptions)
    return max((version for version, is_used in _BY_BUILTIN.get(builtin, {}).items() if is_used(use)), default=1)
