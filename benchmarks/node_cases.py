"""Are good inputs found from a model alone? Run from the repository: python -m benchmarks.node_cases

ONNX has a small model for each feature of each op, in which axes, shapes, pads and the like are inputs too. A case
holds if, with no options and without its data, it is equivalent to itself and different from a copy whose float outputs
are 1% larger. The case's data only decides whether it counts: ONNX Runtime must run it.
"""

import argparse
import copy
import sys
import warnings
from fnmatch import fnmatch
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import graphcheck
from graphcheck.errors import GraphcheckError

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_NEEDED_SHARE = 0.98
_CRASH = "crash"


def _float_outputs(model: ModelProto) -> dict[str, int]:
    types = {each.name: each.type.tensor_type.elem_type for each in model.graph.output}
    return {name: kind for name, kind in types.items() if kind in _FLOATS}


def _runs(case: Any) -> bool:
    given = (numpy_helper.to_array(each) if isinstance(each, TensorProto) else each for each in case.data_sets[0][0])
    values = (np.asarray(each) if isinstance(each, np.generic) else each for each in given)
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), providers=["CPUExecutionProvider"])
        session.run(None, dict(zip((each.name for each in case.model.graph.input), values, strict=True)))
    except Exception:  # Its errors have no common base.
        return False
    return True


def scaled(model: ModelProto) -> ModelProto:
    model = copy.deepcopy(model)
    graph = model.graph
    if not any(each.domain in ("", "ai.onnx") for each in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", 17))
    for name, kind in _float_outputs(model).items():
        for node in graph.node:
            for tensors in (node.input, node.output):
                tensors[:] = [f"{name}_unscaled" if each == name else each for each in tensors]
        factor = helper.make_tensor("", kind, [], [1.01])
        graph.node.append(helper.make_node("Constant", [], [f"{name}_factor"], value=factor))
        graph.node.append(helper.make_node("Mul", [f"{name}_unscaled", f"{name}_factor"], [name]))
    return model


def shortfall(model: ModelProto) -> str:
    for other, right in ((model, graphcheck.Verdict.EQUIVALENT), (scaled(model), graphcheck.Verdict.DIFFERENT)):
        try:
            result = graphcheck.compare(model, other)
        except GraphcheckError as error:
            return f"refused: {error}"
        except Exception as error:  # One crash should not hide the other cases.
            return f"{_CRASH}: {error!r}"
        if result.verdict is not right:
            return f"{result.verdict}, not {right}: {result.reason}"
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="only the cases with such names, as in 'test_pad*'")
    patterns = parser.parse_args().patterns
    onnxruntime.set_default_logger_severity(4)
    with warnings.catch_warnings(action="ignore"):
        named = [case for case in collect_testcases() if any(fnmatch(case.name, each) for each in patterns)]
    cases = [case for case in named if _float_outputs(case.model) and _runs(case)]
    shortfalls = []
    for case in cases:
        if found := shortfall(case.model):
            shortfalls.append(found)
            print(f"{case.name}: {found}", flush=True)
    held, crashes = len(cases) - len(shortfalls), sum(each.startswith(_CRASH) for each in shortfalls)
    print(f"{held} of {len(cases)} cases hold ({held / max(len(cases), 1):.1%}), and {crashes} crash")
    return int(bool(crashes) or held < _NEEDED_SHARE * len(cases))


if __name__ == "__main__":
    sys.exit(main())
