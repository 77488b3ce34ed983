"""Polygraphy on two models, with every tensor marked as an output: python polygraphy_script.py BEFORE AFTER SAMPLES

Its command compares two files only through a JSON copy of every tensor, which takes far longer than the comparison.
"""

import sys

from polygraphy.backend.onnx import BytesFromOnnx, ModifyOutputs, OnnxFromPath
from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
from polygraphy.common import TensorMetadata
from polygraphy.comparator import Comparator, CompareFunc, DataLoader
from polygraphy.constants import MARK_ALL


def runner(path):
    return OnnxrtRunner(SessionFromOnnx(BytesFromOnnx(ModifyOutputs(OnnxFromPath(path), outputs=MARK_ALL))), name=path)


def main(before, after, samples):
    inputs = TensorMetadata()
    for name in ("input_ids", "attention_mask", "token_type_ids"):
        inputs.add(name, None, (1, 128))
    data = DataLoader(iterations=int(samples), input_metadata=inputs, val_range=(0, 1))
    results = Comparator.run([runner(before), runner(after)], data_loader=data)
    Comparator.compare_accuracy(results, compare_func=CompareFunc.simple(atol=1e-3, rtol=1e-3))


if __name__ == "__main__":
    main(*sys.argv[1:])
