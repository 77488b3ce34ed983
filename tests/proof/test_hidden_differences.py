"""Pairs that differ only where a careless normal form would not look. Each is shown to differ on the runtime."""

import numpy as np
import pytest

import graphcheck
from graphcheck.errors import InvalidModelError
from graphcheck.ir import identical
from tests.verify.nets import normal
from tests.verify.written import written

VECTOR, FREE = "(float[4] x) => (float[4] y)", "(float[n] x) => (float[?] y)"
SQUARE = "(float[4,4] x) => (float[4,4] y)"
X = np.float32([0.3, 1.4, 2.6, 0])


def floats(*values):
    return np.float32(values)


def twice(ends, nodes, name, before, after, **constants):
    return [written(ends, nodes, **constants, **{name: value}) for value in (before, after)]


def outcome(model, x):
    try:
        return graphcheck.run(model, {"x": x})["y"]
    except InvalidModelError:
        return np.array("fails", object)


MASKED = "m = Sign(x) i = Sub(one, m) k = Mul(i, big) t = Add(k, bias) y = Softmax(t)"
MULTIPLIED_OUT = "m = Sign(x) i = Mul(m, big) k = Sub(i, big) t = Add(k, bias) y = Softmax(t)"
BIASES = floats(0, 1, 2, 3), floats(9, -5, 0, 0)
HALVED = "s = Shape(x) h = Div(s, two) m = ReduceSum(x) e = Expand(m, h) y = Gather(e, first)"
POOLED = "p = MaxPool<kernel_shape=[2], strides=[2]>(x) "
INFINITE = np.where(np.arange(16)[:, None] < 10, normal(16, 4), np.inf).astype(np.float32)

SLICED = "t = Transpose(x) a = Add(x, t) y = Slice({}, start, end)"


def with_default(alpha):
    function = f"""<domain: "local", opset_import: ["" : 21]>
        leaky <slope: float = {alpha}> (a) => (b) {{ b = LeakyRelu <alpha: float = @slope> (a) }}"""
    return written(VECTOR, "y = local.leaky(x)", function)


PAIRS = {
    "two summands that a slice makes the same": (
        normal(4, 4),
        [written("(float[4,4] x) => (float[1,1] y)", SLICED.format(of), start=[0, 0], end=[1, 1]) for of in "ax"],
    ),
    "a small constant beside a mask": (
        X,
        twice(VECTOR, "y = Add(x, k)", "k", *(floats(v, 0, 0, -1e9) for v in (1, 2))),
    ),
    "a mask that is computed": (
        X,
        [
            written(VECTOR, "m = Cos(z) i = Sub(one, m) k = Mul(i, big) y = Add(x, k)", z=X * 0, one=1.0, big=-1e9),
            written(VECTOR, "y = Add(x, k)", k=floats(0, 1e-3, 0, 0)),
        ],
    ),
    "the default of a function's attribute": (-X, [with_default(0.25), with_default(0.5)]),
    "a bias beside a mask": (X, twice(VECTOR, MASKED, "bias", *BIASES, one=1.0, big=-1e9)),
    "a bias beside a mask that is multiplied out": (X, twice(VECTOR, MULTIPLIED_OUT, "bias", *BIASES, big=1e9)),
    "a constant mask that was folded wrongly": (
        X,
        [
            written(VECTOR, "i = Sub(one, m) k = Mul(i, big) y = Add(x, k)", one=1.0, big=-1e9, m=floats(1, 1, 1, 0)),
            written(VECTOR, "y = Add(x, k)", k=floats(0, -100, 50, -1e9)),
        ],
    ),
    "rounding by a large number, in all places but one": (
        X,
        [
            written(VECTOR, "a = Add(x, k) y = Sub(a, j)", k=3.0 * 2**22, j=floats(1, 1, 1, 0) * 3 * 2**22),
            written(VECTOR, "y = Add(x, k)", k=floats(0, 0, 0, 3 * 2**22)),
        ],
    ),
    "rounding by a number that is large beside a small factor": (
        X,
        [
            written(VECTOR, "s = Mul(x, f) a = Add(s, k) y = Sub(a, k)", f=1e-4, k=1024.0),
            written(VECTOR, "y = Mul(x, f)", f=1e-4),
        ],
    ),
    "a misshapen bias that counts for nothing": (
        normal(4, 4),
        [
            written(SQUARE, "y = Gemm(x, w)", w=normal(4, 4)),
            written(SQUARE, "y = Gemm <beta = 0.0> (x, w, c)", w=normal(4, 4), c=normal(3)),
        ],
    ),
    "infinite weights": (
        np.ones((1, 16), np.float32),
        twice("(float[1,16] x) => (float[1,4] y)", "y = MatMul(x, w)", "w", normal(16, 4), INFINITE),
    ),
    "the sign of a zero divisor": (X, twice(VECTOR, "y = Div(x, z)", "z", floats(0, 0, 0, 0), floats(0, -0.0, 0, 0))),
    "a clip without bounds": (X, [written(VECTOR, "l = Log(x) y = Clip(l)"), written(VECTOR, "y = Log(x)")]),
    "a factor after a mean of more elements than half precision can count": (
        np.ones((1, 1, 256, 256), np.float16),
        twice(
            "(float16[1,1,256,256] x) => (float16[1,1,1,1] y)",
            "p = GlobalAveragePool(x) y = Mul(p, c)",
            "c",
            np.float16(2),
            np.float16(-7),
        ),
    ),
    "a slice that inference takes to be empty": (
        X,
        [
            written(
                "(float[4] x) => (float[?] y)",
                f"r = Slice(x, back, end, first, back) y = {end}",
                back=[-1],
                end=[2**63 - 1],
                first=[0],
            )
            for end in ("Concat<axis=0>(x, r)", "Identity(x)")
        ],
    ),
    "half of a size of one": (X[:1], [written(FREE, "y = ReduceSum(x)"), written(FREE, HALVED, two=[2], first=[0])]),
    "a pool over less than its window": (
        X[None, None, :1],
        [
            written("(float[1,1,n] x) => (int64[1] y)", POOLED + end, two=[2])
            for end in ("y = Shape<start=2>(p)", "s = Shape<start=2>(x) y = Div(s, two)")
        ],
    ),
    "a size that overflows": (
        np.ones(4096, np.float32),
        [
            written("(float[n] x) => (int64[1] y)", f"s = Shape(x) {nodes}", k=k)
            for nodes, k in (
                ("y = Mul(s, k)", [2**20]),
                ("t = Cast<to=6>(s) u = Mul(t, k) y = Cast<to=7>(u)", np.int32([2**20])),
            )
        ],
    ),
    "a node that nothing reads": (
        X[:1],
        [written(FREE, "y = Relu(x)"), written(FREE, "y = Relu(x) d = Gather(x, i)", i=[1])],
    ),
    "a fixed size that is expanded to a free one": (
        X[:2],
        [
            written("(float[n] x) => (float[3] y)", f"m = ReduceSum(x) r = Mul(m, c) {end}", c=floats(1, 2, 3))
            for end in ("y = Identity(r)", "s = Shape(x) y = Expand(r, s)")
        ],
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_it_is_not_proved_though_each_model_is_against_itself(name):
    x, (before, after) = PAIRS[name]
    assert not identical(outcome(before, x), outcome(after, x))
    assert not graphcheck.diff(before, after).proved
    assert graphcheck.diff(after, after).proved


def test_text_is_joined_in_order():
    def joined(order):
        g = graphcheck.GraphBuilder()
        return g.build(y=g.Add(*(g.input("x", (1,), "string"), g.const([b".png"]))[::order]))

    assert graphcheck.diff(joined(1), joined(1)).proved
    assert not graphcheck.diff(joined(1), joined(-1)).proved


def test_an_input_that_has_lost_its_default_is_not_proved():
    ends = "(float[4] x, float gain) => (float[4] y)"
    result = graphcheck.diff(written(ends, "y = Mul(x, gain)", gain=2.0), written(ends, "y = Mul(x, gain)"))
    assert result.reason == "not proved: the input 'gain' has lost its default"


@pytest.mark.parametrize("source", ["Identity", "RandomNormalLike"])
def test_the_samples_after_a_proof_still_find_an_overflow(source):
    before = written(VECTOR, f"r = {source}(x) y = Add(x, r)")
    after = written(VECTOR, f"r = {source}(x) a = Mul(x, k) b = Div(a, k) y = Add(b, r)", k=1e36)
    assert graphcheck.diff(before, after).proved
    assert graphcheck.compare(before, after).verdict == "different"


def test_a_function_with_a_default_is_proved_against_its_body():
    assert graphcheck.diff(with_default(0.25), written(VECTOR, "y = LeakyRelu <alpha = 0.25> (x)")).proved


def test_a_write_to_a_reference_variable_is_not_dropped():
    def model(writes):
        g = graphcheck.GraphBuilder()
        x, v = g.input("x", (4,)), g.op("VariableV2", name="v", dtype="float32", shape=(4,))
        graph = g.build(y=g.Mul(x, v), written=g.AssignAdd(v, x)).but(outputs=("y",), variables={"v": X})
        return graph.with_node(graph.nodes["y"].but(controls=("written",))) if writes else graph

    assert graphcheck.diff(model(False), model(False)).proved
    assert "writes" in graphcheck.diff(model(True), model(False)).reason


def test_a_constant_of_a_branch_that_hides_an_outer_tensor_is_not_proved():
    branch = "g () => (float[4] r) <float[4] x = {1, 2, 3, 4}> { r = Identity(x) }"
    other = "h () => (float[4] r) { r = Neg(x) }"
    hiding = written(VECTOR, f"y = If <then_branch = {branch}, else_branch = {other}> (c)", c=True)
    assert identical(outcome(hiding, X), X)
    assert not graphcheck.diff(hiding, written(VECTOR, "y = Identity(k)", k=floats(1, 2, 3, 4))).proved
