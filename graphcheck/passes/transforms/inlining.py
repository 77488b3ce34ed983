"""A call becomes the nodes of its function, which can then leave the library."""

from collections.abc import Mapping

from graphcheck.fidelity import EXACT
from graphcheck.ir import Function, Graph, Node
from graphcheck.ir.names import renamed_tensor
from graphcheck.ir.traversal import ENTERS
from graphcheck.passes.job import Job
from graphcheck.passes.registry import graph_pass, rule
from graphcheck.passes.rewriter import Replacement, Rewriter
from graphcheck.passes.transforms.freezing import reachable_functions
from graphcheck.passes.transforms.naming import recolocated


@rule(roots={"PartitionedCall", "StatefulPartitionedCall"}, fidelity=EXACT)
def inline_partitionedcall(node: Node, rw: Rewriter) -> Replacement:
    """call(f, x...) -> the nodes of f, under `<call>/`, for calls inside calls too."""
    functions, called = rw.graph.functions, node["f"]
    rw.match(called.name in functions)
    function = functions[called.name]
    rw.match(len(function.body.inputs) == len(node.inputs))
    rw.require(not called.attrs, "the function is a template, with attributes of its own")
    rw.require(not _is_recursive(function, functions), "the function calls itself")
    arguments = list(node.inputs)
    entry: tuple[str, ...] = ()
    if node.controls or rw.is_gated(node.name):
        # Nothing in the body may run unless the whole call would have.
        entry = (_joined(arguments, node.controls, f"{node.name}/arguments", rw),)
        arguments = rw.outputs(entry[0])
    results, effects = _copy_body(function, arguments, entry, node.name, rw)
    joined = _joined(results, effects, node.name, rw)
    return rw.outputs(joined) or joined


def _joined(tensors: list[str], controls: tuple[str, ...], name: str, rw: Rewriter) -> str:
    if not tensors:
        return rw.NoOp(name=name, controls=controls)
    if len(tensors) == 1:
        return rw.Identity(tensors[0], name=name, controls=controls)
    return rw.IdentityN(tensors, name=name, controls=controls)


def _copy_body(
    function: Function, arguments: list[str], entry: tuple[str, ...], scope: str, rw: Rewriter
) -> tuple[list[str], tuple[str, ...]]:
    """The tensors that the function returns, and the nodes that must run whether or not those need them."""
    body = function.body
    given = dict(zip(body.inputs, arguments, strict=True))
    names = {name: rw.fresh_name(f"{scope}/{name}") for name in body.nodes if name not in given}

    def outer(tensor: str) -> str:
        return given.get(tensor) or renamed_tensor(tensor, names)

    for inner in body:
        if inner.name in given:
            continue
        controls = tuple(names[name] for name in inner.controls if name in names)
        copy = recolocated(inner, names).but(
            name=names[inner.name],
            inputs=tuple(map(outer, inner.inputs)),
            controls=controls if inner.inputs or controls else entry,
        )
        rw.add(copy.with_attrs(frame_name=f"{scope}/{inner['frame_name']}") if inner.op in ENTERS else copy)
    return list(map(outer, body.outputs)), tuple(names[name] for name in function.effects)


def _is_recursive(function: Function, functions: Mapping[str, Function]) -> bool:
    reached: set[str] = set()
    pending = [function]
    while pending:
        called = {name for node in pending.pop().body for name in node.function_names() if name in functions}
        pending += [functions[name] for name in called - reached]
        reached |= called
    return function.name in reached


@graph_pass(fidelity=EXACT)
def remove_unused_functions(graph: Graph, job: Job) -> Graph:
    """Drop the functions that no node calls, directly or through another."""
    used = reachable_functions(graph.functions, graph)
    for name in graph.functions:
        if name not in used:
            job.fired(name)
    return graph.but(functions={name: each for name, each in graph.functions.items() if name in used})
