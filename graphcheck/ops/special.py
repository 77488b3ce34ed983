"""The error and gamma functions, which NumPy lacks."""

import math
from functools import cache

import numpy as np

from graphcheck.ir import Array, Computed
from graphcheck.ops.elementwise import register_unary
from graphcheck.ops.operands import rounding_once

_STEPS_PER_UNIT = 512
_ERFC_UNDERFLOWS_AT = 28
_SINGLE_DEGREE, _DOUBLE_DEGREE = 3, 8

_SHIFT = 10
"""The series for the gamma functions reach double precision from here up."""
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}


@cache
def _taylor_table(complement: bool) -> list[Array]:
    """The Taylor coefficients of erf or erfc about each point of a grid. Derivatives are Hermite functions."""
    grid = np.arange(_ERFC_UNDERFLOWS_AT * _STEPS_PER_UNIT + 1) / _STEPS_PER_UNIT
    rows = [np.array(list(map(math.erfc if complement else math.erf, grid.tolist())))]
    earlier, derivative = np.zeros_like(grid), (-2 if complement else 2) / math.sqrt(math.pi) * np.exp(-(grid**2))
    for order in range(1, _DOUBLE_DEGREE + 1):
        rows.append(derivative / math.factorial(order))
        earlier, derivative = derivative, -2 * (grid * derivative + (order - 1) * earlier)
    return rows


def _from_table(x: Array, *, complement: bool) -> Computed:
    """erf or erfc of |x|."""
    magnitude = np.minimum(np.abs(x), _ERFC_UNDERFLOWS_AT)
    nearest = np.rint(np.fmax(magnitude, 0) * _STEPS_PER_UNIT)
    offset, index = magnitude - nearest / _STEPS_PER_UNIT, nearest.astype(np.intp)
    *lower, highest = _taylor_table(complement)[: 1 + (_DOUBLE_DEGREE if x.itemsize == 8 else _SINGLE_DEGREE)]
    result = highest.astype(x.dtype).take(index)
    for coefficients in reversed(lower):
        result = result * offset + coefficients.astype(x.dtype).take(index)
    return result


def erf(x: Array) -> Computed:
    return np.copysign(_from_table(x, complement=False), x)


def erfc(x: Array) -> Computed:
    tail = _from_table(x, complement=True)
    return np.where(x < 0, 2 - tail, tail)


def _log_gamma(x: Array) -> Computed:
    """Stirling's series, after reflecting what is negative and stepping up past `_SHIFT`."""
    wide = x.astype(np.float64)
    z = np.where(wide < 0, 1 - wide, wide)
    far = z + _SHIFT
    series = sum(number / (n * (n - 1) * far ** (n - 1)) for n, number in _BERNOULLI.items())
    steps = sum(np.log(z + step) for step in range(_SHIFT))
    positive = (far - 0.5) * np.log(far) - far + math.log(2 * math.pi) / 2 + series - steps
    reflected = np.log(np.pi / np.abs(np.sin(np.pi * (wide - np.rint(wide))))) - positive
    return np.select([np.isinf(wide), (wide == 1) | (wide == 2), wide < 0], [np.inf, 0, reflected], positive)


def _digamma(x: Array) -> Computed:
    wide = x.astype(np.float64)
    z = np.where(wide < 0, 1 - wide, wide)
    far = z + _SHIFT
    series = sum(number / (n * far**n) for n, number in _BERNOULLI.items())
    positive = np.log(far) - 0.5 / far - series - sum(1 / (z + step) for step in range(_SHIFT))
    fraction = wide - np.rint(wide)
    return np.select([wide >= 0, fraction == 0], [positive, np.nan], positive - np.pi / np.tan(np.pi * fraction))


for _name, _function in {"Erf": erf, "Erfc": erfc, "Lgamma": _log_gamma, "Digamma": _digamma}.items():
    register_unary(_name, rounding_once(_function))
