"""Times each pass on its own pattern, repeated to NODES nodes and to ten times as many.

python -m benchmarks.pass_growth NODES [PASS ...] prints a Markdown table. In a chain each copy of the pattern reads
the one before. In a fan-out they all read the same inputs.
"""

import gc
import sys
import time
from collections.abc import Iterator
from functools import partial

import graphcheck.fuzz.patterns  # noqa: F401  Importing registers them.
from graphcheck.cli import collect_rarely
from graphcheck.fuzz.sketch import Drawn, registered_patterns
from graphcheck.ir import FLOATS, INTEGERS, DType, Graph, Node
from graphcheck.ir.names import renamed_tensor
from graphcheck.ops.inference import infer
from graphcheck.passes.driver import apply
from graphcheck.passes.registry import PASSES


def _glue(graph: Graph, fed: str, previous: str, source: DType, prefix: str) -> Iterator[Node]:
    """Makes `prefix + "in"` from the input and the size of the previous copy's result."""
    dtype = graph.dtype(fed)
    yield Node(f"{prefix}size", "Size", (previous,), {"T": source})
    yield Node(f"{prefix}cast", "Cast", (f"{prefix}size",), {"SrcT": DType.int32, "DstT": dtype})
    yield Node(f"{prefix}in", "Minimum", (fed, f"{prefix}cast"), {"T": dtype})


def repeated(graph: Graph, nodes: int, *, chained: bool) -> Graph:
    own = [node for node in graph if node.name not in graph.inputs]
    fed = next((name for name in graph.inputs if chained and graph.dtype(name) in FLOATS | INTEGERS), None)
    statics = infer(graph)
    fits = fed and ":" not in graph.outputs[-1] and str(statics[fed]) == str(statics[graph.outputs[-1]])
    made, outputs = list(graph), list(graph.outputs)
    notes, variables = dict(graph.annotations), dict(graph.variables)
    while len(made) < nodes:
        prefix = f"copy{len(made)}/"
        names = {node.name: prefix + node.name for node in own}
        if fed and fits:
            names[fed] = outputs.pop()
        elif fed and (source := graph.dtype(graph.outputs[-1])):
            made += _glue(graph, fed, outputs.pop(), source, prefix)
            names[fed] = f"{prefix}in"
        for node in own:
            inputs = tuple(renamed_tensor(tensor, names) for tensor in node.inputs)
            controls = tuple(names.get(name, name) for name in node.controls)
            attrs = {name: prefix + node[name] for name in ("frame_name", "shared_name") if node.get(name)}
            made.append(node.but(name=names[node.name], inputs=inputs, controls=controls).with_attrs(**attrs))
        outputs += [renamed_tensor(tensor, names) for tensor in graph.outputs]
        notes |= {renamed_tensor(tensor, names): note for tensor, note in graph.annotations.items()}
        variables |= {names[name]: value for name, value in graph.variables.items()}
    return graph.with_nodes(made).but(outputs=tuple(outputs), annotations=notes, variables=variables)


def _seconds(name: str, drawn: Drawn, nodes: int, *, chained: bool) -> float:
    graph = repeated(drawn.graph, nodes, chained=chained)
    gc.collect()
    start = time.process_time()
    apply(PASSES[name](**drawn.arguments), graph, data=drawn.data[:2])
    return time.process_time() - start


def main(nodes: str, *names: str) -> None:
    collect_rarely()
    patterns = {each.pass_name: each for each in reversed(list(registered_patterns()))}
    print("| Pass | Shape | CPU seconds | With ten times the nodes | Growth |\n| --- | --- | --- | --- | --- |")
    for name in names or sorted(patterns):
        for shape in ("chain", "fan_out"):
            timed = partial(_seconds, name, patterns[name].seeded(0), chained=shape == "chain")
            first, large, second = timed(int(nodes)), timed(10 * int(nodes)), timed(int(nodes))
            small = (first + second) / 2
            print(f"| {name} | {shape} | {small:.3f} | {large:.3f} | {large / small:.1f}x |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
