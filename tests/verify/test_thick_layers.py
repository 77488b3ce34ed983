"""Where no inner tensor is matched, the noise of several layers adds up and could hide a large fault."""

import ml_dtypes
import numpy as np
import pytest

from tests.pairs.faults import Fault
from tests.pairs.generator import Family
from tests.pairs.recipes import Recipe
from tests.verify.nets import normal
from tests.verify.written import ROWS, assert_different, assert_equivalent, assert_inconclusive, judged, written


def test_a_factor_too_large_for_any_tensor_to_be_recognised_is_found_by_their_patterns():
    family = Family(
        Recipe(4116427023, ("onnx",) * 2, "int4_weights", "argmin", ("dense",), (None, 8), surrounding="neighbour")
    )
    assert_equivalent(family.sound().compare())
    assert_different(family.planted(Fault("gain", 0, 0.77))[0].compare(), "off by a factor", at="add_4")


@pytest.mark.parametrize("levels", [127, 7])
def test_layers_that_cannot_be_told_apart_pass_only_while_they_err_little(levels):
    """AFTER has the hidden channels in another order."""
    depth, order = 12, np.roll(np.arange(16), 1)
    names = ["x", *(f"h{at}" for at in range(1, depth)), "y"]
    weights = {f"w{at}": np.linalg.qr(normal(16, 16, seed=at))[0] for at in range(depth)}
    before = written(ROWS, " ".join(f"{names[at + 1]} = MatMul({names[at]}, w{at})" for at in range(depth)), **weights)
    nodes, constants, names = "", {}, ["x", *(f"g{at}" for at in range(1, depth)), "y"]
    for at, each in enumerate(weights.values()):
        moved = each[order if at else slice(None)][:, order if at < depth - 1 else slice(None)]
        scale = float(np.abs(moved).max()) / levels
        constants |= {
            f"c{at}": np.rint(moved / scale).astype(ml_dtypes.int4 if levels == 7 else np.int8),
            f"s{at}": scale,
        }
        nodes += f"v{at} = DequantizeLinear(c{at}, s{at})  {names[at + 1]} = Gemm({names[at]}, v{at})  "
    result = judged(before, written(ROWS, nodes, **constants))
    if levels == 127:
        assert_equivalent(result)
    else:
        assert_inconclusive(result, "could not be checked in parts")
