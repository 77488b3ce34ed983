"""Runs a model's file on its own plain runtime, call after call, with nothing of the checker in between."""

import os

import numpy as np
import onnxruntime
from ai_edge_litert import interpreter as litert

from graphcheck.engines.reference import Interpreter, Session
from graphcheck.formats import graphdef
from tests.pairs.recipes import GRAPHDEF, ONNX


def _on_onnx_runtime(file, calls, outputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    # The optimiser is itself a rewrite, and what it does to quantized models depends on the processor.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return [session.run(outputs, feeds) for feeds in calls]


def _litert_output(runner, index):
    try:
        return runner.get_tensor(index)
    except ValueError:
        # LiteRT refuses to hand over a tensor with no elements.
        (details,) = (each for each in runner.get_output_details() if each["index"] == index)
        if details["shape"].all():
            raise
        return np.zeros(details["shape"], details["dtype"])


def _on_litert(file, calls, outputs):
    kernels = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    runner = litert.Interpreter(model_content=file, num_threads=1, experimental_op_resolver_type=kernels)
    index = {each["name"]: each["index"] for each in runner.get_input_details() + runner.get_output_details()}
    for name, array in calls[0].items():
        runner.resize_tensor_input(index[name], array.shape, strict=True)
    runner.allocate_tensors()
    results = []
    for feeds in calls:
        for name, array in feeds.items():
            runner.set_tensor(index[name], array)
        runner.invoke()
        results.append([_litert_output(runner, index[name]) for name in outputs])
    return results


def _on_tensorflow(file, calls, outputs):
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    import tensorflow.compat.v1 as tf

    definition, config = tf.GraphDef.FromString(file), tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    with tf.Graph().as_default(), tf.Session(config=config) as session:
        tf.import_graph_def(definition, name="")
        call = session.make_callable([f"{name}:0" for name in outputs], [f"{name}:0" for name in calls[0]])
        return [call(*feeds.values()) for feeds in calls]


def _on_the_interpreter(file, calls, outputs):
    interpreter, session = Interpreter(graphdef.from_bytes(file)), Session()
    results = (interpreter.run(feeds, outputs, session=session) for feeds in calls)
    return [[result[name] for name in outputs] for result in results]


def run_file(kind, file, calls, outputs, tensorflow=False):
    """For each call, what each output was."""
    if kind == GRAPHDEF:
        runtime = _on_tensorflow if tensorflow else _on_the_interpreter
    else:
        runtime = _on_onnx_runtime if kind == ONNX else _on_litert
    return runtime(file, calls, outputs)


def run(model, calls, tensorflow=False):
    """For each output, what it was on each call."""
    outputs = list(model.program.outputs)
    results = run_file(model.format, model.file, calls, outputs, tensorflow)
    return dict(zip(outputs, zip(*results, strict=True), strict=True))
