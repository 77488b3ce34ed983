"""Today's encodings, each as its quantizer writes it and with a mistake."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime.capi import _pybind_state as quantizers

from graphcheck.formats import bit_fields
from tests.verify.nets import normal
from tests.verify.written import assert_different, assert_equivalent, judged, written

ENDS = "(float[6,80] x) => (float[6,24] y)"
WEIGHTS = normal(80, 24, scale=0.1)
PRODUCT = written(ENDS, "y = MatMul(x, w)", w=WEIGHTS)


def with_one_scale_off(scales, factor=1.2):
    scales = scales.copy()
    scales.flat[5] *= factor
    return scales


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("bits", [4, 8])
def test_weights_in_blocks(bits, symmetric, level):
    """The last block is only half full. At level 4 the kernel also rounds its input."""
    codes, scales = np.zeros((24, 3, 4 * bits), np.uint8), np.zeros((24, 3), np.float32)
    zeros = np.zeros((24, -(-3 * bits // 8)), np.uint8)
    getattr(quantizers, f"quantize_matmul_{bits}bits")(codes, WEIGHTS, scales, zeros, 32, 24, 80, symmetric)
    settings = f"K=80, N=24, bits={bits}, block_size=32, accuracy_level={level}"
    node = f"y = com.microsoft.MatMulNBits<{settings}>(x, codes, scales{'' if symmetric else ', points'})"
    points = {} if symmetric else {"points": zeros}
    assert_equivalent(judged(PRODUCT, written(ENDS, node, codes=codes, scales=scales, **points)))
    assert_different(judged(PRODUCT, written(ENDS, node, codes=codes, scales=with_one_scale_off(scales), **points)))


@pytest.mark.parametrize("book", [0, 1], ids=["fp4", "nf4"])
def test_weights_from_a_code_book(book):
    codes, scales = np.zeros(80 * 24 // 2, np.uint8), np.zeros(80 * 24 // 32, np.float32)
    quantizers.quantize_matmul_bnb4(codes, WEIGHTS.T.copy(), scales, 32, book, 24, 80)
    node = f"y = com.microsoft.MatMulBnb4<K=80, N=24, block_size=32, quant_type={book}>(x, codes, scales)"
    assert_equivalent(judged(PRODUCT, written(ENDS, node, codes=codes, scales=scales)))
    assert_different(judged(PRODUCT, written(ENDS, node, codes=codes, scales=with_one_scale_off(scales, 0.5))))


@pytest.mark.parametrize("packing", ["int4", "bytes"])
def test_a_table_in_blocks(packing):
    ends, table = "(int64[4,12] ids) => (float[4,12,32] y)", normal(20, 32)
    blocks = table.reshape(20, 2, 16)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)[..., 0] / -8
    codes = np.rint(blocks / scales[..., None]).clip(-8, 7).reshape(20, 32)
    codes = codes.astype(ml_dtypes.int4) if packing == "int4" else bit_fields.pack(codes + 8, 4, 16)
    before = written(ends, "y = Gather(table, ids)", table=table)
    node = "y = com.microsoft.GatherBlockQuantized<block_size=16>(codes, ids, scales)"
    assert_equivalent(judged(before, written(ends, node, codes=codes, scales=scales)))
    assert_different(judged(before, written(ends, node, codes=codes, scales=with_one_scale_off(scales))))


@pytest.mark.parametrize("kind", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_weights_and_activations_in_float8(kind):
    nodes = """
        w = DequantizeLinear(codes, scale)  h = MatMul(x, w)
        q = QuantizeLinear(h, step, nought)  y = DequantizeLinear(q, read_step, nought)
    """
    constants = {"codes": (WEIGHTS * 512).astype(kind), "nought": np.zeros((), kind), "step": 1 / 64}

    def after(scale=1.0, step=1.0):
        return written(ENDS, nodes, scale=scale / 512, read_step=step / 64, **constants)

    assert_equivalent(judged(PRODUCT, after()))
    assert_different(judged(PRODUCT, after(scale=1.2)))
    assert_different(judged(PRODUCT, after(step=1.2)))


@pytest.mark.skipif(not hasattr(onnx.TensorProto, "INT2"), reason="needs a newer onnx")
def test_ternary_weights_in_two_bits():
    signs = np.sign(WEIGHTS) * (np.abs(WEIGHTS) > 0.05)

    def after(codes):
        model = written(
            ENDS, "w = DequantizeLinear(codes, s)  y = MatMul(x, w)", codes=codes.astype(ml_dtypes.int2), s=0.125
        )
        model.ir_version, model.opset_import[0].version = 13, 25
        return model

    before = written(ENDS, "y = MatMul(x, w)", w=signs / 8)
    assert_equivalent(judged(before, after(signs)))
    assert_different(judged(before, after(np.roll(signs, 1))))


@pytest.mark.parametrize(("divisor", "verdict"), [(2**0.5, "equivalent"), (1.42, "different")])
def test_a_constant_in_half_precision_is_a_factor_of_its_own_also_beside_a_loud_channel(divisor, verdict):
    ends, gains = "(float[512,80] x) => (float[512,80] y)", np.geomspace(0.01, 30, 80).astype(np.float32)
    before = written(ends, "h = Mul(x, gains)  y = Div(h, root)", gains=gains, root=2**0.5)
    nodes = "h = Mul(x, gains)  n = Cast<to=10>(h)  d = Div(n, root)  y = Cast<to=1>(d)"
    assert judged(before, written(ends, nodes, gains=gains, root=np.float16(divisor))).verdict == verdict


@pytest.mark.parametrize(("size", "verdict"), [(1e-8, "equivalent"), (1e-4, "different")])
def test_only_a_dead_channel_may_be_lost_in_half_precision(size, verdict):
    ends, gains = "(float[32,8] x) => (float[32,8] y)", np.array([size, *[1] * 7], np.float32)
    nodes = "n = Cast<to=10>(x)  h = Mul(n, gains)  y = Cast<to=1>(h)"
    after = written(ends, nodes, gains=np.array([0, *[1] * 7], np.float16))
    assert judged(written(ends, "y = Mul(x, gains)", gains=gains), after).verdict == verdict
