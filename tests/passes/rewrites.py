"""What the tests of passes share: running a pipeline, and running its result here and in TensorFlow."""

import numpy as np

import graphcheck.fuzz.patterns  # noqa: F401
from graphcheck.engines.reference import Interpreter
from graphcheck.formats import graphdef
from graphcheck.fuzz.sketch import registered_patterns
from graphcheck.ir.validation import problems
from graphcheck.passes.driver import apply
from graphcheck.passes.pipeline import run_pipeline
from graphcheck.passes.registry import PASSES


def transformed(text, graph, inputs=None, outputs=None):
    """The last step's result, which must be a graph that TensorFlow would load."""
    *_, applied = run_pipeline(text, graph, inputs, outputs)
    assert list(problems(applied.graph)) == []
    return applied


def on_pattern(pass_name, pattern_name, seed):
    pattern = next(p for p in registered_patterns() if (p.pass_name, p.function.__name__) == (pass_name, pattern_name))
    drawn = pattern.seeded(seed)
    return apply(PASSES[pass_name](**drawn.arguments), drawn.graph)


def feeds_for(graph, seed=0):
    rng = np.random.default_rng(seed)

    def drawn(node):
        shape = [2 if size is None else size for size in node["shape"].dims or ()]
        low = -2 if node["dtype"].numpy.kind == "f" else 0
        return np.asarray(rng.uniform(low, 2, shape)).astype(node["dtype"].numpy)

    return {name: drawn(graph[name]) for name in graph.inputs}


def run(graph, feeds, outputs=None):
    outputs = outputs or graph.outputs
    values = Interpreter(graph).run(feeds, outputs)
    return [values.get(tensor) for tensor in outputs]


def assert_same_values(applied, seeds=4):
    for seed in range(seeds):
        feeds = feeds_for(applied.before, seed)
        np.testing.assert_equal(run(applied.graph, feeds), run(applied.before, feeds))


def run_in_tensorflow(tf, graph, feeds):
    def spelt(tensor):
        return tensor if ":" in tensor else f"{tensor}:0"

    config = tf.compat.v1.ConfigProto(operation_timeout_in_ms=20_000)
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graphdef.to_bytes(graph)), name="")
        session.run(list(graph.initializers))
        return session.run(list(map(spelt, graph.outputs)), {spelt(name): value for name, value in feeds.items()})
