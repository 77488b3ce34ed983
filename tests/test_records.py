"""A record behaves as the frozen dataclass that it stands for."""

from dataclasses import FrozenInstanceError, dataclass, field, replace
from itertools import product

import pytest

from graphcheck.records import record


def classes(decorate):
    @decorate
    class Empty:
        pass

    @decorate
    class One:
        value: object

    @decorate
    class Several(One):
        table: dict = field(default_factory=dict, hash=False)
        remark: str = field(default="", compare=False, repr=False)

    return Empty, One, Several


def instances(decorate):
    empty, one, several = classes(decorate)
    return [empty(), empty(), one(1), one(1.0), one("1"), several(1), several(1, {1: 2}), several(1, remark="a")]


def test_it_compares_hashes_and_prints_as_a_dataclass_does():
    ours, theirs = instances(record), instances(dataclass(frozen=True))

    assert [a == b for a, b in product(ours, ours)] == [a == b for a, b in product(theirs, theirs)]
    assert [(hash(each), repr(each)) for each in ours] == [(hash(each), repr(each)) for each in theirs]


def test_it_is_frozen_and_can_be_replaced():
    one = classes(record)[1](1)

    assert replace(one, value=2).value == 2
    with pytest.raises(FrozenInstanceError):
        one.value = 2


def test_its_own_methods_stay():
    @record
    class Alike:
        value: int

        def __eq__(self, other):
            return True

    assert Alike(1) == Alike(2)
    assert hash(Alike(1)) == hash((1,))
