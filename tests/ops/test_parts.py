"""Work that is cut into parts gives what it gives whole. Whole numbers make the sums exact."""

import numpy as np
import pytest

from graphcheck.ir import DType
from graphcheck.ops import parts
from graphcheck.ops.convolution import convolve, convolve_depthwise
from graphcheck.ops.elementwise import bias_add
from graphcheck.ops.normalization import normalize
from graphcheck.ops.quantized_arithmetic import quantized_matmul
from graphcheck.ops.registry import OPS
from graphcheck.ops.windows import Window


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1001, 300), (300, 150)),
        ((49, 700), (700, 1203)),
        ((3, 401, 100), (100, 130)),
        ((2, 1, 30, 400), (3, 400, 777)),
    ],
)
def test_a_product_in_parts(monkeypatch, left, right):
    a, b, counts = whole_numbers(*left), whole_numbers(*right), []
    monkeypatch.setattr("graphcheck.cores.spread", lambda work, items: counts.append(len([*map(work, items)])))

    np.testing.assert_array_equal(parts.multiply(a, b), a @ b)
    assert counts[0] > 1


def test_a_large_product_of_the_wrong_shapes_is_refused():
    with pytest.raises(ValueError, match="mismatch"):
        parts.multiply(whole_numbers(1000, 300), whole_numbers(301, 200))


@pytest.mark.parametrize("shape", [(300_001,), (7, 301, 131), (2, 200_000)])
def test_an_elementwise_function_in_blocks(shape):
    x, row = whole_numbers(*shape), whole_numbers(shape[-1])
    result = parts.in_blocks(lambda block: (block + row).astype(np.int8), x)

    assert result.dtype == np.int8
    np.testing.assert_array_equal(result, x + row)


@pytest.mark.parametrize(
    ("name", "others", "attrs"),
    [
        ("Sub", [whole_numbers(21)], {}),
        ("Greater", [whole_numbers(21)], {}),
        ("Softmax", [], {}),
        ("FakeQuantWithMinMaxArgs", [], {"min": -1.1, "max": 2.3, "num_bits": 4, "narrow_range": False}),
    ],
)
def test_a_large_tensor_gives_what_its_rows_give_alone(name, others, attrs):
    x, kernel = whole_numbers(400, 50, 21) / 3, OPS[name].kernel.function

    np.testing.assert_array_equal(kernel(x, *others, **attrs), [kernel(rows, *others, **attrs) for rows in x])


def test_a_bias_on_long_rows():
    x, bias = whole_numbers(3, 61, 67, 24), whole_numbers(24)

    np.testing.assert_array_equal(bias_add(x, bias), x + bias)


def test_a_batch_norm_in_bands():
    x, scale, mean = whole_numbers(3, 61, 67, 24), whole_numbers(24), whole_numbers(1, 24)[0]

    np.testing.assert_array_equal(normalize(x, scale, mean, mean, np.ones_like(mean), 0), (x - mean) * scale + mean)


@pytest.mark.parametrize("stride", [1, 2])
def test_convolutions_in_parts(stride):
    x, filters = whole_numbers(2, 101, 97, 32), whole_numbers(3, 3, 32, 8)
    window = Window((3, 3), (stride, stride), (1, 1), "SAME")
    patches = window.patches(x)

    np.testing.assert_array_equal(convolve(x, filters, window), np.tensordot(patches, filters, 3))
    depthwise = convolve_depthwise(x, filters[..., :1], window)
    np.testing.assert_array_equal(depthwise, (patches * filters[..., 0]).sum((3, 4)))


@pytest.mark.parametrize("largest_weight", [3, 255], ids=["sums_fit_float32", "sums_need_float64"])
def test_long_integer_sums_are_exact(largest_weight):
    rng = np.random.default_rng(0)
    a, b = rng.integers(200, 256, (5, 4001), np.uint8), rng.integers(0, largest_weight + 1, (4001, 7), np.uint8)
    ends = np.float32([0, 255, 0, 255])
    sums, *_ = quantized_matmul(a, b, *ends, Toutput=DType.qint32, transpose_a=False, transpose_b=False)

    np.testing.assert_array_equal(sums, a.astype(np.int64) @ b)
