"""Is each witness broken by the faulty release, and by that alone? python -m benchmarks.old_releases.confirming

The judge is the installed ONNX Runtime with its optimizers off, without the checker.
"""

import sys

import numpy as np
import onnx
import onnxruntime

from benchmarks.old_releases.environments import Release
from benchmarks.old_releases.faults import FAULTS, Fault

_SAME = "the same result"


def _run(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def _outcome(fault: Fault, version: str) -> str:
    expected = _run(fault.witness(), fault.feeds())
    with Release(fault.tool, version) as release:
        try:
            optimised = release(fault.witness())
        except NotImplementedError:  # A kind of RuntimeError, but it shows nothing about the fault.
            raise
        except RuntimeError:
            return "an error"
    try:
        actual = _run(optimised, fault.feeds())
    except Exception:  # ONNX Runtime's errors have no narrower base.
        return "an invalid model"
    same = all(a.shape == b.shape and np.allclose(a, b, atol=1e-4) for a, b in zip(expected, actual, strict=True))
    return _SAME if same else "a wrong result"


def confirm() -> bool:
    """Prints what both releases make of each witness, and says whether every fault is confirmed."""
    confirmed = []
    for fault in FAULTS:
        onnx.checker.check_model(fault.witness(), full_check=True)
        before, after = _outcome(fault, fault.faulty), _outcome(fault, fault.fixed)
        print(f"{fault.name}: {fault.tool} {fault.faulty} gives {before}, {fault.fixed} gives {after}")
        confirmed.append(before != _SAME and after == _SAME and fault.could_explain(fault.witness()))
    return all(confirmed)


if __name__ == "__main__":
    sys.exit(not confirm())
