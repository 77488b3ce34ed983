"""What ONNX's schemas say of an op at an opset, and values for its attributes."""

from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np
import onnx
from onnx import AttributeProto
from onnx.defs import OpSchema

from graphcheck.fuzz.onnx_graphs.dice import Dice

_FLAGS = frozenset(
    """align_corners allowzero antialias ceil_mode count_include_pad detect_negative detect_positive exclude_outside
    exclusive input_forget interleaved is_causal keepdims largest linear_before_reset noop_with_empty_axes reverse
    select_last_index storage_order upper""".split()  # noqa: SIM905
)
_POOLS: dict[str | tuple[str, str], tuple[Any, ...]] = {
    "epsilon": (1e-5, 1e-3, 0.1, 1e-12),
    "momentum": (0.9, 0.99),
    "clip": (3.0, 0.5),
    "cubic_coeff_a": (-0.75, -0.5),
    "p": (2, 1),
    "k": (0, 1, -1),
    "sampling_ratio": (0, 1, 2),
    "spatial_scale": (1.0, 0.5),
    "approximate": ("none", "tanh"),
    "nearest_mode": ("round_prefer_floor", "floor", "ceil", "round_prefer_ceil"),
    "padding_mode": ("zeros", "border", "reflection"),
    ("Attention", "scale"): (1.0, 0.25),
    ("Attention", "softcap"): (0.0, 2.0),
    ("Celu", "alpha"): (1.0, 2.0, 0.5),
    ("DepthToSpace", "mode"): ("DCR", "CRD"),
    ("LRN", "alpha"): (1e-4, 0.5),
    ("LRN", "beta"): (0.75, 0.5),
    ("LRN", "bias"): (1.0, 2.0),
    ("Pad", "mode"): ("constant", "edge", "reflect"),
    ("Resize", "coordinate_transformation_mode"): ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
    ("Resize", "mode"): ("nearest", "linear"),
    ("RoiAlign", "coordinate_transformation_mode"): ("half_pixel", "output_half_pixel"),
    ("RoiAlign", "mode"): ("avg", "max"),
    ("Selu", "alpha"): (1.0, 2.0),
    ("Selu", "gamma"): (1.0, 2.0),
    ("Shrink", "lambd"): (0.5, 1.0, 0.0),
}
_FLOATS = (1.0, 0.5, 2.0, 0.0, -1.0, 1 / 6)

# Valid models that ONNX Runtime has no kernel for would only be refused.
_ONLY_SINGLE = frozenset(
    """Acos Acosh Asin Asinh Atan Atanh Attention AveragePool Celu Col2Im Conv ConvTranspose Cosh Det Elu Erf Gelu
    GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNormalization GRU HardSigmoid HardSwish Hardmax
    InstanceNormalization LeakyRelu LpPool LRN LSTM Mean MeanVarianceNormalization Mish PRelu Resize RNN RotaryEmbedding
    Selu Sinh Softplus Softsign Swish Tan ThresholdedRelu""".split()  # noqa: SIM905
)
_NO_KERNEL = {
    "float64": _ONLY_SINGLE | {"NonZero"},
    "int32": _ONLY_SINGLE | {"Gemm"},
    "int64": _ONLY_SINGLE | {"Gemm", "Relu", "DepthToSpace", "SpaceToDepth"},
}


class Signature(NamedTuple):
    schema: OpSchema
    inputs: tuple[tuple[str, str], ...]
    """The name of each, and its type or the variable that stands for it."""
    attributes: dict[str, int]
    """The kind of each, in the order of their names."""


@cache
def signature(op: str, opset: int) -> Signature | None:
    if not onnx.defs.has(op, opset) or (schema := onnx.defs.get_schema(op, opset)).deprecated:
        return None
    attributes = {name: int(cast(int, schema.attributes[name].type)) for name in sorted(schema.attributes)}
    return Signature(schema, tuple((each.name, each.type_str) for each in schema.inputs), attributes)


def has_kernel(op: str, opset: int, dtype: np.dtype[Any]) -> bool:
    if op == "Clip" and opset < 12 and dtype == np.float64:
        return False
    if op in ("RoiAlign", "GlobalLpPool") and opset > 21:
        return False
    return op not in _NO_KERNEL.get(dtype.name, ())


def choices(op: str, name: str, kind: int) -> tuple[Any, ...]:
    """The values of an attribute that suit any operands. There are none for one that depends on their shapes."""
    if name in _FLAGS:
        return 0, 1
    return _POOLS.get((op, name)) or _POOLS.get(name) or (_FLOATS if kind == AttributeProto.FLOAT else ())


def drawn_attributes(dice: Dice, op: str, kinds: dict[str, int], rank: int) -> dict[str, Any]:
    """Each is left out half the time, since rules forget defaults as often as they forget values."""
    drawn: dict[str, Any] = {}
    for name, kind in kinds.items():
        pool = range(-rank, rank) if name == "axis" else choices(op, name, kind)
        if pool and (place := dice.pick(2 * len(pool)) - len(pool)) >= 0:
            drawn[name] = pool[place]
    return drawn
