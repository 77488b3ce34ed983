"""onnxoptimizer's fusing and eliminating passes as a rewrite to fuzz. It needs the package onnxoptimizer.

graphcheck fuzz examples/onnx_optimizer.py:optimize --format onnx
graphcheck fuzz --command 'python examples/onnx_optimizer.py {before} {after}' --format onnx
"""

import sys

import onnx
import onnxoptimizer


def optimize(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnxoptimizer.optimize(model)


if __name__ == "__main__":
    before, after = sys.argv[1:]
    onnx.save(optimize(onnx.load(before)), after)
