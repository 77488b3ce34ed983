"""Arithmetic on free sizes gives what it does on whole numbers, whatever they are."""

import itertools
import operator
from contextlib import suppress
from random import Random

import pytest

from graphcheck.proof import sizes
from graphcheck.proof.refusals import NoRule
from graphcheck.proof.sizes import free
from tests.proof.evaluation import size_at

A, B, COUNT = free("a"), free("b"), free("count", may_be_zero=True)
POINTS = [{"a": a, "b": b, "count": count} for a, b, count in itertools.product((1, 2, 7), (1, 3), (0, 4))]


def at_each_point(size):
    return [size_at(size, point) for point in POINTS]


def drawn(random, depth):
    """A size, and what Python's integers make of it at each point."""
    if not depth or random.random() < 0.2:
        leaf = random.choice(["a", "a", "b", "count", 1, 2, 3, 6])
        return {"a": A, "b": B, "count": COUNT}.get(leaf, leaf), [point.get(leaf, leaf) for point in POINTS]
    size, numbers = drawn(random, depth - 1)
    if random.random() < 0.25:
        by = random.randint(1, 4)
        return sizes.floor_divided(size, by), [each // by for each in numbers]
    combine, (other, others) = random.choice([operator.add, operator.sub, operator.mul]), drawn(random, depth - 1)
    return combine(size, other), list(map(combine, numbers, others))


@pytest.fixture(scope="module")
def expressions():
    return [drawn(Random(seed), 1 + seed % 3) for seed in range(600)]


def test_a_size_comes_to_what_integers_do(expressions):
    for size, numbers in expressions:
        assert at_each_point(size) == numbers, size


def test_a_count_is_never_negative(expressions):
    lowest = [min(numbers) for size, numbers in expressions if sizes.is_count(size)]
    assert len(lowest) > 200
    assert min(lowest) >= 0


def test_a_division_is_exact_or_is_declined(expressions):
    checked = 0
    for (size, numbers), (by, divisors) in itertools.product(expressions[:60], repeat=2):
        if (quotient := sizes.divided(size, by)) is not None:
            assert list(map(operator.mul, at_each_point(quotient), divisors)) == numbers, (size, by)
            checked += 1
    assert checked > 100


def test_a_quotient_by_a_free_size_rounds_down_or_is_declined(expressions):
    checked = 0
    for (size, numbers), by in itertools.product(expressions, (A, B * 2, A + B, COUNT)):
        with suppress(NoRule):
            quotient = at_each_point(sizes.floor_divided(size, by))
            assert quotient == list(map(operator.floordiv, numbers, at_each_point(by))), (size, by)
            checked += 1
    assert checked > 30


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (A * B * 6, 2 * B * (A * 3)),
        (A + B - A, B),
        ((A + 1) * B, A * B + B),
        (2 * A + 4, (A + 2) * 2),
        (A - A, 0),
        (sizes.floor_divided(A * 4 + 8, 4), A + 2),
        (sizes.divided((A + B) * B, A + B), B),
    ],
)
def test_two_spellings_of_a_size_are_equal(one, other):
    assert at_each_point(one) == at_each_point(other)
    assert one == other


def test_sizes_broadcast_as_numbers_do():
    assert [sizes.broadcast(*each) for each in ((A, 1), (1, A), (A, 5), (5, A), (A, A))] == [A, A, 5, 5, A]
    both = sizes.broadcast(A, B)
    assert [size_at(both, {"a": a, "b": b}) for a, b in ((1, 4), (4, 1), (3, 3))] == [4, 4, 3]
    assert sizes.broadcast(both, A) == sizes.broadcast(B, A)
    with pytest.raises(NoRule):
        sizes.broadcast(2, 3)


def test_only_a_size_that_an_op_chooses_may_be_zero():
    assert [sizes.may_be_zero(each) for each in (A * B, 3, 0, COUNT, A * COUNT)] == [False, False, True, True, True]
