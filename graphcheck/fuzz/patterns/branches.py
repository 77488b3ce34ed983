"""Conditionals and loops as TensorFlow 1 builds them, and patterns of the passes that settle them."""

from collections.abc import Callable

from graphcheck.fuzz.sketch import Sketch, pattern
from graphcheck.ir import DType, GraphBuilder, tensor_name

Branch = Callable[[str, str], str]
"""Given a value and the pivot that its constants must wait for, builds a result."""


def conditional(g: GraphBuilder, x: str, predicate: str, if_true: Branch, if_false: Branch) -> str:
    value, pivots = g.Switch(x, predicate), g.Switch(predicate, predicate)
    results = [
        branch(tensor_name(value, port), g.Identity(tensor_name(pivots, port)))
        for port, branch in enumerate((if_false, if_true))
    ]
    return g.Merge(results)


def counted_loop(g: GraphBuilder, x: str, times: int, body: Branch, controls: tuple[str, ...] = ()) -> str:
    """`controls` holds the pivot of the branch or loop that this one is in."""
    frame = f"loop_{len(g.nodes)}"
    enters = [g.Enter(start, frame_name=frame) for start in (g.const(0, controls=controls), x)]
    merges = [g.Merge([enter, f"{enter}/next"]) for enter in enters]
    going = g.LoopCond(g.Less(merges[0], g.const(times, controls=merges[:1])))
    count, value = (g.Switch(merge, going) for merge in merges)
    pivot = g.Identity(f"{count}:1")
    g.NextIteration(g.Add(pivot, g.const(1, controls=[pivot])), name=f"{enters[0]}/next")
    g.NextIteration(body(f"{value}:1", pivot), name=f"{enters[1]}/next")
    return g.Exit(value)


def _decided(g: Sketch, predicate: str) -> str:
    x, weights = g.operand((3,)), g.values((3,))
    merge = conditional(
        g,
        x,
        predicate,
        lambda port, pivot: g.Mul(port, g.const(weights, controls=[pivot])),
        lambda port, pivot: g.const(weights, controls=[pivot]),
    )
    return g.Add(merge, g.Cast(f"{merge}:1", DstT=DType.float32)) if g.flag() else merge


@pattern("resolve_tensorflow_switch", "resolve_tensorflow_merge", misses={"fed predicate": "", "loop": ""})
def constant_predicate(g: Sketch) -> str:
    if g.miss("loop"):
        return counted_loop(g, g.operand((3,)), 2, lambda value, pivot: g.Tanh(value))
    if g.miss("fed predicate"):
        return _decided(g, g.operand((), DType.bool))
    return _decided(g, g.Identity(g.const(g.flag())))


@pattern("resolve_tensorflow_switch", misses={"dead output": "not taken"})
def fetched_port(g: Sketch) -> str:
    taken = g.flag()
    return tensor_name(g.Switch(g.operand(g.shape()), taken), int(taken != g.miss("dead output")))


@pattern("resolve_tensorflow_merge", misses={"waits for a branch": "may not run"})
def lone_input(g: Sketch) -> list[str]:
    x = g.operand(g.shape())
    controls = [g.Identity(g.Switch(x, g.operand((), DType.bool)))] if g.miss("waits for a branch") else []
    return g.outputs(g.Merge([x], controls=controls))[: g.size(1, 2)]
