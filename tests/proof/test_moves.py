"""A chain of reshapes, transposes, slices and broadcasts picks the elements that NumPy's does."""

import itertools
import math
from contextlib import suppress
from random import Random

import numpy as np
import pytest

from graphcheck.ir import DType
from graphcheck.proof import arithmetic, moves, sizes
from graphcheck.proof.index_maps import in_order
from graphcheck.proof.refusals import NoRule
from graphcheck.proof.terms import Table, Value
from tests.proof.evaluation import Evaluation, places_at
from tests.verify.nets import normal

CHAINS, LINKS = 200, 6


def factors_of(random, count):
    found = []
    while count > 1 and len(found) < 3:
        found.append(random.choice([each for each in range(1, count + 1) if count % each == 0]))
        count //= found[-1]
    return (*found, count)


def drawn_cut(random, size):
    first, step = random.randrange(size), random.choice([1, 1, 1, 2, -1, -2])
    return first, random.randint(1, len(range(size)[first::step])), step


def cut(array, axis, first, count, step):
    return array.take(first + step * np.arange(count), axis)


def mapped(random, places, array):
    axis = random.randrange(array.ndim)
    match random.randrange(4):
        case 0:
            order = random.sample(range(array.ndim), array.ndim)
            return places.transposed(order), array.transpose(order)
        case 1:
            shape = factors_of(random, array.size)
            return places.reshaped(shape), array.reshape(shape)
        case 2:
            shape = (*[2] * random.randrange(2), *(random.randint(1, 3) if n == 1 else n for n in array.shape))
            return places.broadcast(shape), np.broadcast_to(array, shape)
    taken = drawn_cut(random, array.shape[axis])
    return places.sliced(axis, *taken), cut(array, axis, *taken)


def test_an_index_map_gives_the_places_that_numpy_does():
    followed = 0
    for random in map(Random, range(CHAINS)):
        shape = tuple(random.choices([1, 2, 3, 4, 6], k=random.randint(1, 4)))
        places, array = in_order(shape), np.arange(math.prod(shape)).reshape(shape)
        for _ in range(LINKS):
            with suppress(NoRule):
                places, array = mapped(random, places, array)
                np.testing.assert_array_equal(places_at(places, {}), array, strict=True)
                followed += 1
    assert followed > 0.8 * CHAINS * LINKS


def test_every_slice_of_an_axis_of_two_pieces_is_right_or_is_declined():
    places, array = in_order((3, 4)).transposed((1, 0)).reshaped((12,)), np.arange(12).reshape(3, 4).T.ravel()
    taken = 0
    for first, step in itertools.product(range(12), (1, 2, 3, -1)):
        for count in range(1, len(array[first::step]) + 1):
            with suppress(NoRule):
                found = places_at(places.sliced(0, first, count, step), {})
                np.testing.assert_array_equal(found, cut(array, 0, first, count, step))
                taken += 1
    assert taken >= 10


def test_chains_that_give_the_same_places_give_the_same_map():
    maps = {}
    for random in map(Random, range(4 * CHAINS)):
        places, array = in_order((2, 3, 2)), np.arange(12).reshape(2, 3, 2)
        for _ in range(3):
            with suppress(NoRule):
                places, array = mapped(random, places, array)
                assert maps.setdefault((array.shape, array.tobytes()), places) == places
    assert 100 < len(maps) < 6 * CHAINS


def moved(random, x, array):
    """Weights, offsets and elementwise ops come in between, since they must move too."""
    axis = random.randrange(array.ndim)
    constant = normal(*(random.choice([1, size]) if isinstance(size, int) else 1 for size in x.sizes))
    match random.randrange(10):
        case 0 | 1:
            order = random.sample(range(array.ndim), array.ndim)
            return moves.transpose(x, order), array.transpose(order)
        case 2:
            shape = factors_of(random, array.size // len(array))
            return moves.reshape(x, [-1, *shape]), array.reshape(-1, *shape)
        case 3:
            shape = [sizes.product(x.sizes[axis:]), *x.sizes[:axis]]
            return moves.reshape(x, shape), array.reshape(-1, *array.shape[:axis])
        case 4:
            wider = moves.broadcast_to(moves.insert_axes(x, [axis]), (*x.sizes[:axis], 2, *x.sizes[axis:]))
            return wider, np.stack([array] * 2, axis)
        case 5:
            ends = [random.choice([None, -9, -2, 0, 1, 2, 9]) for _ in range(2)] + [random.choice([1, 2, -1])]
            if not (part := array[(slice(None),) * axis + (slice(*ends),)]).size:
                return x, array
            return moves.cut_as_python(x, axis, *ends), part
        case 6 if array.ndim > 1:
            index = random.choice([0, -1])
            return moves.pick(x, axis, index), array.take(index, axis)
        case 7:
            return arithmetic.multiply(x, Value.of(constant)), array * constant
        case 8:
            return arithmetic.add(x, Value.of(constant)), array + constant
    return arithmetic.clip(x, -1, high := random.choice([1, 2])), array.clip(-1, high)


@pytest.mark.parametrize("share", [0, 0.4], ids=["fixed", "free"])
def test_a_moved_value_has_the_elements_that_numpy_gives(share):
    followed = 0
    for random in map(Random, range(CHAINS)):
        shape = random.choices([1, 2, 3, 4, 6], k=random.randint(1, 4))
        declared = [sizes.free(at) if random.random() < share else size for at, size in enumerate(shape)]
        x, array = Table().term("input", [], 0, DType.float32, declared).value, normal(*shape)
        evaluation = Evaluation([array], dict(enumerate(shape)))
        for _ in range(LINKS):
            try:
                x, array = moved(random, x, array)
            except NoRule:
                continue
            assert evaluation.value(x).shape == array.shape
            np.testing.assert_allclose(evaluation.value(x), array, atol=1e-5)
            followed += 1
    assert followed > 0.8 * CHAINS * LINKS
