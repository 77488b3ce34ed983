"""Limits on what a model may ask for. GRAPHCHECK_MAX_<NAME> in the environment changes one."""

import math
import os
from collections.abc import Iterable
from typing import NamedTuple

from graphcheck.errors import GraphcheckError, LimitError


class Limit(NamedTuple):
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        try:
            return int(text) if text else self.default
        except ValueError:
            raise GraphcheckError(f"{self.variable} must be a whole number of {self.unit}, not {text!r}") from None

    def exceeded(self, what: str) -> LimitError:
        return LimitError(f"{what} is past the limit of {self.value:,} {self.unit}; set {self.variable} to raise it")

    def check(self, amount: int, what: str) -> None:
        if amount > self.value:
            raise self.exceeded(f"{what} ({amount:,} {self.unit})")


FILE_BYTES = Limit("GRAPHCHECK_MAX_FILE_BYTES", 2**31, "bytes")
EXTERNAL_BYTES = Limit("GRAPHCHECK_MAX_EXTERNAL_BYTES", 2**37, "bytes")
TENSOR_BYTES = Limit("GRAPHCHECK_MAX_TENSOR_BYTES", 2**31, "bytes")
COPIED_BYTES = Limit("GRAPHCHECK_MAX_COPIED_BYTES", 2**35, "bytes")
DATA_ITEMS = Limit("GRAPHCHECK_MAX_DATA_ITEMS", 1_000_000, "items")
RUN_BYTES = Limit("GRAPHCHECK_MAX_RUN_BYTES", 2**34, "bytes")
WORKING_BYTES = Limit("GRAPHCHECK_MAX_WORKING_BYTES", 2**30, "bytes")
LOOP_ITERATIONS = Limit("GRAPHCHECK_MAX_LOOP_ITERATIONS", 50_000, "turns")
CALL_DEPTH = Limit("GRAPHCHECK_MAX_CALL_DEPTH", 64, "nested calls")
INLINED_NODES = Limit("GRAPHCHECK_MAX_INLINED_NODES", 1_000_000, "nodes")
PROOF_STEPS = Limit("GRAPHCHECK_MAX_PROOF_STEPS", 500_000, "operations")
NODE_PORTS = Limit("GRAPHCHECK_MAX_NODE_PORTS", 1_000_000, "inputs or outputs")


def check_tensor(shape: Iterable[int], itemsize: int, what: str = "a tensor") -> None:
    TENSOR_BYTES.check(math.prod(int(size) for size in shape) * itemsize, what)
