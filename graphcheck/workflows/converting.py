"""A verified conversion to the format that the output's name asks for."""

from graphcheck import files
from graphcheck.errors import GraphcheckError
from graphcheck.report.entries import Entry, Status
from graphcheck.report.terminal import Progress, quiet
from graphcheck.workflows import convert_lite
from graphcheck.workflows.settings import Settings


def convert_model(
    source: str, out: str, settings: Settings, lite: convert_lite.LiteSettings, progress: Progress = quiet
) -> Entry:
    suffix = files.expand(out).suffix.lower()
    if suffix not in (".tflite", ".onnx"):
        raise GraphcheckError(f"{out}: the output's name must end in .tflite or .onnx")
    progress(f"converting {source}")
    if suffix == ".tflite":
        result = convert_lite.convert_to_tflite(source, out, settings.options, lite)
    elif lite == convert_lite.LiteSettings():
        from graphcheck.workflows.convert_onnx import convert_to_onnx

        result = convert_to_onnx(source, out, settings.options, signature=settings.get("signature"))
    else:
        raise GraphcheckError("quantizing is only for .tflite output")
    return Entry(out, source, Status(result.verdict), result.reason, result)
