"""What the small conformance examples do not reach: inputs that are cut into blocks, and empty or oversized ones."""

import tracemalloc

import numpy as np
import pytest

from graphcheck.errors import LimitError
from graphcheck.ops.convolution import convolve
from graphcheck.ops.windows import Window

SAME_3X3 = Window((3, 3), (1, 1), (1, 1), "SAME")


@pytest.mark.parametrize("groups", [1, 2, 32])
@pytest.mark.parametrize("sizes", [(1, 41, 37), (23, 7, 7), (2, 3, 701), (0, 5, 5)], ids=str)
def test_blocks_join_up(sizes, groups):
    rng = np.random.default_rng(0)
    x, filters = rng.normal(size=(*sizes, 32)), rng.normal(size=(3, 3, 32 // groups, 32))
    padded, (_, height, width) = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), sizes
    same_group = np.arange(32)[:, None] // (32 // groups) == np.arange(32) // (32 // groups)
    dense = np.tile(filters, (groups, 1)) * same_group
    expected = sum(padded[:, i : i + height, j : j + width] @ dense[i, j] for i, j in np.ndindex(3, 3))
    np.testing.assert_allclose(convolve(x, filters, SAME_3X3), expected, atol=1e-12, strict=True)


def test_patches_are_never_all_copied_at_once():
    x, filters = np.ones((1, 256, 256, 16), np.float32), np.ones((3, 3, 16, 1), np.float32)
    tracemalloc.start()
    try:
        convolve(x, filters, SAME_3X3)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2 * x.nbytes


def test_huge_padding_is_refused_before_it_is_allocated():
    window = Window((1, 1), (1, 1), (1, 1), ((0, 10**6),) * 2)
    with pytest.raises(LimitError):
        convolve(np.ones((1, 1, 1, 1)), np.ones((1, 1, 1, 1)), window)
