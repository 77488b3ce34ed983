"""The data that the models of `benchmarks.trained` learn from. Nothing is downloaded.

The digits are scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998),
from the UCI Machine Learning Repository, under CC BY 4.0. The photographs are the two that scikit-learn ships, from
Flickr under CC BY 2.0: its `datasets/images/README.txt` has their credits.
"""

from importlib.resources import files
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import ndimage
from sklearn.datasets import load_digits

HELD_OUT = 500
WORDS, SENTENCE_LENGTH, TOPICS = 200, 24, 10
_TRAINING_SAMPLES = 6000


class Samples(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray | None


class Task(NamedTuple):
    training: Samples
    held_out: Samples


def digits(shape: tuple[int, ...], rng: np.random.Generator) -> Task:
    """Digits stretched to `shape`, turned, shifted and noisy, in about [-1, 1]. No held-out digit is trained on."""
    images, labels = load_digits(return_X_y=True)
    images = images.reshape(-1, 8, 8) / 8 - 1
    held_out, others = np.split(rng.permutation(len(images)), [HELD_OUT])

    def drawn(indices: np.ndarray) -> Samples:
        inputs = np.stack([_distorted(images[index], shape, rng) for index in indices])
        return Samples(inputs.astype(np.float32), labels[indices])

    return Task(drawn(rng.choice(others, _TRAINING_SAMPLES)), drawn(held_out))


def _distorted(image: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    size, angle = np.array(shape[:2]), rng.uniform(-0.25, 0.25)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = turn * rng.uniform(0.9, 1.2) * 8 / size
    offset = 3.5 - matrix @ ((size - 1) / 2) + rng.uniform(-0.6, 0.6, 2)
    plane = ndimage.affine_transform(image, matrix, offset, shape[:2], order=1, mode="grid-constant", cval=-1)
    tinted = np.multiply.outer(plane, rng.uniform(0.6, 1, shape[2:]))
    return tinted + rng.normal(0, 0.1, shape)


def sentences(rng: np.random.Generator) -> Task:
    """Words to classify by topic. Each topic favours some words, and others in the second half, so order matters."""
    odds = rng.dirichlet(np.full(WORDS, 0.1), (TOPICS, 2)) * 0.35 + 0.65 / WORDS

    def drawn(count: int) -> Samples:
        topics = rng.integers(TOPICS, size=count)
        halves = [[rng.choice(WORDS, SENTENCE_LENGTH // 2, p=half) for half in odds[topic]] for topic in topics]
        return Samples(np.reshape(halves, (count, SENTENCE_LENGTH)).astype(np.int32), topics)

    return Task(drawn(_TRAINING_SAMPLES), drawn(HELD_OUT))


def photographs(size: int, counts: tuple[int, int], rng: np.random.Generator) -> Task:
    """Random crops, scaled as for ImageNet, with no labels. The held-out crops are others of the same photographs."""
    folder = files("sklearn.datasets.images")
    photos = [tf.io.decode_jpeg((folder / name).read_bytes()).numpy() for name in ("china.jpg", "flower.jpg")]

    def crop() -> np.ndarray:
        photo, side = photos[rng.integers(len(photos))], rng.integers(120, 420)
        top, left = rng.integers(0, np.array(photo.shape[:2]) - side)
        square = photo[top : top + side, left : left + side][:, :: rng.choice([1, -1])]
        return (tf.image.resize(square, (size, size)).numpy() / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)

    return Task(*(Samples(np.stack([crop() for _ in range(count)]).astype(np.float32), None) for count in counts))
