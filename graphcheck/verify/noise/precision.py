"""How coarse a model is, which limits how much error its rounding can excuse."""

import math
from collections import ChainMap
from contextlib import suppress

import numpy as np

from graphcheck.engines.model import Held
from graphcheck.ir import FLOATS, DType
from graphcheck.verify.policy import Precision
from graphcheck.verify.side import Side

_OF_FLOATS = {DType.float16: Precision.HALF, DType.bfloat16: Precision.WIDE}


def _of_spacings(spacings: float) -> Precision:
    bits = math.log2(max(spacings, 1))
    return Precision.NARROW if bits < 6.5 else Precision.BYTE if bits < 11.5 else Precision.WIDE


def _of_tensor(side: Side, tensor: str) -> Precision:
    dtype, encoding = side.static(tensor).dtype or DType.float32, side.encoding(tensor)
    if encoding is None:
        return _OF_FLOATS.get(dtype, Precision.FLOAT)
    if tensor in side.stored or encoding.held is Held.ROUNDED:
        with suppress(KeyError, IndexError, ValueError):  # Its range may take a run to read.
            quantization = encoding.read(ChainMap(side.stored, {tensor: np.zeros(())}))
            return _of_spacings(quantization.spacings_in_all)
    is_wide = encoding.held is Held.CODES and dtype.numpy.itemsize > 1 and dtype not in FLOATS
    return Precision.WIDE if is_wide else Precision.BYTE


def precision_of(side: Side) -> Precision:
    found = [_of_spacings(float(np.ptp(side.stored[name])) / spacing) for name, spacing in side.lattices.items()]
    found += [Precision.BYTE for operation in side.operations if operation.rounds_unseen]
    tensors = (*side.inputs, *side.stored, *side.producers) if side.is_coarse else ()
    return max([*found, *(_of_tensor(side, tensor) for tensor in tensors)], default=Precision.FLOAT)
