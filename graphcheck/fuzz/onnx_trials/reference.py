"""`onnx.reference`, as a second opinion that shares no code with ONNX Runtime."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx.reference import ReferenceEvaluator

from graphcheck.engines.model import Values


def evaluator(model: onnx.ModelProto) -> Callable[[list[str], Values], list[Any]]:
    reference = ReferenceEvaluator(onnx.inliner.inline_local_functions(model) if model.functions else model)

    def run(outputs: list[str], feeds: Values) -> list[Any]:
        with warnings.catch_warnings(action="ignore"):
            return [np.asarray(each) for each in reference.run(outputs, dict(feeds))]

    return run
