"""Times one warm inference: python -m benchmarks.inference MODEL.pb MODEL.onnx. Prints median seconds as JSON."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime

from graphcheck.engines.loading import ENGINES, open_model

_ROUNDS = 25


def _runtime(path: str, level: onnxruntime.GraphOptimizationLevel) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    # Idle threads that spin would take a core from whatever is timed next.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(path, options)


def _seconds(run: Callable[[], object]) -> tuple[float, float]:
    """Wall and CPU time. The first run brings the weights back into the cache."""
    run()
    wall, cpu = time.perf_counter(), time.process_time()
    run()
    return time.perf_counter() - wall, time.process_time() - cpu


def main(graph: str, converted: str) -> None:
    image = np.random.default_rng(0).standard_normal((1, 224, 224, 3), np.float32)
    levels = onnxruntime.GraphOptimizationLevel
    runs = {
        name: partial(_runtime(converted, level).run, None, {"image:0": image})
        for name, level in {"optimized": levels.ORT_ENABLE_ALL, "plain": levels.ORT_DISABLE_ALL}.items()
    }
    runs |= {name: partial(open_model(graph, engine=name).run, {"image": image}, ["logits"]) for name in ENGINES}
    rounds = [[_seconds(run) for run in runs.values()] for _ in range(_ROUNDS)]
    print(json.dumps(dict(zip(runs, np.median(rounds, axis=0).tolist(), strict=True))))


if __name__ == "__main__":
    main(*sys.argv[1:])
