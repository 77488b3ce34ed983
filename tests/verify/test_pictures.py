import numpy as np
import pytest

from graphcheck.verify.samples.domains import MAIN
from graphcheck.verify.samples.pictures import Pictures, Texture, textured


def drawn(shape, texture=Texture.PHOTOGRAPHIC, seed=0):
    return textured(np.random.default_rng(seed), shape, texture)


@pytest.fixture(scope="module")
def pictures():
    return np.concatenate([drawn((4, 64, 64, 3), seed=seed) for seed in range(4)])


def test_power_falls_with_the_square_of_the_frequency(pictures):
    power = np.square(np.abs(np.fft.fft2(pictures.mean(-1)))).mean(0)
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(64)] * 2))
    band = (frequency > 0.04) & (frequency < 0.35)
    assert -3 < np.polyfit(np.log(frequency[band]), np.log(power[band]), 1)[0] < -1.7


def test_colours_go_together_and_the_variance_is_about_1(pictures):
    (_, red_green, red_blue), *_ = np.corrcoef(pictures.reshape(-1, 3).T)
    assert 0.5 < red_blue < red_green < 0.97
    assert 0.85 < pictures.std() < 1.15


def test_there_are_edges(pictures):
    """Differences between neighbours in any Gaussian noise have a kurtosis of 3."""
    steps = np.diff(pictures, axis=1)
    assert np.mean(steps**4) / np.mean(steps**2) ** 2 > 6


def test_textures_differ_in_how_alike_neighbours_are():
    order = (Texture.SMOOTH, Texture.PHOTOGRAPHIC, Texture.GRAINY, Texture.WHITE)
    steps = [np.diff(drawn((2, 3, 40, 40), each)).std() for each in order]
    assert steps == sorted(steps)


@pytest.mark.parametrize("shape", [(9, 32, 40, 1), (2, 4, 30, 90), (33, 29, 2), (2, 8, 8, 3), (0, 32, 32, 3), (5,), ()])
def test_any_shape_is_filled_with_distinct_values_that_the_seed_decides(shape):
    values = drawn(shape)
    assert values.shape == shape
    assert np.unique(values).size > 0.99 * values.size or not values.size
    assert np.array_equal(values, drawn(shape))


def test_pixels_are_whole_and_stay_in_their_range():
    values = Pictures(128, 64, 0, 255, whole=True).draw(np.random.default_rng(0), (4, 32, 32, 3), MAIN, 0)
    assert (values.min(), values.max()) == (0, 255)
    assert np.array_equal(values, np.rint(values))
