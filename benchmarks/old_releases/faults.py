"""Ten faults that the trackers of ONNX optimisers record as fixed, each with a model-written witness."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper

Nodes = list[NodeProto]


@dataclass(frozen=True)
class Fault:
    name: str
    address: str
    tool: str
    faulty: str
    fixed: str  # A release that has the fix, not always the first.
    summary: str
    ops: set[str]  # Every counterexample has all of these,
    mark: Callable[[Nodes], bool]  # and this, which tells apart faults on the same ops.
    text: str
    inputs: dict[str, list]

    def witness(self) -> ModelProto:
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> witness {self.text}')
        for index, node in enumerate(model.graph.node):
            node.name = f"node_{index}"  # Old onnxslim confuses nameless nodes, which is another fault.
        return model

    def feeds(self) -> dict[str, np.ndarray]:
        return {name: np.float32(values) for name, values in self.inputs.items()}

    def could_explain(self, model: ModelProto) -> bool:
        """Whether the model has what the fault needs. That is necessary, not sufficient."""
        nodes = [node for holder in (model.graph, *model.functions) for node in _walk(holder)]
        return self.ops <= {node.op_type for node in nodes} and self.mark(nodes)


def _walk(holder) -> Iterator[NodeProto]:
    for node in holder.node:
        yield node
        for attribute in node.attribute:
            yield from _walk(attribute.g)


def _settings(nodes: Nodes, op: str, name: str, default) -> list:
    """The attribute's value in each node of this op."""
    return [
        next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), default)
        for node in nodes
        if node.op_type == op
    ]


def _has_a_shared_pad(nodes: Nodes) -> bool:
    return any(sum(pad.output[0] in node.input for node in nodes) > 1 for pad in nodes if pad.op_type == "Pad")


def _has_twins_with_several_outputs(nodes: Nodes) -> bool:
    ops = [node.op_type for node in nodes if len(node.output) > 1]
    return len(set(ops)) < len(ops)


def _has_two_slices_of_a_slice(nodes: Nodes) -> bool:
    slices = [node for node in nodes if node.op_type == "Slice"]
    return any(sum(first.output[0] == node.input[0] for node in slices) > 1 for first in slices)


_IMAGE = {"x": [[[[1, 2, 3], [4, 5, 6], [7, 8, 9]]]]}
_PADS_AND_KERNEL = "<int64[8] p = {0,0,1,1,0,0,1,1}, float[1,1,2,2] w = {1,2,3,4}>"

FAULTS = (
    Fault(
        "pad_into_average_pool",
        "https://github.com/microsoft/onnxruntime/pull/23190",
        "onnxruntime",
        faulty="1.19.2",
        fixed="1.32.0",
        summary="A Pad moves into an AveragePool that leaves padding out of its count, so the borders change.",
        ops={"Pad", "AveragePool"},
        mark=lambda nodes: 0 in _settings(nodes, "AveragePool", "count_include_pad", 0),
        text="""(float[1,1,4] x) => (float[1,1,4] y) <int64[6] p = {0,0,1,0,0,1}>
        { t = Pad(x, p) y = AveragePool<kernel_shape=[3], pads=[0,0]>(t) }""",
        inputs={"x": [[[1, 2, 3, 4]]]},
    ),
    Fault(
        "idle_transpose_into_gemm",
        "https://github.com/microsoft/onnxruntime/pull/32435",
        "onnxruntime",
        faulty="1.19.2",
        fixed="1.32.0",
        summary="A Transpose that keeps both axes in place is folded into a Gemm as if it swapped them.",
        ops={"Transpose"},  # The Gemm may be fused from a MatMul.
        mark=lambda nodes: (
            [0, 1] in _settings(nodes, "Transpose", "perm", None)
            and any(node.op_type in ("Gemm", "MatMul") for node in nodes)
        ),
        text="(float[2,2] x, float[2,2] w) => (float[2,2] y) { t = Transpose<perm=[0,1]>(w) y = Gemm(x, t) }",
        inputs={"x": [[1, 2], [3, 4]], "w": [[5, 6], [7, 8]]},
    ),
    Fault(
        "batched_matmul_with_batch_norm",
        "https://github.com/microsoft/onnxruntime/pull/22762",
        "onnxruntime",
        faulty="1.19.2",
        fixed="1.32.0",
        summary="A batched MatMul and a BatchNormalization become an invalid Gemm, so optimising ends in an error.",
        ops={"MatMul", "BatchNormalization"},
        mark=lambda nodes: True,
        text="""(float[1,2,2] x) => (float[1,2,2] y) <float[2,2] w = {1,2,3,4}, float[2] s = {1,3}, float[2] b = {1,2}>
        { t = MatMul(x, w) y = BatchNormalization(t, s, b, b, s) }""",
        inputs={"x": [[[1, 2], [3, 4]]]},
    ),
    Fault(
        "shared_pad_into_conv",
        "https://github.com/inisis/OnnxSlim/pull/21",
        "onnxslim",
        faulty="0.1.32",
        fixed="0.1.99",
        summary="A Pad that moves into one Conv is deleted although another node still reads it.",
        ops={"Pad", "Conv"},
        mark=_has_a_shared_pad,
        text="(float[1,1,3,3] x) => (float[1,1,4,4] y, float[1,1,2,2] z) "
        + _PADS_AND_KERNEL
        + """{ t = Pad<mode="constant">(x, p) y = Conv<pads=[0,0,0,0]>(t, w)
        z = Conv<pads=[0,0,0,0], strides=[2,2]>(t, w) }""",
        inputs=_IMAGE,
    ),
    Fault(
        "any_pad_into_conv",
        "https://github.com/inisis/OnnxSlim/pull/21",  # Its later comments record this fault, and the fix in pull 53.
        "onnxslim",
        faulty="0.1.32",
        fixed="0.1.99",
        summary="A Pad moves into a Conv whatever its mode and value, and so pads with zeros.",
        ops={"Pad", "Conv"},
        mark=lambda nodes: (
            set(_settings(nodes, "Pad", "mode", b"constant")) != {b"constant"}
            or any(node.op_type == "Pad" and any(node.input[2:3]) for node in nodes)
        ),
        text="(float[1,1,3,3] x) => (float[1,1,4,4] y) "
        + _PADS_AND_KERNEL
        + '{ t = Pad<mode="reflect">(x, p) y = Conv<pads=[0,0,0,0]>(t, w) }',
        inputs=_IMAGE,
    ),
    Fault(
        "twins_with_several_outputs",
        "https://github.com/inisis/OnnxSlim/pull/67",
        "onnxslim",
        faulty="0.1.32",
        fixed="0.1.99",
        summary="When two equal nodes are merged, the readers of every output of one get the other's first output.",
        ops=set(),  # Any op with several outputs will do.
        mark=_has_twins_with_several_outputs,
        text="""(float[4] x) => (float[2] y) <int64[2] n = {2,2}>
        { a, b = Split(x, n) c, d = Split(x, n) y = Sub(a, d) }""",
        inputs={"x": [1, 2, 4, 8]},
    ),
    Fault(
        "slices_of_a_shared_slice",
        "https://github.com/inisis/OnnxSlim/issues/277",
        "onnxslim",
        faulty="0.1.77",
        fixed="0.1.99",
        summary="A Slice merges into one of the Slices that read it, and is deleted although another cannot merge.",
        ops={"Slice"},
        mark=_has_two_slices_of_a_slice,
        text="""(float[3,3] x) => (float[2,2] y, float[1,3] z)
        <int64[1] a = {1}, int64[1] e = {3}, int64[1] i = {0}, int64[1] j = {1}, int64[1] s = {1}>
        { t = Slice(x, a, e, i, s) y = Slice(t, a, e, j, s) z = Slice(t, a, e, i, s) }""",
        inputs={"x": [[1, 2, 3], [4, 5, 6], [7, 8, 9]]},
    ),
    Fault(
        "part_of_a_shape",
        "https://github.com/tsingmicro-toolchain/OnnxSlim/issues/38",
        "onnxslim",
        faulty="0.1.77",
        fixed="0.1.99",
        summary="A Shape with a start or an end is folded to the whole shape.",
        ops={"Shape"},
        mark=lambda nodes: any(node.op_type == "Shape" and node.attribute for node in nodes),
        text="""(float[2,3] x) => (float[2,3] y)
        { s = Shape<start=1>(x) c = Cast<to=1>(s) n = ReduceSum(c) y = Mul(x, n) }""",
        inputs={"x": [[1, 2, 3], [4, 5, 6]]},
    ),
    Fault(
        "batch_norm_into_gemm_with_beta",
        "https://github.com/microsoft/onnxscript/pull/3027",
        "onnxscript",
        faulty="0.5.6",
        fixed="0.7.2",
        summary="A BatchNormalization is folded into a Gemm's bias as if beta were one.",
        ops={"Gemm", "BatchNormalization"},
        mark=lambda nodes: set(_settings(nodes, "Gemm", "beta", 1)) != {1},
        text="""(float[2,2] x) => (float[2,2] y)
        <float[2,2] w = {1,2,3,4}, float[2] c = {4,5}, float[2] s = {1,3}, float[2] b = {1,2}>
        { t = Gemm<beta=2.0>(x, w, c) y = BatchNormalization(t, s, b, b, s) }""",
        inputs={"x": [[1, 2], [3, 4]]},
    ),
    Fault(
        "pad_into_conv_with_auto_pad",
        "https://github.com/onnx/optimizer/pull/251",
        "onnxoptimizer",
        faulty="0.3.13",
        fixed="0.4.2",
        summary="A Pad moves into a Conv that has auto_pad, which may not be given together with pads.",
        ops={"Pad", "Conv"},
        mark=lambda nodes: set(_settings(nodes, "Conv", "auto_pad", b"NOTSET")) != {b"NOTSET"},
        text="(float[1,1,3,3] x) => (float[1,1,4,4] y) "
        + _PADS_AND_KERNEL
        + '{ t = Pad(x, p) y = Conv<auto_pad="VALID">(t, w) }',
        inputs=_IMAGE,
    ),
)
