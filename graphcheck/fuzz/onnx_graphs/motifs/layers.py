"""Matrix products and normalizations, and what optimisers fold into them."""

from graphcheck.fuzz.onnx_graphs.draft import Size, Tensor
from graphcheck.fuzz.onnx_graphs.motifs.moves import transpose
from graphcheck.fuzz.onnx_graphs.motifs.pointwise import activation, divisor, other_operand
from graphcheck.fuzz.onnx_graphs.motifs.windows import batch_norm
from graphcheck.fuzz.onnx_graphs.registry import motif, step
from graphcheck.fuzz.onnx_graphs.sketch import FLOAT32, Sketch, fixed, require


def _factor(g: Sketch, x: Tensor, shape: list[Size]) -> Tensor:
    """A right operand of this shape, which may come through a Transpose or a scale."""
    way = g.dice.pick(8)
    if way < 5 or len(shape) < 2:
        return g.parameter(shape, x)
    if way == 5:
        return scaled(g, g.input(shape, x.dtype), ())
    order = list(range(len(shape)))
    order = g.dice.usually([*order[:-2], *order[:-3:-1]], g.dice.shuffled(order))
    source = [shape[order.index(axis)] for axis in range(len(shape))]
    perm = None if order == sorted(order, reverse=True) and g.dice.flag() else order
    return g.Transpose(g.input(source, x.dtype) if way == 6 else g.parameter(source, x), perm=perm)


@step
def matmul(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank)
    depth = x.shape[-1]
    width = g.dice.choice(*fixed([size for size in x.shape[-2:] if isinstance(size, int)]), 3, 1)
    shape: list[Size] = g.dice.usually([depth, width], [*x.shape[:-2], depth, width], [1, depth, width], [depth])
    if x.rank > 1 and g.dice.one_in(8):
        return g.MatMul(g.parameter([width, x.shape[-2]], x), x)
    return g.MatMul(x, _factor(g, x, shape))


@step
def gemm(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank == 2)
    flips_a, flips_b = g.dice.one_in(4), g.dice.flag()
    rows, depth = x.shape[::-1] if flips_a else x.shape
    width = g.dice.choice(*(size for size in x.shape if isinstance(size, int)), 3)
    weights = _factor(g, x, [width, depth] if flips_b else [depth, width])
    shapes: list[list[Size] | None] = [[width], None, [width], None, [1, width], [], [rows, 1], [rows, width]]
    bias = g.dice.choice(*shapes)
    flips = {"transA": 1 if flips_a else None, "transB": 1 if flips_b else g.dice.choice(None, 0)}
    return g.Gemm(x, weights, None if bias is None else g.parameter(bias, x), **flips)


def scaled(g: Sketch, x: Tensor, usual: tuple[int, ...] = ()) -> Tensor:
    factor = divisor(g, x, usual)
    return g.Div(x, factor) if g.dice.one_in(3) else g.either_way("Mul", x, factor)


def shifted(g: Sketch, x: Tensor) -> Tensor:
    return g.either_way(g.dice.usually("Add", "Sub"), x, g.weights(g.beside(x), x))


def biased(g: Sketch, x: Tensor) -> Tensor:
    usual = tuple(size for size in x.shape[-1:] if isinstance(size, int))
    return g.either_way(g.dice.usually("Add", "Sub", "Sum", odds=5), x, other_operand(g, x, usual))


@motif(7)
def product_and_neighbours(g: Sketch) -> Tensor:
    is_gemm = g.dice.flag()
    x = g.operand(2, 2, "f") if is_gemm else g.operand(g.dice.usually(2, 1), g.dice.choice(2, 4))
    leader = g.dice.choice(None, None, None, transpose, transpose, scaled, biased)
    x = (gemm if is_gemm else matmul)(g, leader(g, x) if leader else x)
    for _ in range(g.dice.choice(1, 1, 1, 2, 0 if leader else 3)):
        x = g.dice.choice(*[biased, scaled, batch_norm] * 2, biased, activation, transpose, matmul)(g, x)
    return x


@motif()
def transposed_operands(g: Sketch) -> Tensor:
    a = g.start([size := g.dice.size(2, 3)] * g.dice.size(2, 4), most_free=0)
    order = list(range(a.rank))
    order = g.dice.usually([*order[:-2], *order[:-3:-1]], g.dice.shuffled(order), odds=2)
    b = g.parameter([size] * a.rank, a) if g.dice.one_in(3) else g.input(a.shape, a.dtype)
    y = g.MatMul(g.Transpose(a, perm=order), g.Transpose(b, perm=g.dice.usually(order, order[::-1])))
    return transpose(g, y) if g.dice.one_in(3) else y


@motif()
def flattened_product(g: Sketch) -> Tensor:
    """As exporters write a dense layer on a batch of sequences."""
    x = g.operand(3, 4, "f")
    *leading, depth = fixed(x.shape)
    y = g.dice.choice(gemm, matmul)(g, g.Reshape(x, [-1, depth], allowzero=None))
    y = g.Reshape(y, [*g.dice.usually(leading, leading[::-1]), -1], allowzero=None)
    return g.dice.choice(biased, batch_norm, activation)(g, y)


@step
def layer_norm(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank)
    axis = g.dice.usually(-1, g.dice.axis(x.rank), odds=2)
    scale, said = g.parameter(x.shape[axis:], x), g.dice.choice(None, -1) if axis == -1 else axis
    if g.opset >= 23 and g.dice.flag():
        return g.RMSNormalization(x, scale, axis=said)
    return g.LayerNormalization(x, scale, g.parameter(x.shape[axis:], x) if g.dice.flag() else None, axis=said)


@step
def channel_norm(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank > 2)
    (channels,) = fixed(x.shape[1:2])
    op = g.dice.choice("InstanceNormalization", "GroupNormalization", "LRN", "MeanVarianceNormalization")
    if op in ("LRN", "MeanVarianceNormalization"):
        require(x.rank == 4 and x.dtype == FLOAT32)
        return g.op(op, x, size=3, axes=g.dice.choice([0, 2, 3], [2, 3]))
    groups = g.dice.choice(channels, 1)
    return g.op(op, x, g.weights([channels], x), g.weights([channels], x), num_groups=groups)


@step
def unit_norm(g: Sketch, x: Tensor) -> Tensor:
    require(x.rank)
    return g.LpNormalization(x)
