"""Does each ONNX case of cases/other_tools/ still show its tool's fault? python -m benchmarks.other_tools

This imports nothing of graphcheck. A fault is confirmed if onnx.reference and ONNX Runtime with its optimizers off
agree on the original, and the installed tool, called as its users call it, gives something else.
"""

import importlib
import sys
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

FOLDER = Path(__file__).parents[1] / "cases" / "other_tools"
CASES = sorted(FOLDER.glob("onnx*.graphcheck.toml"))
_FUNCTIONS = {"onnxslim": "slim", "onnxsim": "simplify", "onnxoptimizer": "optimize", "onnxscript": "optimize"}
_REFERENCE_OPSET = 19
"""The reference gives some earlier ops their later meaning, and lacks others."""


def read(case):
    """The original, the stored result of the tool, and the inputs."""
    keys = tomllib.loads(case.read_text(encoding="utf-8"))
    feeds = dict(np.load(FOLDER / keys["data"])) if "data" in keys else {}
    return onnx.load(FOLDER / keys["model"]), onnx.load(FOLDER / keys["against"]), feeds


def run(model, feeds, *, optimised=False):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session.run(None, {name: feeds[name] for name in feeds if name in [each.name for each in model.graph.input]})


@np.errstate(all="ignore")
def truth(model, feeds):
    if model.opset_import[0].version < _REFERENCE_OPSET:
        model = onnx.version_converter.convert_version(model, _REFERENCE_OPSET)
    return ReferenceEvaluator(model).run(None, feeds)


def agree(ours, theirs):
    pairs = zip(ours, theirs, strict=True)
    return all(np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-3, atol=1e-5, equal_nan=True) for a, b in pairs)


def by_the_tool(tool, model, feeds):
    if tool == "onnxruntime":
        return run(model, feeds, optimised=True)
    module = importlib.import_module("onnxscript.optimizer" if tool == "onnxscript" else tool)
    made = getattr(module, _FUNCTIONS[tool])(model)
    return run(made[0] if tool == "onnxsim" else made, feeds)


def main() -> int:
    confirmed = Counter()
    for case in CASES:
        tool, (model, _, feeds) = case.name.partition("_")[0], read(case)
        expected = truth(model, feeds)
        is_wrong = agree(expected, run(model, feeds)) and not agree(expected, by_the_tool(tool, model, feeds))
        confirmed[tool] += is_wrong
        print(f"{'confirmed' if is_wrong else 'NOT CONFIRMED':14} {case.name.partition('.')[0]}")
    print(f"{confirmed.total()} of {len(CASES)}: {', '.join(f'{tool} {count}' for tool, count in confirmed.items())}")
    return int(confirmed.total() < len(CASES))


if __name__ == "__main__":
    sys.exit(main())
