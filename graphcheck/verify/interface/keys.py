"""Inputs that are looked up among keys, or compared with text."""

import math

import numpy as np

from graphcheck.engines.facts import Fact, Port
from graphcheck.ir import FLOATS, INTEGERS, DType
from graphcheck.verify.interface.flow import Use
from graphcheck.verify.interface.meaning import Reading
from graphcheck.verify.samples.domains import Domain, Keys


def keyed(reading: Reading) -> Domain | None:
    tables = [_keys(reading, use) for use in reading.uses if not reading.flow.step(use)]
    if reading.dtype is DType.string and not any(tables):
        return reading.text(_all_words(reading))
    if not any(tables) or reading.dtype is DType.bool:
        return None
    if reading.dtype is DType.string and not all(tables):
        tables.append(_all_words(reading))
    strangers = reading.text(()) if reading.dtype is DType.string else reading.general()
    # Some columns may be categories and the others measurements.
    share = 0.85 if all(tables) or reading.dtype not in FLOATS else 0.5
    return Keys(list(dict.fromkeys(filter(None, tables))), strangers, share)


def _all_words(reading: Reading) -> tuple[bytes, ...]:
    """A table may be reached through ops that change the text, such as a split into words."""
    discovery = reading.flow.model.discovery
    keys = [key for each in reading.flow.operations for key in discovery.keys(each) if isinstance(key, bytes)]
    return (*discovery.words(), *keys)


def _keys(reading: Reading, use: Use) -> tuple[float | bytes, ...]:
    flow, is_text = reading.flow, reading.dtype is DType.string
    compares = is_text and (Fact.IS_EQUAL in use.facts or Fact.IS_UNEQUAL in use.facts)
    if use.meaning is not Port.KEY and not compares:
        return ()
    keys = flow.model.discovery.keys(use.operation)
    for constant in (flow.static(tensor).value for tensor in use.others if compares):
        keys += [] if constant is None else constant.ravel().tolist()
    keys = [key.encode() if isinstance(key, str) else key for key in keys]
    if is_text:
        return tuple(key for key in keys if isinstance(key, bytes))
    numbers = [key for key in keys if not isinstance(key, bytes) and math.isfinite(key)]
    numbers = numbers if (use.gain, use.offset) == (1, 0) else list(map(use.input_for, numbers))
    if reading.dtype not in INTEGERS:
        return tuple(numbers)
    limits = np.iinfo(reading.dtype.numpy)
    return tuple(int(key) for key in numbers if key == int(key) and limits.min <= key <= limits.max)
