"""Each kind of rewrite is proved, and its near misses, which the runtime shows to differ, are not."""

import math
from typing import NamedTuple

import numpy as np
import pytest

from tests.proof.plain import assert_near_miss, assert_proved, text_model
from tests.verify.nets import normal

ROWS, SQUARE, IMAGES, BOXES = (f"float[{sizes}] x" for sizes in ("N,4", "4,4", "N,4,4,4", "N,M,4"))
W, K, B, GAIN, SHIFT, MEAN = normal(4, 4), normal(4, 4, 3, 3), *(normal(4, seed=seed) for seed in range(4))
VARIANCE = np.float32([0.5, 1.5, 0.02, 0.8])


def folded(epsilon, name):
    factor = GAIN / np.sqrt(VARIANCE + np.float32(epsilon))
    return {f"k_{name}": K * factor[:, None, None, None], f"b_{name}": (B - MEAN) * factor + SHIFT}


CONSTANTS = {
    "w": W,
    "k": K,
    "b": B,
    "gain": GAIN,
    "shift": SHIFT,
    "mean": MEAN,
    "variance": VARIANCE,
    "w_columns": W * GAIN,
    "w_off": W * GAIN * (1 + np.eye(4, dtype=np.float32) / 5000),
    "w_rows": W * GAIN[:, None],
    "w_turned": W.T,
    "b_through": B @ W,
    "sum": B + GAIN,
    "sum_off": (B + GAIN) * np.float32(1.0002),
    "b_image": B[:, None, None],
    "k_summed": B @ K.sum((2, 3)).T,
    "gain_image": GAIN[:, None, None],
    "k_inputs": K * GAIN[:, None, None],
    **folded(1e-3, "folded"),
    **folded(0, "bare"),
    "nil": 0.0,
    "half": 0.5,
    "one": 1.0,
    "two": 2.0,
    "three": 3.0,
    "six": 6.0,
    "small": 0.01,
    "smaller": 0.001,
    "root2": math.sqrt(2),
    "cubic": 0.044715,
    "slope": math.sqrt(2 / math.pi),
    "no": False,
    "yes": True,
    **{f"i{n}".replace("-", "m"): np.int64([n]) for n in (-1, 0, 1, 2, 3, 4, 9)},
    "around": np.int64([0, 0, 1, 1, 0, 0, 1, 1]),
    "behind": np.int64([0, 0, 0, 0, 0, 0, 1, 1]),
    "rows_of_4": np.int64([-1, 4]),
    "flat_images": np.int64([0, -1]),
}
NORM = "BatchNormalization <epsilon = 0.001> (c, gain, shift, mean, variance)"
PADDED = "Conv <pads = [1, 1, 1, 1]>"
LAST, FIRST = "Transpose <perm = [0, 2, 3, 1]>", "Transpose <perm = [0, 3, 1, 2]>"


class Rewrite(NamedTuple):
    """Each miss is a piece of AFTER's text, and what it becomes."""

    inputs: str
    before: str
    after: str
    misses: dict


REWRITES = {
    "constants_folded": Rewrite(
        ROWS, "c = Add(b, gain)  y = Mul(x, c)", "y = Mul(x, sum)", {"off_by_0.02%": ("sum", "sum_off")}
    ),
    "scale_folded_into_weights": Rewrite(
        ROWS,
        "h = MatMul(x, w)  y = Mul(h, gain)",
        "y = MatMul(x, w_columns)",
        {"other_axis": ("columns", "rows"), "diagonal_off_by_0.02%": ("columns", "off")},
    ),
    "earlier_scale_folded": Rewrite(
        IMAGES,
        f"h = Mul(x, gain_image)  y = {PADDED} (h, k)",
        f"y = {PADDED} (x, k_inputs)",
        {"dropped": ("k_inputs", "k")},
    ),
    "earlier_offset_folded": Rewrite(
        ROWS, "h = Add(x, b)  y = MatMul(h, w)", "y = Gemm(x, w, b_through)", {"as_it_was": ("b_through", "b")}
    ),
    "batch_norm_folded": Rewrite(
        IMAGES,
        f"c = {PADDED} (x, k, b)  y = {NORM}",
        f"y = {PADDED} (x, k_folded, b_folded)",
        {"no_epsilon": ("folded", "bare"), "old_bias": ("b_folded", "b"), "old_weights": ("k_folded", "k")},
    ),
    "duplicates_merged": Rewrite(
        ROWS,
        "p = Elu(x)  q = Elu(x)  r = Sin(q)  y = Mul(p, r)",
        "p = Elu(x)  r = Sin(p)  y = Mul(r, p)",
        {"other_attribute": ("Elu", "Elu <alpha = 0.9>"), "other_operand": ("Sin(p)", "Sin(x)")},
    ),
    "identities_dropped": Rewrite(
        ROWS,
        "y = Tanh(x)",
        "p = Identity(x)  q = Mul(p, one)  r = Add(q, nil)  s = Dropout(r, half, no)  y = Tanh(s)",
        {"factor": ("one", "two"), "offset": ("nil", "smaller"), "training": (" no)", " yes)")},
    ),
    "dead_code_dropped": Rewrite(
        ROWS, "unread = Exp(x)  y = Relu(x)", "y = Relu(x)", {"live_code_dropped": ("Relu", "Identity")}
    ),
    "casts_cancelled": Rewrite(
        ROWS, "y = Neg(x)", "p = Cast <to = 11> (x)  q = Cast <to = 1> (p)  y = Neg(q)", {"by_half": ("11", "10")}
    ),
    "shape_arithmetic_folded": Rewrite(
        BOXES,
        "y = Reshape(x, rows_of_4)",
        """s = Shape(x)  n = Gather(s, i0)  m = Gather(s, i1)  rows = Mul(n, m)  t = Concat <axis = 0> (rows, i4)
        y = Reshape(x, t)""",
        {"turned": ("rows, i4", "i4, rows"), "one_size_only": ("rows, i4", "n, im1")},
    ),
    "flatten_as_reshape": Rewrite(
        IMAGES, "y = Reshape(x, flat_images)", "y = Flatten <axis = 1> (x)", {"other_axis": ("1", "2")}
    ),
    "slices_joined": Rewrite(
        ROWS,
        "p = Slice(x, i1, i9, i1)  y = Slice(p, i0, i2, i1)",
        "y = Slice(x, i1, i3, i1)",
        {"offset_lost": ("i1, i3", "i0, i2")},
    ),
    "transposes_cancelled": Rewrite(
        IMAGES, "y = Relu(x)", f"p = {LAST} (x)  q = Relu(p)  y = {FIRST} (q)", {"not_inverse": (FIRST, LAST)}
    ),
    "transpose_moved_past_a_bias": Rewrite(
        IMAGES,
        f"p = {LAST} (x)  y = Add(p, b)",
        f"p = Add(x, b_image)  y = {LAST} (p)",
        {"bias_not_moved": ("b_image", "b")},
    ),
    "transpose_moved_past_a_softmax": Rewrite(
        IMAGES,
        f"p = {LAST} (x)  y = Softmax(p)",
        f"p = Softmax <axis = 1> (x)  y = {LAST} (p)",
        {"axis_not_moved": ("axis = 1", "axis = 3")},
    ),
    "transpose_moved_past_a_join": Rewrite(
        IMAGES,
        f"p = {LAST} (x)  q = Tanh(p)  y = Concat <axis = 3> (p, q)",
        f"q = Tanh(x)  p = Concat <axis = 1> (x, q)  y = {LAST} (p)",
        {"swapped": ("(x, q)", "(q, x)")},
    ),
    "transpose_dropped_before_a_sum": Rewrite(
        IMAGES,
        f"p = {LAST} (x)  y = ReduceSum <keepdims = 0> (p, i3)",
        "y = ReduceSum <keepdims = 0> (x, i1)",
        {"axis_not_moved": ("i1", "i3"), "mean": ("Sum", "Mean")},
    ),
    "padding_folded": Rewrite(
        IMAGES,
        f"y = {PADDED} (x, k, b)",
        "p = Pad(x, around, nil)  y = Conv(p, k, b)",
        {"with_ones": ("nil", "one"), "mirrored": ("Pad", 'Pad <mode = "reflect">')},
    ),
    "same_padding_spelt_out": Rewrite(
        IMAGES,
        "p = Pad(x, behind)  y = Conv <strides = [2, 2]> (p, k)",
        'y = Conv <strides = [2, 2], auto_pad = "SAME_UPPER"> (x, k)',
        {"in_front": ("UPPER", "LOWER")},
    ),
    "padding_folded_into_a_mean": Rewrite(
        IMAGES,
        "p = Pad(x, around)  y = AveragePool <kernel_shape = [3, 3]> (p)",
        "y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1> (x)",
        {"not_counted": ("pad = 1", "pad = 0")},
    ),
    "activation_moved_past_a_pool": Rewrite(
        IMAGES,
        "p = Relu(x)  y = MaxPool <kernel_shape = [2, 2]> (p)",
        "p = MaxPool <kernel_shape = [2, 2]> (x)  y = Relu(p)",
        {"other_window": ("2, 2]", "2, 2], dilations = [2, 1], pads = [1, 0, 0, 0]")},
    ),
    "gemm": Rewrite(
        SQUARE,
        "h = MatMul(x, w)  g = Mul(h, half)  y = Add(g, b)",
        "y = Gemm <alpha = 0.5, transB = 1> (x, w_turned, b)",
        {"not_turned": ("transB = 1", "transB = 0"), "beta": ("alpha", "beta"), "input": ("transB", "transA")},
    ),
    "relu6": Rewrite(
        ROWS,
        "p = Relu(x)  y = Min(p, three)",
        "y = Clip(x, nil, three)",
        {"top": ("three", "two"), "foot": ("nil", "")},
    ),
    "leaky_relu": Rewrite(
        ROWS, "y = PRelu(x, small)", "y = LeakyRelu <alpha = 0.01> (x)", {"slope": ("0.01", "0.011")}
    ),
    "hard_swish": Rewrite(
        ROWS,
        "y = HardSwish(x)",
        "p = Add(x, three)  q = Clip(p, nil, six)  r = Mul(q, x)  y = Div(r, six)",
        {"middle": ("three", "two"), "top": ("nil, six", "nil, three")},
    ),
    "hard_swish_by_a_gate": Rewrite(
        ROWS, "y = HardSwish(x)", "p = HardSigmoid <alpha = 0.16666667> (x)  y = Mul(x, p)", {"slope": ("6666667", "7")}
    ),
    "gelu": Rewrite(
        ROWS,
        "y = Gelu(x)",
        "p = Div(x, root2)  q = Erf(p)  r = Add(q, one)  s = Mul(x, r)  y = Mul(s, half)",
        {"times_the_root": ("Div", "Mul"), "tanh": ("Erf", "Tanh")},
    ),
    "gelu_by_tanh": Rewrite(
        ROWS,
        """p = Pow(x, three)  q = Mul(p, cubic)  r = Add(x, q)  s = Mul(r, slope)  t = Tanh(s)  u = Add(t, one)
        v = Mul(x, half)  y = Mul(v, u)""",
        'y = Gelu <approximate = "tanh"> (x)',
        {"exact": ("tanh", "none")},
    ),
    "layer_norm": Rewrite(
        BOXES,
        "y = LayerNormalization <epsilon = 0.01> (x, gain, shift)",
        """m = ReduceMean(x, im1)  c = Sub(x, m)  p = Pow(c, two)  v = ReduceMean(p, im1)  e = Add(v, small)
        r = Sqrt(e)  n = Div(c, r)  g = Mul(n, gain)  y = Add(g, shift)""",
        {
            "epsilon": ("small", "smaller"),
            "epsilon_outside": ("e = Add(v, small)\n        r = Sqrt(e)", "e = Sqrt(v)  r = Add(e, small)"),
            "axis": ("im1", "i1"),
            "not_centred": ("Pow(c", "Pow(x"),
        },
    ),
    "l2_norm": Rewrite(
        ROWS,
        "p = Mul(x, x)  s = ReduceSum(p, i1)  r = Sqrt(s)  m = Max(r, small)  y = Div(x, m)",
        "r = ReduceL2(x, i1)  m = Max(small, r)  y = Div(x, m)",
        {"epsilon_added": ("Max", "Add"), "l1": ("L2", "L1")},
    ),
    "sums_regrouped": Rewrite(
        ROWS,
        "p = Sin(x)  q = Cos(x)  r = Sub(x, p)  y = Sub(r, q)",
        "q = Cos(x)  p = Sin(x)  r = Add(q, p)  y = Sub(x, r)",
        {"sign": ("Add", "Sub")},
    ),
    "products_regrouped": Rewrite(
        SQUARE,
        "p = Mul(x, half)  q = Sin(x)  y = MatMul(p, q)",
        "q = Sin(x)  p = MatMul(x, q)  y = Div(p, two)",
        {"commuted": ("(x, q)", "(q, x)")},
    ),
}

HOLD_ONLY_ELSEWHERE = {
    "scale_through_an_activation": (
        ROWS,
        "h = MatMul(x, w)  r = Relu(h)  y = Mul(r, gain)",
        "h = MatMul(x, w_columns)  y = Relu(h)",
    ),
    "offset_through_padding": (IMAGES, f"h = Add(x, b_image)  y = {PADDED} (h, k)", f"y = {PADDED} (x, k, k_summed)"),
    "offset_lost_in_padding": (
        IMAGES,
        "p = Mul(x, two)  q = Add(p, b_image)  y = Pad(q, around)",
        "p = Pad(x, around)  y = Mul(p, two)",
    ),
    "scale_through_padding_with_ones": (
        IMAGES,
        "p = Mul(x, two)  y = Pad(p, around, one)",
        "p = Pad(x, around, one)  y = Mul(p, two)",
    ),
    "padding_into_a_max_pool": (
        IMAGES,
        "p = Pad(x, around)  y = MaxPool <kernel_shape = [2, 2]> (p)",
        "y = MaxPool <kernel_shape = [2, 2], pads = [1, 1, 1, 1]> (x)",
    ),
    "activation_past_a_mean": (
        IMAGES,
        "p = Relu(x)  y = AveragePool <kernel_shape = [2, 2]> (p)",
        "p = AveragePool <kernel_shape = [2, 2]> (x)  y = Relu(p)",
    ),
    "negative_scale_past_a_maximum": (
        ROWS,
        "p = Neg(x)  y = ReduceMax(p, i1)",
        "p = ReduceMax(x, i1)  y = Neg(p)",
    ),
    "two_mirrors_as_one": (
        IMAGES,
        'p = Pad <mode = "reflect"> (x, around)  y = Pad <mode = "reflect"> (p, around)',
        'both = Add(around, around)  y = Pad <mode = "reflect"> (x, both)',
    ),
    "reshape_for_a_transpose": (ROWS, "y = Transpose(x)", "t = Concat <axis = 0> (i4, im1)  y = Reshape(x, t)"),
    "root_of_a_square": (ROWS, "p = Mul(x, x)  y = Sqrt(p)", "y = Identity(x)"),
}


def models(inputs, *texts):
    return [text_model(inputs, nodes, CONSTANTS) for nodes in texts]


@pytest.mark.parametrize("name", REWRITES)
def test_rewrite_is_proved(name):
    assert_proved(*models(*REWRITES[name][:3]))


@pytest.mark.parametrize(("name", "miss"), [(name, miss) for name in REWRITES for miss in REWRITES[name].misses])
def test_near_miss_is_not_proved(name, miss):
    inputs, before, after, misses = REWRITES[name]
    assert_near_miss(*models(inputs, before, after.replace(*misses[miss])))


@pytest.mark.parametrize("name", HOLD_ONLY_ELSEWHERE)
def test_rewrite_outside_its_condition_is_not_proved(name):
    assert_near_miss(*models(*HOLD_ONLY_ELSEWHERE[name]))
