"""Writes the models that the manual's commands use into models/. All are made from the demo model.

python examples/make_models.py
"""

import contextlib
import io
import logging
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime.quantization import CalibrationDataReader, quantize_static

from graphcheck.cli import main as graphcheck

DEMO = Path(__file__).resolve().parent.parent / "cases" / "demo"
MODELS = Path("models")


class Calibration(CalibrationDataReader):
    def __init__(self) -> None:
        self._batches = iter([dict(np.load(DEMO / "calibration.npz"))])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._batches, None)


def convert(name: str, *options: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = graphcheck(["convert", str(DEMO / "digits.pb"), str(MODELS / name), *options])
    if status:
        raise SystemExit(printed.getvalue())


def plant_fault(source: str, name: str, constant: str, factor: float) -> None:
    model = onnx.load(MODELS / source)
    (tensor,) = (each for each in model.graph.initializer if each.name == constant)
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(factor), constant))
    onnx.save(model, MODELS / name)


def main() -> None:
    logging.disable(logging.WARNING)  # The quantizer advises preprocessing, which this model does not need.
    MODELS.mkdir(exist_ok=True)
    convert("float.onnx")
    convert("one_image.onnx", "--shape", "image=1,8,8,1")
    quantize_static(MODELS / "float.onnx", MODELS / "int8.onnx", Calibration())
    plant_fault("float.onnx", "bad_float.onnx", "conv2/Conv2D/Conv/const_1", 1.001)
    plant_fault("int8.onnx", "bad_int8.onnx", "conv2/Conv2D/Conv/const_1_scale", 1.05)
    print("Wrote", ", ".join(sorted(path.name for path in MODELS.glob("*.onnx"))), f"in {MODELS}/")


if __name__ == "__main__":
    main()
