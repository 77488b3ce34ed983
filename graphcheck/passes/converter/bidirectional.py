"""Grouping a forward and a backward stack of sequence ops into bidirectional ones.

The two forms differ only in how time is turned around: by the order of a Pack and an Unpack, or by reversing ops.
"""

from collections.abc import Callable

from graphcheck.fidelity import EXACT
from graphcheck.ir import Node, node_of, split_name
from graphcheck.ops.lite.recurrent import BIDIRECTIONAL, CLIPS
from graphcheck.passes.clusters import Cluster
from graphcheck.passes.registry import rule
from graphcheck.passes.rewriter import Rewriter

_REVERSALS = ("ReverseV2", "ReverseSequence")

_Layers = list[tuple[Node, Node]]
"""The forward and the backward op of each layer, from the first layer to the last."""


def _layers(forward: str, backward: str, op: str, cluster: Cluster, rw: Rewriter) -> _Layers:
    layers = [(cluster.producer(forward, op), cluster.producer(backward, op))]
    # The forward stack may start from a sequence op that both share, so the backward one says where to stop.
    while rw.find_producer(layers[0][1].inputs[0], op):
        forward, backward = (each.inputs[0] for each in layers[0])
        rw.require(rw.find_producer(forward, op), "the two stacks are not equally deep")
        layers.insert(0, (cluster.producer(forward, op), cluster.producer(backward, op)))
    rw.match(all(ahead.name != behind.name for ahead, behind in layers))
    for ahead, behind in layers[:-1]:
        rw.require(rw.dims(ahead.name)[2] == rw.dims(behind.name)[2], "two stacked layers are not equally wide")
    return layers


def _grouped(x: str, layers: _Layers, rw: Rewriter) -> tuple[str, dict[str, str], dict[str, str]]:
    """The merged sequence, and what stands for the old ops' final states and for their sequences."""
    sequences, states, emitted = [x], dict[str, str](), dict[str, str]()
    for forward, backward in layers:
        clips = {name: forward[name] for name in CLIPS if name in forward.all_attrs}
        rw.require(all(backward[name] == limit for name, limit in clips.items()), "the two directions clip differently")
        # LiteRT's kernel checks the backward LSTM's weights against the size of the forward one.
        units = {rw.dims(tensor)[1] for each in (forward, backward) for tensor in each.outputs[2:]}
        rw.require(len(units) <= 1, "the two directions have cells of different sizes")
        count = 1 if forward is layers[-1][0] else 2
        attrs = {"parts": forward["parts"], "backward_parts": backward["parts"], "sequences": count, **clips}
        made = rw.outputs(rw.op(BIDIRECTIONAL[forward.op], sequences, forward.inputs[1:], backward.inputs[1:], **attrs))
        sequences = made[:count]
        states |= zip([*forward.outputs[1:], *backward.outputs[1:]], made[count:], strict=True)
        width = rw.dims(forward.name)[2] or rw.decline(f"the width of {forward.name} is not known")
        ahead, behind = sequences if count == 2 else rw.outputs(rw.SplitV(made[0], (width, -1), 2, num_split=2))
        emitted |= {forward.name: ahead, backward.name: rw.ReverseV2(behind, [0])}
    return sequences[0], states, emitted


def _require_features_joined(concat: Node, rank: int, rw: Rewriter) -> None:
    rw.require(rw.constant(concat.inputs[-1]).item() in (rank - 1, -1), "the Concat is not on the feature axis")


def _static(node: Node, op: str, cluster: Cluster, rw: Rewriter) -> None:
    unpacks = [cluster.producer(node_of(tensor), "Unpack") for tensor in node.inputs[:2]]
    layers = _layers(unpacks[0].inputs[0], unpacks[1].inputs[0], op, cluster, rw)
    # The forward Pack is what the new op reads, so it is no member.
    ahead, behind = rw.producer(layers[0][0].inputs[0], "Pack"), cluster.producer(layers[0][1].inputs[0], "Pack")
    rw.require(all(each["axis"] in (0, -3) for each in (ahead, behind, *unpacks)), "the steps are not along axis 0")
    rw.require(ahead.inputs == behind.inputs[::-1], "the two Packs do not mirror each other")
    merged, states, emitted = _grouped(ahead.name, layers, rw)
    steps, results = rw.outputs(rw.Unpack(merged, num=len(ahead.inputs))), {}
    for concat in (each for tensor in unpacks[0].outputs for each in rw.readers(tensor)):
        if concat.op == "ConcatV2" and [*map(node_of, concat.inputs[:-1])] == [each.name for each in unpacks]:
            early, late = (split_name(tensor)[1] for tensor in concat.inputs[:2])
            rw.require(early + late == len(steps) - 1, "a step is joined with the backward result for another time")
            _require_features_joined(concat, 2, rw)
            results[cluster.add(concat).name] = steps[early]
    cluster.replace(results | states, siblings=emitted, read_by_all=ahead.inputs)


def _dynamic(node: Node, op: str, cluster: Cluster, rw: Rewriter) -> None:
    restoring = cluster.producer(node.inputs[1], *_REVERSALS)
    layers = _layers(node.inputs[0], restoring.inputs[0], op, cluster, rw)
    x, turning = layers[0][0].inputs[0], cluster.producer(layers[0][1].inputs[0], *_REVERSALS)
    rw.require(turning.inputs[0] == x, "the two directions read different tensors")
    for reversal in (turning, restoring):
        stated = set(rw.constant(reversal.inputs[1]).ravel().tolist())
        axes = stated if reversal.op == "ReverseV2" else {reversal["seq_dim"]}
        rw.require(axes in ({0}, {-3}), f"{reversal.name} does not reverse the time axis alone")
        rw.require(reversal.op == "ReverseV2" or stated == {rw.dims(x)[0]}, f"{reversal.name} is not at full length")
    _require_features_joined(node, 3, rw)
    merged, states, emitted = _grouped(x, layers, rw)
    cluster.replace({node.name: merged, **states}, siblings=emitted, read_by_all=[x])


def _register(form: Callable[[Node, str, Cluster, Rewriter], None], prefix: str, kind: str, algebra: str) -> None:
    def group(node: Node, rw: Rewriter) -> None:
        rw.match(len(node.inputs) == 3)
        form(node, f"lite.Sequence{kind}", Cluster(rw), rw)

    group.__doc__ = f"{algebra.format(kind.lower())} -> BidirectionalSequence{kind}, also for stacks of layers."
    words = ["Group", *prefix.split(), "Bidirectional", "Sequence", kind]
    rule(roots={"ConcatV2"}, fidelity=EXACT, name="_".join(words).lower(), aliases=("".join(words),))(group)


for _kind in ("Lstm", "Rnn"):
    _register(_static, "", _kind, "Unpack({0}(Pack(steps))) in both directions, concatenated step by step")
    _register(_dynamic, "Dynamic", _kind, "Concat({0}(x), Reverse({0}(Reverse(x))))")
