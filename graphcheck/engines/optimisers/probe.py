"""A model on which to watch which passes a tool runs."""

import onnx


def idle_model() -> onnx.ModelProto:
    return onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]> idle (float[1] x) => (float[1] y) { y = Sin(x) }'
    )
