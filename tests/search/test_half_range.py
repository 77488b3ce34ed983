"""Float16 is judged as a device would compute it, though ONNX Runtime's own kernels keep it in float32."""

import numpy as np
import onnxruntime

from tests.search.searched import integers, searched
from tests.verify.written import assert_different, assert_equivalent, assert_inconclusive, written

PIXELS = "(uint8[2,size] image) => (float[2,size] y)"


def normalised(size, half, gain=1.0):
    """An overflow of the sum gives zeros, not infinities."""
    nodes = f"""c = Cast<to={10 if half else 1}>(image) x = Mul(c, gain) total = ReduceSum(x, one) share = Div(x, total)
        y = Cast<to=1>(share)"""
    gain = (np.float16 if half else np.float32)(gain)
    return written(PIXELS.replace("size", str(size)), nodes, one=integers(1), gain=gain)


def test_an_overflow_that_the_runtime_hides_is_found():
    before, after = normalised(800, False), normalised(800, True)
    white = {"image": np.full((2, 800), 255, np.uint8)}
    assert onnxruntime.InferenceSession(after.SerializeToString()).run(None, white)[0].all()
    assert_different(searched(before, after))


def test_an_overflow_on_a_bright_image_is_found():
    result = searched(normalised(300, False), normalised(300, True))
    assert_different(result, "half precision cannot hold 'total'")
    assert "found outside the main samples" in result.reason
    assert_equivalent(searched(normalised(300, False), normalised(300, True), ranges={"image": (0, 200)}))
    assert_equivalent(searched(normalised(300, False, 1 / 8), normalised(300, True, 1 / 8)))


def test_a_floor_that_vanishes_on_its_way_into_half_precision_is_found():
    def unit(kind, floor):
        nodes = f"""h = Cast<to={kind}>(x) n = ReduceL2(h, one) wide = Cast<to=1>(n) m = Max(wide, floor)
            narrow = Cast<to={kind}>(m) d = Div(h, narrow) y = Cast<to=1>(d)"""
        return written("(float[4,8] x) => (float[4,8] y)", nodes, one=integers(1), floor=floor)

    assert_different(searched(unit(1, 1e-12), unit(10, 1e-12)), "found outside the main samples")
    assert_equivalent(searched(unit(1, 1e-7), unit(10, 1e-7)))


def test_half_precision_is_held_inside_a_branch_too():
    def squared(kind):
        body = f"h = Cast<to={kind}>(x) s = Mul(h, h) r = Sqrt(s) t = Cast<to=1>(r)"
        nodes = f"""y = If(yes) <then_branch = a () => (float[4,8] t) {{ {body} }},
                                else_branch = b () => (float[4,8] e) {{ e = Abs(x) }}>"""
        return written("(float[4,8] x, bool yes) => (float[4,8] y)", nodes)

    assert_different(searched(squared(1), squared(10), ranges={"x": (1, 400)}))
    assert_equivalent(searched(squared(1), squared(10), ranges={"x": (1, 200)}))


def test_positions_that_half_precision_cannot_count_are_not_vouched_for():
    def waves(kind):
        nodes = f"""n = Shape<end=1>(x) last = Squeeze(n) steps = Range(nil, last, one) at = Cast<to={kind}>(steps)
            angle = Mul(at, pitch) wave = Sin(angle) wide = Cast<to=1>(wave) y = Mul(x, wide)"""
        pitch = (np.float16 if kind == 10 else np.float32)(1.25)
        return written("(float[steps] x) => (float[steps] y)", nodes, nil=np.int64(0), one=np.int64(1), pitch=pitch)

    assert_inconclusive(searched(waves(1), waves(10)), "the precision is too low for 'steps' of")
    assert_equivalent(searched(waves(1), waves(10), dims={"steps": (1, 300)}))


def test_a_decision_that_only_the_runtimes_mixed_precision_tips_is_not_vouched_for():
    def tenths(kind):
        """A tenth is a little less in float16. Ten of them round back up to 1, but not if they are kept in float32."""
        nodes = f"""n = Shape<end=1>(x) count = Cast<to={kind}>(n) capped = Min(count, ten) share = Mul(capped, tenth)
            whole = Floor(share) wide = Cast<to=1>(whole) gain = Add(wide, one) y = Mul(x, gain)"""
        real = np.float16 if kind == 10 else np.float32
        return written("(float[rows,4] x) => (float[rows,4] y)", nodes, ten=real(10), tenth=real(0.1), one=1.0)

    assert_inconclusive(searched(tenths(1), tenths(10)), "the precision is too low for 'rows' of")
    assert_equivalent(searched(tenths(1), tenths(10), dims={"rows": (1, 9)}))
