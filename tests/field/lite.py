"""TFLite files."""

import numpy as np

from tests.field.registry import Staging, report
from tests.field.writing import fixed, noise, weights
from tests.pairs.recipes import TFLITE
from tests.tflite_sketch import Sketch, table


class _Writer(Sketch):
    def node(self, op, shape, *operands, dtype="float32", options=None):
        """An operand is the index of a tensor, or a NumPy constant."""
        inputs = [each if type(each) is int else self.constant(f"c{len(self.tensors)}", each) for each in operands]
        return self.op(op, inputs, self.tensor(f"{op.lower()}_{len(self.tensors)}", shape, dtype), options)

    def reshape(self, x, *shape):
        return self.node("RESHAPE", shape, x, np.int32(shape))

    def dense(self, shape, x, kernel, bias):
        return self.node("FULLY_CONNECTED", shape, x, kernel, bias, options=table("FullyConnectedOptions"))


def _files(shape, *bodies):
    """Each body takes a writer and the input `x`, and returns the output."""

    def file(body):
        w = _Writer()
        x = w.tensor("x", shape)
        y = body(w, x)
        w.tensors[y].name = "y"
        return w.content([x], [y])

    return [file(body) for body in bodies]


@report(TFLITE, "https://github.com/apache/tvm/issues/18590")
def halves_rounded_away_from_zero():
    """Round should take a half to the even neighbour. Here it finds the cells, 8 pixels wide, of some key points."""
    shape, cell, half = (5, 2), np.float32([8]), np.float32([0.5])

    def before(w, x):
        return w.node("ROUND", shape, w.node("DIV", shape, x, cell))

    def faulty(w, x):
        cells = w.node("DIV", shape, x, cell)
        size = w.node("FLOOR", shape, w.node("ADD", shape, w.node("ABS", shape, cells), half))
        return w.node("MUL", shape, size, w.node("SIGN", shape, cells))

    def twin(w, x):
        cells = w.node("MUL", shape, x, 1 / cell)
        whole = w.node("FLOOR", shape, cells)
        rest = w.node("SUB", shape, cells, whole)
        over = w.node("CAST", shape, w.node("GREATER", shape, rest, half, dtype="bool"))
        odd = w.node("FLOOR_MOD", shape, whole, np.float32([2]))
        step = w.node("SELECT", shape, w.node("EQUAL", shape, rest, half, dtype="bool"), odd, over)
        return w.node("ADD", shape, whole, step)

    return Staging(
        *_files(shape, before, faulty, twin),
        witness={"x": np.float32([[20, 31], [45, 12], [52, 60], [9, 38], [27, 3]])},
        ordinary=lambda rng: {"x": rng.uniform(0, 64, shape).astype(np.float32)},
    )


@report(TFLITE, "https://github.com/tensorflow/tensorflow/issues/120291")
def restacked_columns_left_in_place():
    """Taking columns apart and joining them end to end reorders the values, but was removed as if it did not."""

    def scored(arrange):
        return lambda w, x: w.dense((1, 3), w.reshape(arrange(w, x), 1, 24), weights(24, 3).T.copy(), fixed(3))

    def restacked(w, x):
        columns = [w.node("SLICE", (6, 1), x, np.int32([0, index]), np.int32([6, 1])) for index in range(4)]
        return w.node("CONCATENATION", (24, 1), *columns, options=table("ConcatenationOptions", axis=0))

    files = _files(
        (6, 4),
        scored(restacked),
        scored(lambda w, x: x),
        scored(lambda w, x: w.node("TRANSPOSE", (4, 6), x, np.int32([1, 0]))),
    )
    return Staging(*files, witness={"x": fixed(6, 4)}, ordinary=lambda rng: {"x": noise(rng, 6, 4)})


@report(TFLITE, "https://github.com/tensorflow/tensorflow/issues/30232")
def column_bias_cut_to_one_value():
    """A matrix times a column, plus a column, was fused into a dense layer whose bias has a single value."""
    matrix, bias = weights(10, 16).T.copy(), 0.3 * fixed(16)

    def before(w, x):
        product = w.node("BATCH_MATMUL", (16, 1), matrix, x, options=table("BatchMatMulOptions"))
        return w.node("ADD", (16, 1), product, bias.reshape(16, 1))

    files = _files(
        (10, 1),
        before,
        lambda w, x: w.dense((16, 1), matrix, w.reshape(x, 1, 10), bias[:1]),
        lambda w, x: w.reshape(w.dense((1, 16), w.reshape(x, 1, 10), matrix, bias), 16, 1),
    )
    return Staging(*files, witness={"x": fixed(10, 1)}, ordinary=lambda rng: {"x": noise(rng, 10, 1)})
