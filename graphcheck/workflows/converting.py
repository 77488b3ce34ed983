"""A verified conversion to the format that the output's name asks for."""

from dataclasses import replace
from functools import partial
from typing import Any

from graphcheck import files
from graphcheck.advice.result import Advice
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError
from graphcheck.progress import Progress, quiet
from graphcheck.report.entries import Entry
from graphcheck.verify.options import Options
from graphcheck.verify.result import Result
from graphcheck.workflows import convert_lite
from graphcheck.workflows.comparing import compared, with_signatures, within_size
from graphcheck.workflows.settings import Settings


def convert_model(
    source: str, out: str, settings: Settings, lite: convert_lite.LiteSettings, progress: Progress = quiet
) -> Entry:
    suffix = files.expand(out).suffix.lower()
    if suffix not in (".tflite", ".onnx"):
        raise GraphcheckError(f"{out}: the output's name must end in .tflite or .onnx")
    entries: list[Entry] = []
    advice: list[Advice] = []

    def compare(before: Model, after: Model, options: Options) -> Result:
        """The converters write the file only if this finds it equivalent, so the size budgets count too."""
        check = partial(compared, settings=settings, progress=progress)
        entry = with_signatures(before, after, options, check) if lite.goes_by_keys else check(before, after, options)
        entries.append(within_size(entry, settings))
        assert entries[-1].result is not None
        return entries[-1].result

    progress(f"converting {source}")
    hooks: dict[str, Any] = {"compare": compare, "progress": progress, "on_advice": advice.append}
    if suffix == ".tflite":
        result = convert_lite.convert_to_tflite(settings.open(source), out, settings.options, lite, **hooks)
    else:
        from graphcheck.workflows.convert_onnx import convert_to_onnx

        signature = settings.get("signature")
        result = convert_to_onnx(source, out, settings.options, signature=signature, settings=lite, **hooks)
    return replace(entries[-1], result=result, advice=next(iter(advice), None))
