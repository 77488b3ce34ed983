"""Elementwise maths, casts, reductions and products."""

import numpy as np

from graphcheck.ir import FLOATS, INTEGERS, DType
from graphcheck.ir.dtypes import COMPLEX
from tests.conformance.cases import case, close, exact
from tests.conformance.draft import NUMBERS, PLAIN, REAL, WIDE_FLOATS

EDGES = (0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, np.inf, -np.inf, np.nan)


def with_edges(d, shape, dtype, edges=EDGES):
    """Noise, with ties, zeros and non-finite values among real floats."""
    array = d.array(shape, dtype, *d.choice((None, None), (-9, 9)))
    if dtype in FLOATS:
        array = np.where(d.rng.random(shape) < 0.3, d.rng.choice(edges, shape).astype(array.dtype), array)
    return d.feed(array)


def broadcastable(d, count=2):
    full = d.shape(empty=True)
    shapes = [tuple(d.choice(size, size, 1) for size in full[d.integer(0, len(full)) // 2 :]) for _ in range(count)]
    return [(*shapes[0], 5), *shapes[1:]] if d.rarely() else shapes


@case(
    *("Abs", "Ceil", "Conj", "Floor", "Invert", "IsFinite", "IsInf", "IsNan", "Neg", "Rint", "Round", "ZerosLike"),
    "OnesLike",
    rule=exact,
)
def exact_unary(d, op):
    return d.op(op, with_edges(d, d.shape(empty=True), d.dtype_for(op, NUMBERS)))


@case(
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Exp", "Expm1", "Inv", "Log", "Log1p"),
    *("Reciprocal", "Rsqrt", "Sigmoid", "Sign", "Sin", "Sinh", "Sqrt", "Square", "Tan", "Tanh"),
    rule=close(32, each=True),
)
def unary(d, op):
    return d.op(op, with_edges(d, d.shape(empty=True), d.dtype_for(op, NUMBERS)))


@case(
    *("Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "FloorDiv", "TruncateDiv", "Mod", "FloorMod", "TruncateMod"),
    *("Maximum", "Minimum", "SquaredDifference", "DivNoNan", "MulNoNan", "Atan2", "Xdivy", "Xlogy", "Xlog1py"),
    *("Less", "LessEqual", "Greater", "GreaterEqual", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift"),
    "RightShift",
    rule=close(each=True),
)
def binary(d, op):
    dtype = d.dtype_for(op)
    return d.op(op, *(with_edges(d, shape, dtype) for shape in broadcastable(d)))


@case("NextAfter", rule=exact)
def next_after(d, op):
    dtype = d.dtype_for(op)
    return d.op(op, *(d.tensor(shape, dtype) for shape in broadcastable(d)))


@case("Pow", rule=close(64, each=True))
def power(d, op):
    dtype, (base, exponent) = d.dtype_for(op, REAL), broadcastable(d)
    return d.op(op, with_edges(d, base, dtype), d.tensor(exponent, dtype, d.choice(0, 0, -2), 5))


@case("Equal", "NotEqual", shapes=False)
def equality(d, op):
    """TensorFlow's own shape rule forgets that sizes which turn out to differ give a scalar."""
    dtype = d.dtype_for(op, PLAIN - COMPLEX)
    return d.op(op, *(with_edges(d, shape, dtype) for shape in broadcastable(d)), incompatible_shape_error=d.flag())


@case("ApproximateEqual")
def approximate_equality(d, op):
    dtype, shape = d.dtype_for(op), d.shape()
    return d.op(op, *(with_edges(d, shape, dtype) for _ in "xy"), tolerance=d.choice(0.5, 2.0))


@case("LogicalNot", "LogicalAnd", "LogicalOr")
def logic(d, op):
    return d.op(op, *(d.tensor(shape, bool) for shape in broadcastable(d, 1 if op == "LogicalNot" else 2)))


@case("AddN", "AccumulateNV2")
def add_n(d, op):
    dtype, shape = d.dtype_for("AddN", NUMBERS if op == "AddN" else WIDE_FLOATS), d.shape(empty=True)
    parts = [d.tensor(shape, dtype) for _ in range(d.integer(1, 4))]
    if op == "AccumulateNV2":
        return d.op(op, parts, shape=shape)
    return d.op(op, [*parts, d.tensor((1, *shape), dtype)] if d.rarely() else parts)


@case("BiasAdd", "BiasAddV1")
def bias_add(d, op):
    dtype, shape = d.dtype_for(op), d.shape(2, 5)
    attrs = {"data_format": d.choice("NHWC", "NCHW")} if op == "BiasAdd" else {}
    channels = 1 if d.rarely() else shape[1 if "NCHW" in attrs.values() else -1]
    return d.op(op, d.tensor(shape, dtype), d.tensor((channels,), dtype), **attrs)


@case("ClipByValue", rule=exact)
def clip(d, op):
    dtype, shape = d.dtype_for(op, REAL), d.shape()
    return d.op(op, d.tensor(shape, dtype), *(d.tensor(d.choice((), shape), dtype) for _ in "ab"))


@case("Select", rule=exact, weight=2)
def select(d, op):
    dtype, shape = d.dtype_for(op), d.shape()
    condition = d.tensor(d.choice(shape, shape[:1], (), shape[-1:]), bool)
    return d.op(op, condition, d.tensor(shape, dtype), d.tensor(() if d.rarely() else shape, dtype))


@case("SelectV2", rule=exact)
def select_v2(d, op):
    dtype, (condition, *branches) = d.dtype_for(op), broadcastable(d, 3)
    return d.op(op, d.tensor(condition, bool), *(d.tensor(shape, dtype) for shape in branches))


@case("Cast", rule=exact, weight=8)
def cast(d, op):
    source, target = (d.choice(*sorted(NUMBERS | {DType.bool}, key=str)) for _ in "st")
    # A float that is outside the range of an integer type has no defined result.
    inside = (0 if target.name.startswith("u") else -100, 100) if target in INTEGERS and source not in INTEGERS else ()
    truncate = {source, target} <= FLOATS and d.flag()
    return d.op(op, d.tensor(d.shape(), source, *inside), DstT=target, Truncate=truncate)


@case("Bitcast", rule=exact, weight=2)
def bitcast(d, op):
    source, target = d.dtype_for(op, REAL), d.dtype_for(op, INTEGERS)
    ratio = target.numpy.itemsize // source.numpy.itemsize
    return d.op(op, d.tensor(d.shape() + ((ratio + d.rarely(),) if ratio > 1 else ()), source), type=target)


@case("Complex", rule=exact)
def complex_from_parts(d, op):
    part, whole = d.choice((DType.float32, "complex64"), (DType.float64, "complex128"))
    return d.op(op, *(with_edges(d, shape, part) for shape in broadcastable(d)), Tout=whole)


@case("Real", "Imag", "Angle", "ComplexAbs")
def complex_parts(d, op):
    part, whole = d.choice(("float32", "complex64"), ("float64", "complex128"))
    return d.op(op, d.tensor(d.shape(), whole), Tout=part)


@case("Sum", "Prod", "Mean", "Max", "Min", "EuclideanNorm", "All", "Any", weight=2)
def reduction(d, op):
    dtype = DType.bool if op in ("All", "Any") else d.dtype_for(op, FLOATS | COMPLEX if "Norm" in op else NUMBERS)
    shape = d.shape(most=3, empty=True)
    axes = [d.axis(len(shape)) for _ in range(d.integer(0, min(len(shape), 2)))]
    axes = axes[0] if len(axes) == 1 and d.flag() else axes
    bounds = (0.5, 1.5) if dtype in FLOATS and dtype not in WIDE_FLOATS else ()
    return d.op(op, d.tensor(shape, dtype, *bounds), d.indices(axes), keep_dims=d.flag())


@case("L2Loss")
def l2_loss(d, op):
    return d.op(op, d.tensor(d.shape(), d.dtype_for(op)))


@case("ArgMax", "ArgMin", weight=2)
def arg_extreme(d, op):
    shape = d.shape(1, empty=True)
    x = with_edges(d, shape, d.dtype_for(op), edges=(0.0, 1.0, 9.0, -9.0))
    return d.op(op, x, d.indices(d.axis(len(shape)), [DType.int32]), output_type=d.choice("int64", "int32"))


@case("Cumsum", "Cumprod", "CumulativeLogsumexp")
def scan(d, op):
    shape = d.shape(1, empty=True)
    x = d.tensor(shape, d.dtype_for(op))
    return d.op(op, x, d.indices(d.axis(len(shape))), exclusive=d.flag(), reverse=d.flag())


def matrices(d, dtypes, batches, turned):
    rows, inner, columns = d.shape(3, 3, empty=True)
    sizes = [(rows, inner), (inner + d.rarely(), columns)]
    return [
        d.tensor((*batch, *(size[::-1] if turn else size)), dtype, -3, 3)
        for dtype, batch, size, turn in zip(dtypes, batches, sizes, turned, strict=True)
    ]


@case("MatMul", weight=2)
def mat_mul(d, op):
    turned = d.flag(), d.flag()
    operands = matrices(d, [d.dtype_for(op)] * 2, [(), (1,) * d.rarely()], turned)
    return d.op(op, *operands, transpose_a=turned[0], transpose_b=turned[1])


@case("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", weight=2)
def batch_mat_mul(d, op):
    turned, dtypes = (d.flag(), d.flag()), [d.dtype_for("BatchMatMul")] * 2
    batches = [d.shape(0, 2)] * 2 if op == "BatchMatMul" and not d.rarely() else broadcastable(d)
    attrs = {"Tout": dtypes[0]} if op == "BatchMatMulV3" else {}
    if attrs and d.flag():
        dtypes, attrs = [DType.int8] * 2, {"Tout": DType.int32}
    return d.op(op, *matrices(d, dtypes, batches, turned), adj_x=turned[0], adj_y=turned[1], **attrs)


EQUATIONS = (
    *("ab,bc->ac", "abc,cde->abde", "aecd,abcd->acbe", "acbe,aecd->abcd", "...ab,...bc->...ac", "a...,a...->..."),
    *("a,b->ba", "ab,ab->", "aa->a", "aab->", "ab->aab", "...a->...", "a...b,b->b...a", "ab,cd->a", "AB,B->A"),
)


@case("Einsum", weight=3)
def einsum(d, op):
    equation, dtype = d.choice(*EQUATIONS), d.dtype_for(op, {*WIDE_FLOATS, *COMPLEX, DType.int32})
    sizes = {label: (d.integer(1, 3),) for label in "abcdeAB"}
    terms = equation.partition("->")[0].replace("...", ".").split(",")
    shapes = [
        sum((sizes.get(label, batch[:2]) for label in term), ())
        for term, batch in zip(terms, broadcastable(d), strict=False)
    ]
    return d.op(op, [d.tensor(shape, dtype, -3, 3) for shape in shapes], equation=equation)


@case("Cross")
def cross(d, op):
    dtype, shape = d.dtype_for(op), (*d.shape(0, 2), 3 - d.rarely())
    return d.op(op, d.tensor(shape, dtype), d.tensor(shape, dtype))


@case("Erf", "Erfc", rule=close(256, each=True), weight=2)
def error_function(d, op):
    reach = d.choice(1e-6, 1, 5, 9)
    return d.op(op, d.tensor((40,), d.dtype_for(op), -reach, reach))


@case("Lgamma", "Digamma", rule=close(256))
def gamma_function(d, op):
    x = d.rng.integers(*d.choice((-20, 20), (1, 400)), 8) / 4
    return d.op(op, d.feed(x.astype(d.dtype_for(op).numpy)))


def well_conditioned(d, dtype, batch, size):
    """Positive definite, but for a little asymmetry."""
    noise = d.array((*batch, size, size), dtype, -1, 1)
    return d.feed((noise @ noise.mT.conj() + 3 * np.eye(size) + np.triu(noise, 1) / 4).astype(dtype.numpy))


@case("MatrixInverse", "MatrixDeterminant", "LogMatrixDeterminant", "Cholesky")
def factorization(d, op):
    dtype, size = d.dtype_for(op, {*WIDE_FLOATS, *COMPLEX}), d.integer(1, 4)
    # Where Cholesky fails, TensorFlow leaves half of its output unwritten.
    singular = op != "Cholesky" and d.rarely()
    x = d.feed(np.zeros((size, size), np.float32)) if singular else well_conditioned(d, dtype, d.shape(0, 2), size)
    return d.op(op, x, **{"adjoint": d.flag()} if op == "MatrixInverse" else {})


@case("MatrixSolve", "MatrixTriangularSolve")
def solve(d, op):
    dtype, batch, size = d.dtype_for(op, {*WIDE_FLOATS, *COMPLEX}), d.shape(0, 2), d.integer(1, 4)
    right = d.tensor((*d.choice(batch, batch, ()), size + d.rarely(), d.integer(1, 3)), dtype)
    attrs = {"lower": d.flag()} if "Triangular" in op else {}
    return d.op(op, well_conditioned(d, dtype, batch, size), right, adjoint=d.flag(), **attrs)
