"""Activation functions."""

import numpy as np

from graphcheck.ir import Array, Computed
from graphcheck.ops.registry import ELEMENTWISE, op
from graphcheck.ops.static import same_as_input


@op("Relu", shape=same_as_input, traits={ELEMENTWISE})
def relu(x: Array) -> Computed:
    return np.maximum(x, x.dtype.type(0))


@op("LeakyRelu", shape=same_as_input, traits={ELEMENTWISE})
def leaky_relu(x: Array, *, alpha: float) -> Computed:
    # Not maximum(x, alpha * x): that is wrong for alpha > 1.
    return np.where(x > 0, x, x * x.dtype.type(alpha))
