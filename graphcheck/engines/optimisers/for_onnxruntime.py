"""ONNX Runtime's graph optimiser at its highest level. Its log names the transformers that fire, but not its rules."""

import re
from collections.abc import Collection
from pathlib import Path

import onnx
import onnxruntime

from graphcheck.engines.optimisers.probe import idle_model
from graphcheck.engines.optimisers.tracing import Optimised, missed, once_each, with_native_output
from graphcheck.engines.runtime_calls import CPU, avoid_saturation
from graphcheck.formats.onnx_reader import nested_nodes

_INFO, _ONLY_FATAL = 1, 4
_LOGGED = re.compile(r"GraphTransformer (\S+) modified: (\d)")
_RULES = {
    "Level1_RuleBasedTransformer": {
        "EliminateIdentity": "Identity",
        "EliminateSlice": "Slice",
        "UnsqueezeElimination": "Unsqueeze",
        "EliminateDropout": "Dropout",
        "ExpandElimination": "Expand",
        "CastElimination": "Cast|CastLike",
        "PreShapeNodeElimination": "Cast|CastLike Shape",
        "NoopElimination": "Add|Sub|Mul|Div",
        "DivMulFusion": "Div Mul",
        "FuseReluClip": "Relu Clip",
        "GemmSumFusion": "Gemm|MatMul Sum",
        "GemmTransposeFusion": "Gemm|MatMul Transpose",
        "NotWhereFusion": "Not Where",
        "ConvAddFusion": "Conv Add",
        "ConvMulFusion": "Conv Mul",
        "ConvBNFusion": "Conv BatchNormalization",
        "Pad_Fusion": "Pad Conv|MaxPool|AveragePool",
        "MatMul_BatchNormalization_Fusion": "MatMul BatchNormalization",
        "LabelEncoderFusion": "LabelEncoder",
    },
    "Level2_RuleBasedTransformer": {
        "ClipQuantRewrite": "Clip QuantizeLinear",
        "ReluQuantRewrite": "Relu QuantizeLinear",
        "GemmTransposeFusion": "Gemm|MatMul Transpose",
    },
}
"""The rules in each transformer, and the ops that a model must have for one to fire. A MatMul can become a Gemm."""


def passes() -> tuple[str, ...]:
    """A few transformers run whatever is switched off."""
    probe = idle_model().SerializeToString()
    logged = once_each(name for name, _ in _logged(probe, ())[1])
    lasting = {name for name, _ in _logged(probe, logged)[1]}
    return once_each(each for name in logged if name not in lasting for each in (*_RULES.get(name, ()), name))


def optimise(content: bytes, without: Collection[str], traced: bool) -> Optimised:
    if not traced:
        return Optimised(_saved(content, without, _ONLY_FATAL))
    result, log = _logged(content, without)
    return Optimised(result, tuple(name for name, modified in log if modified == "1"))


def explain(content: bytes, without: Collection[str], optimised: Optimised) -> tuple[str, ...]:
    """A transformer of rules stands for itself only if none of them can be shown to have fired."""
    if _RULES.keys().isdisjoint(optimised.fired):
        return once_each(optimised.fired)
    present, left = set(_ops(content)), _ops(optimised.content)

    def is_same_without(rule: str) -> bool:
        # Another transformer may do a rule's work in its place, which only the log shows.
        other = optimise(content, {*without, rule}, traced=True)
        return other.fired == optimised.fired and _ops(other.content) == left

    def rules_of(transformer: str) -> list[str]:
        possible = [
            rule
            for rule, needs in _RULES.get(transformer, {}).items()
            if rule not in without and all(present.intersection(need.split("|")) for need in needs.split())
        ]
        return missed(possible, is_same_without) or [transformer]

    return once_each(rule for name in once_each(optimised.fired) for rule in rules_of(name))


def _ops(content: bytes) -> list[str]:
    model = onnx.ModelProto.FromString(content)
    bodies = (model.graph.node, *(function.node for function in model.functions))
    return sorted(node.op_type for body in bodies for node in nested_nodes(body))


def _logged(content: bytes, without: Collection[str]) -> tuple[bytes, list[tuple[str, str]]]:
    result, log = with_native_output(lambda: _saved(content, without, _INFO))
    return result, _LOGGED.findall(log.replace("\0", ""))  # On Windows it writes wide characters.


def _saved(content: bytes, without: Collection[str], severity: int) -> bytes:
    path = Path("optimised.onnx").absolute()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.optimized_model_filepath = str(path)
    options.intra_op_num_threads = 1
    options.log_severity_level = severity
    options.enable_cpu_mem_arena = False
    avoid_saturation(options, content)
    onnxruntime.InferenceSession(content, options, [CPU], disabled_optimizers=set(without), enable_fallback=False)
    try:
        return path.read_bytes()
    finally:
        path.unlink()  # Some file systems flush a file that is overwritten, which takes longer than all the rest.
