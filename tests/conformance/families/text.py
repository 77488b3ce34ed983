"""Strings."""

import numpy as np

from tests.conformance.cases import case, exact


def words(d, shape=None):
    return d.tensor(d.shape(0, 2) if shape is None else shape, "string")


@case("StringJoin")
def join(d, op):
    shape = d.shape(0, 2)
    return d.op(op, [words(d, d.choice(shape, ())) for _ in range(d.integer(1, 3))], separator=d.choice("", ", "))


@case("StringLength")
def length(d, op):
    return d.op(op, words(d), unit=d.choice("BYTE", "UTF8_CHAR"))


@case("StringLower", "StringUpper")
def letter_case(d, op):
    return d.op(op, words(d), encoding=d.choice("", "utf-8"))


@case("StringStrip")
def strip(d, op):
    return d.op(op, words(d))


@case("StringToNumber", rule=exact)
def to_number(d, op):
    texts = [d.choice(b"12", b"-7", b" 3 ", b"0.1", b"1e3", b"1_0") for _ in range(d.integer(1, 2))]
    return d.op(op, d.feed(np.array(texts, object)), out_type=d.choice("float32", "float64", "int32", "int64"))


@case("StringSplit", "StringSplitV2", weight=2)
def split(d, op):
    attrs = {"skip_empty": d.flag()} if op == "StringSplit" else {"maxsplit": d.integer(-1, 2)}
    return d.op(op, words(d, (d.integer(1, 5),)), d.choice(b",", b" ", b"", b",,", b"a "), **attrs)


@case("DecodeRaw", rule=exact)
def decode_raw(d, op):
    size = d.choice(4, 8, 3)
    texts = np.array([d.rng.bytes(size) for _ in range(d.integer(1, 3))], object)
    return d.op(op, d.feed(texts), out_type=d.choice("uint8", "int16", "float32"), little_endian=d.flag())
