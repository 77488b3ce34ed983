"""A verified conversion to the format that the output's name asks for."""

from dataclasses import replace
from functools import partial

from graphcheck import files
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

    def compare(before: Model, after: Model, options: Options) -> Result:
        """The converters write the file only if this finds it equivalent, so the size budgets count too."""
        check = partial(compared, settings=settings, progress=progress)
        entry = with_signatures(before, after, options, check) if lite.goes_by_keys else check(before, after, options)
        entries.append(within_size(entry, settings))
        assert entries[-1].result is not None
        return entries[-1].result

    progress(f"converting {source}")
    if suffix == ".tflite":
        result = convert_lite.convert_to_tflite(
            settings.open(source), out, settings.options, lite, compare=compare, progress=progress
        )
    else:
        from graphcheck.workflows.convert_onnx import convert_to_onnx

        result = convert_to_onnx(
            source,
            out,
            settings.options,
            signature=settings.get("signature"),
            compare=compare,
            settings=lite,
            progress=progress,
        )
    return replace(entries[-1], result=result)
