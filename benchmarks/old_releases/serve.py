"""Optimises models with one tool, inside an old release's environment: python serve.py TOOL DESCRIPTOR SCRATCH

Each request is a serialised model. Each answer is a status byte, then the optimised model or the error's text.
"""

import importlib
import sys
from multiprocessing.connection import Connection
from pathlib import Path

OPTIMISED, CANNOT_LOAD, FAILED = b"o", b"c", b"f"


def _session(content: bytes, level: str, saved: str = "") -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = saved
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _load(tool: str, content: bytes) -> None:
    import onnx

    if tool == "onnxruntime":
        _session(content, "ORT_DISABLE_ALL")
    else:
        onnx.checker.check_model(content)


def _optimise(tool: str, content: bytes, scratch: Path) -> bytes:
    import onnx

    if tool == "onnxruntime":
        saved = scratch / "optimised.onnx"
        _session(content, "ORT_ENABLE_EXTENDED", str(saved))
        return saved.read_bytes()
    module = importlib.import_module("onnxscript.optimizer" if tool == "onnxscript" else tool)
    optimise = module.slim if tool == "onnxslim" else module.optimize
    return optimise(onnx.ModelProto.FromString(content)).SerializeToString()


def _answer(tool: str, content: bytes, scratch: Path) -> bytes:
    status = CANNOT_LOAD
    try:
        _load(tool, content)
        status = FAILED
        return OPTIMISED + _optimise(tool, content, scratch)
    except Exception as error:
        return status + f"{type(error).__name__}: {error}".encode(errors="replace")


def main(tool: str, descriptor: str, scratch: str) -> None:
    parent = Connection(int(descriptor))
    for module in ("onnx", tool):  # Before the first answer, so that importing does not count as a hang.
        importlib.import_module(module)
    parent.send_bytes(b"ready")
    while True:
        try:
            content = parent.recv_bytes()
        except EOFError:
            return
        parent.send_bytes(_answer(tool, content, Path(scratch)))


if __name__ == "__main__":
    main(*sys.argv[1:])
