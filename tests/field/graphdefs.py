"""TensorFlow graphs."""

import numpy as np

from graphcheck import GraphBuilder
from graphcheck.formats import graphdef
from tests.field.registry import Staging, report
from tests.field.writing import fixed, noise, weights
from tests.pairs.recipes import GRAPHDEF


def _files(inputs, *bodies, dtype=np.float32):
    """Each body takes a builder and the placeholders, and returns the output."""

    def file(body):
        g = GraphBuilder()
        placeholders = [g.input(name, shape, dtype) for name, shape in inputs.items()]
        return graphdef.to_bytes(g.build(y=body(g, *placeholders)))

    return [file(body) for body in bodies]


@report(GRAPHDEF, "https://github.com/onnx/tensorflow-onnx/issues/2174")
def floor_division_truncates():
    """Integer division rounds toward zero, so a length rounded up as -(-n // 4) is rounded down."""
    stride = np.int32(4)
    files = _files(
        {"lengths": (None,)},
        lambda g, n: g.Neg(g.FloorDiv(g.Neg(n), stride)),
        lambda g, n: g.Neg(g.TruncateDiv(g.Neg(n), stride)),
        lambda g, n: g.AddV2(g.FloorDiv(n, stride), g.Sign(g.FloorMod(n, stride))),
        dtype=np.int32,
    )
    return Staging(
        *files,
        witness={"lengths": np.int32([40, 37, 22])},
        ordinary=lambda rng: {"lengths": rng.integers(1, 500, 8, np.int32)},
    )


@report(GRAPHDEF, "https://github.com/apple/coremltools/pull/2769")
def angle_of_negative_reals():
    """Atan2 was written out with strict comparisons, so a number on the negative real axis has the angle 0, not pi."""
    zero = np.float32(0)

    def faulty(g, real, imaginary):
        side, upright = g.Sign(imaginary), g.Equal(real, zero)
        slope = g.RealDiv(imaginary, g.SelectV2(upright, np.float32(1), real))
        turn = g.SelectV2(g.Less(real, zero), g.Mul(side, np.float32(np.pi)), zero)
        return g.SelectV2(upright, g.Mul(side, np.float32(np.pi / 2)), g.AddV2(g.Atan(slope), turn))

    files = _files(
        {"real": (None, 9), "imaginary": (None, 9)},
        lambda g, real, imaginary: g.Atan2(imaginary, real),
        faulty,
        lambda g, real, imaginary: g.Angle(g.Complex(real, imaginary)),
    )
    # The first and last bins of a real signal's spectrum are real.
    spectrum = np.fft.rfft(fixed(4, 16)).astype(np.complex64)
    return Staging(
        *files,
        witness={"real": spectrum.real, "imaginary": spectrum.imag},
        ordinary=lambda rng: {"real": noise(rng, 4, 9), "imaginary": noise(rng, 4, 9)},
    )


@report(GRAPHDEF, "https://github.com/onnx/tensorflow-onnx/issues/914")
def resize_without_half_pixels():
    """A bilinear resize lost its half-pixel centres."""
    size = np.int32([16, 16])
    sources = (np.arange(16) + 0.5) / 2 - 0.5
    blend = np.float32([np.interp(sources, np.arange(8), pixel) for pixel in np.eye(8)])

    def twin(g, image):
        planes = g.Transpose(image, np.int32([0, 3, 1, 2]))
        larger = g.BatchMatMulV2(blend.T.copy(), g.BatchMatMulV2(planes, blend))
        return g.Transpose(larger, np.int32([0, 2, 3, 1]))

    files = _files(
        {"image": (None, 8, 8, 3)},
        lambda g, image: g.ResizeBilinear(image, size, half_pixel_centers=True),
        lambda g, image: g.ResizeBilinear(image, size),
        twin,
    )
    return Staging(*files, witness={"image": fixed(1, 8, 8, 3)}, ordinary=lambda rng: {"image": noise(rng, 2, 8, 8, 3)})


@report(GRAPHDEF, "https://github.com/tensorflow/tensorflow/issues/116436")
def relu_stripped_from_argmin():
    """A Relu under an ArgMin was removed as monotonic. It made ties, of which the first was chosen."""
    capacity, axis = np.float32([4, 6, 5, 8]), np.int32(1)
    files = _files(
        {"load": (None, 4)},
        lambda g, load: g.ArgMin(g.Relu(g.Sub(load, capacity)), axis),
        lambda g, load: g.ArgMin(g.Sub(load, capacity), axis),
        lambda g, load: g.ArgMax(g.Minimum(g.Sub(capacity, load), np.float32(0)), axis),
    )
    return Staging(
        *files,
        witness={"load": np.float32([[7, 5, 1, 9]])},
        ordinary=lambda rng: {"load": rng.uniform(0, 15, (6, 4)).astype(np.float32)},
    )


@report(GRAPHDEF, "https://github.com/tensorflow/tensorflow/issues/119428")
def product_with_zero_folded():
    """IsNan(x * 0) finds the rows that are not finite, until the product is folded to zero."""

    def guarded(unusable):
        def body(g, x):
            score = g.Sigmoid(g.MatMul(x, weights(6, 1)))
            return g.SelectV2(g.Any(unusable(g, x), np.int32([1]), keep_dims=True), np.float32(-1), score)

        return body

    files = _files(
        {"x": (None, 6)},
        guarded(lambda g, x: g.IsNan(g.Mul(x, np.float32(0)))),
        guarded(lambda g, x: g.IsNan(g.ZerosLike(x))),
        guarded(lambda g, x: g.LogicalNot(g.IsFinite(x))),
    )
    witness = fixed(3, 6)
    witness[2, 1] = np.inf
    return Staging(*files, witness={"x": witness}, ordinary=lambda rng: {"x": noise(rng, 4, 6)})
