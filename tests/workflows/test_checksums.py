import json
from pathlib import Path

import numpy as np
import pytest

from graphcheck.workflows.checksums import Checksum

RELATIVE = 2e-6


def floats(size, seed=0):
    values = np.random.default_rng(seed).normal(size=size)
    return values.astype(np.float32), RELATIVE * (np.abs(values) + 1)


def masked(share):
    values, tolerance = floats(20_000)
    mask = np.random.default_rng(1).random(values.size) < share
    mask[777:779] = False
    return np.where(mask, np.float32(-1e9), values), np.where(mask, 1e9 * RELATIVE, tolerance)


def probabilities():
    values = np.exp(8 * floats(1000)[0] - 30)
    return values, RELATIVE * 10 * (values + np.quantile(values, 0.1))


def not_finite():
    values, tolerance = floats(5000)
    values[:3], tolerance[:3] = (np.nan, np.inf, -np.inf), np.nan
    return values, tolerance


def codes(dtype, step):
    return (np.rint(40 * floats(1000)[0]).clip(-127, 127) * step).astype(dtype), np.full(1000, 2.0 * step)


TENSORS = {
    "classes": lambda: floats(1000),
    "a million": lambda: floats(1_000_000),
    "mostly zeros": lambda: (np.maximum(floats(9000)[0] - 1, 0) + (np.arange(9000) == 777), np.full(9000, 4e-6)),
    "a few masked": lambda: masked(0.01),
    "nearly all masked": lambda: masked(0.99),
    "probabilities": probabilities,
    "not finite": not_finite,
    "complex": lambda: (floats(1000)[0] + 1j * floats(1000, 1)[0], np.full(1000, 4e-6)),
    "codes": lambda: codes(np.int8, 1),
    "dequantized": lambda: codes(np.float32, 0.05),
}


@pytest.fixture(scope="module", params=TENSORS)
def recorded(request):
    values, tolerance = TENSORS[request.param]()
    return values, np.nan_to_num(tolerance), Checksum.of(values, tolerance)


def test_it_is_small(recorded):
    values, _, checksum = recorded
    assert len(checksum.sums + checksum.tolerances) < 12_000
    assert checksum.covers(values.size)


def test_noise_does_not_move_it_even_if_biased(recorded):
    values, tolerance, checksum = recorded
    for direction in (0, 1, -1, np.sign(np.nan_to_num(values.real)), np.sign(floats(values.size, 2)[0])):
        assert checksum.move_in(values + direction * tolerance / 2) == ""


def test_one_dead_element_moves_it_and_is_found(recorded):
    values, _, checksum = recorded
    dead = values.copy()
    dead[777] = 0
    assert "sums moved" in checksum.move_in(dead)
    assert values.size > 4096 or checksum.move_in(dead).endswith("near [777]")


def test_no_swap_cancels():
    values, tolerance = floats(1000)
    checksum = Checksum.of(values, tolerance)
    for other in range(1, 1000):
        swapped = values.copy()
        swapped[[0, other]] = values[[other, 0]]
        assert checksum.move_in(swapped)


def test_half_a_percent_shows_in_a_million():
    values, tolerance = floats(1_000_000)
    checksum = Checksum.of(values, tolerance)
    values[123_456] += 5e-3 * max(1, abs(values[123_456]))
    assert checksum.move_in(values)


@pytest.mark.parametrize(("at", "value"), [(0, 0), (1, -np.inf), (2, np.nan), (99, np.inf)])
def test_nans_and_infinities_must_stay(at, value):
    values, tolerance = not_finite()
    checksum = Checksum.of(values, tolerance)
    values[at] = value
    assert "NaNs or infinities" in checksum.move_in(values)


@pytest.mark.parametrize(
    ("values", "changed"),
    [(np.arange(500) + 2**60, 2**60 + 334), (np.zeros(500, bool), True), (np.full(500, b"yes", object), b"no")],
)
def test_what_does_not_round_must_stay_exactly(values, changed):
    checksum = Checksum.of(values, None if values.dtype == object else np.zeros(500))
    other = values.copy()
    assert checksum.move_in(other) == ""
    other[333] = changed
    assert checksum.move_in(other)


@pytest.mark.parametrize("value", [0, np.nan, 1e-310, 1.7e308])
def test_a_uniform_tensor_holds_until_one_element_changes(value):
    values = np.full(300, value, np.float64)
    checksum = Checksum.of(values, np.abs(values) * 1e-15 + 2.3e-308)
    assert checksum.move_in(values) == ""
    values[5] = 1
    assert checksum.move_in(values)


def test_a_stored_checksum_still_holds():
    checksum = Checksum(**json.loads(Path(__file__).with_name("checksum_version_2.json").read_text()))
    values = np.sin(np.arange(1000.0)) * np.arange(1000)
    assert checksum.move_in(values) == ""
    assert checksum.move_in(values[::-1])
