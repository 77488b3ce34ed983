"""An ONNX rewrite that forgets Gemm's attributes, to see what the fuzzer says.

graphcheck fuzz examples/onnx_rewrite.py:split_gemms --format onnx
"""

import onnx


def split_gemms(model: onnx.ModelProto) -> onnx.ModelProto:
    """Gemm(a, b, c) -> Add(MatMul(a, b), c), unless an operand is transposed."""
    nodes = []
    for node in model.graph.node:
        is_transposed = any(each.name.startswith("trans") and each.i for each in node.attribute)
        if node.op_type != "Gemm" or len(node.input) < 3 or is_transposed:
            nodes.append(node)
            continue
        product = f"{node.output[0]}/product"
        nodes.append(onnx.helper.make_node("MatMul", node.input[:2], [product]))
        nodes.append(onnx.helper.make_node("Add", [product, node.input[2]], node.output))
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model
