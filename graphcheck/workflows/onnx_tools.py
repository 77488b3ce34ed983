"""The sweep's checks of other people's tools on an ONNX model. Each tool gets a copy of the model, in the worker."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from graphcheck import deadline, files, limits
from graphcheck.engines import worker
from graphcheck.engines.onnx_model import OnnxModel
from graphcheck.engines.optimisers import OPTIMISERS, Optimiser
from graphcheck.engines.optimisers.quantizers import CALIBRATED, quantized
from graphcheck.errors import GraphcheckError, LimitError, UnsupportedError
from graphcheck.formats import onnx_files
from graphcheck.formats.onnx_parts import with_weights
from graphcheck.ir import DType
from graphcheck.report.entries import Entry, Size, Status
from graphcheck.verify.interface.ends import Ends
from graphcheck.workflows.calibration_feeds import calibration_feeds
from graphcheck.workflows.case_files import write_case
from graphcheck.workflows.comparing import compare_pair
from graphcheck.workflows.keys import BUDGETS, REPRODUCER_CASE
from graphcheck.workflows.onnx_likeness import is_unchanged, narrowing
from graphcheck.workflows.running import require_valid
from graphcheck.workflows.settings import Settings

_FOR_LOSSLESS_TOOLS = ("fidelity", "rtol", "atol", "require_proof")
"""No quantizer could meet them."""
_MOST_SUSPECTS = 12
_LONGEST_MESSAGE = 200


class OnnxTools:
    def __init__(self, model: OnnxModel, ends: Ends, settings: Settings) -> None:
        self._model, self._ends, self._settings = model, ends, settings

    def check_optimiser(self, name: str) -> Entry:
        tool, settings = OPTIMISERS[name], self._settings.without(*BUDGETS)
        if reason := self._obstacle() if tool.is_installed else tool.absence:
            return self._skipped(name, reason)
        entry = self._check(name, lambda content: tool.run(content).content, settings)
        blame = self._blame(tool, settings) if entry.status is Status.DIFFERENT else ()
        return replace(entry, remarks=(*entry.remarks, f"this is {name} {tool.version}", *blame))

    def check_quantizer(self, name: str) -> Entry:
        if narrowed := narrowing(self._model.file):
            return self._skipped(name, f"the model is {narrowed} already")
        if reason := self._obstacle():
            return self._skipped(name, reason)
        if name == CALIBRATED and not self._takes_only_numbers():
            return self._skipped(name, "calibrates, which is done only for a model whose inputs are all numbers")
        samples = calibration_feeds(self._model, self._settings.options) if name == CALIBRATED else []
        if name == CALIBRATED and not samples:
            return self._skipped(name, "calibrates: give typical inputs with --graphcheck-data")
        settings = self._settings.without(*_FOR_LOSSLESS_TOOLS)
        return self._check(name, partial(quantized, name, samples=samples), settings)

    def _obstacle(self) -> str:
        file = self._model.file
        inner = [name for name in self._ends.inputs if name in file.producers or name in file.constants]
        inner += [name for name in self._ends.outputs if name in file.producers and name not in file.outputs]
        if inner:
            return f"it rewrites the whole model, and need not keep {inner[0]!r}; name the model's own ends"
        try:
            limits.FILE_BYTES.check(file.size, "the copy of the model that it would be given")
        except LimitError as error:
            return str(error)
        return ""

    def _takes_only_numbers(self) -> bool:
        return all(self._model.static(name).dtype not in (DType.string, DType.variant) for name in self._model.inputs)

    def _content(self) -> bytes:
        """With its external data inside, so that no tool is told where the user's files are."""
        return with_weights(self._model.file.model, self._model.file.mapped).SerializeToString()

    def _skipped(self, name: str, reason: str, *, notable: bool = False) -> Entry:
        return Entry(name, self._model.label, Status.SKIPPED, reason, notable=notable)

    def _check(self, name: str, rewrite: Callable[[bytes], bytes], settings: Settings) -> Entry:
        try:
            made = rewrite(self._content())
        except UnsupportedError as error:
            return self._skipped(name, _lack(error))
        except (worker.Refusal, LimitError) as error:
            return self._skipped(name, f"cannot handle this model: {_brief(error)}", notable=True)
        try:
            entry = self._judged(name, made, settings)
        except UnsupportedError as error:
            return self._skipped(name, f"cannot be checked: {_brief(error)}", notable=True)
        is_too_lossy = entry.result and entry.result.over_budget and not entry.reproduce
        if entry.status is not Status.DIFFERENT or is_too_lossy:
            return entry
        return replace(entry, reproduce=partial(self._write_files, entry, name, made))

    def _judged(self, name: str, made: bytes, settings: Settings) -> Entry:
        before = self._model
        try:
            after = OnnxModel(onnx_files.from_bytes(made, f"the result of {name}"))
            require_valid(after, self._ends.inputs, self._ends.outputs)
        except (LimitError, UnsupportedError):
            raise
        except GraphcheckError as error:
            reason = f"AFTER is not a valid model: {error}"
            return Entry(name, before.label, Status.DIFFERENT, reason, before=Size(*before.size))
        if is_unchanged(before.file, after.file):
            return Entry(name, before.label, Status.UNCHANGED, "changed nothing")
        return compare_pair(before, after, settings)

    def _write_files(self, entry: Entry, name: str, made: bytes, folder: Path) -> None:
        """A reproducer has only the layer at fault, so all that the tool made goes beside it."""
        files.write_file(after := folder / f"{name}.onnx", made)
        if entry.reproduce:
            entry.reproduce(folder)
        else:
            files.write_file(before := folder / "before.onnx", self._content())
            write_case(folder / REPRODUCER_CASE, before, against=after, baseline=False, comment=entry.reason)

    def _blame(self, tool: Optimiser, settings: Settings) -> list[str]:
        """It gets half of the time that is left, so that a timeout does not take the verdict with it."""
        left = deadline.remaining()
        with suppress(GraphcheckError, worker.Refusal), deadline.within(None if left is None else left / 2):
            fired = tool.run(content := self._content(), traced=True).fired
            # The earliest are the general ones, such as folding, which only lay the ground for the one at fault.
            for suspect in [name for name in reversed(fired) if name in tool.passes()][:_MOST_SUSPECTS]:
                with suppress(worker.Refusal):
                    without = self._judged(tool.name, tool.run(content, [suspect]).content, settings)
                    if not without.status.failed:
                        return [f"without its pass {suspect}, the result is {without.status}"]
        return []


def _brief(error: Exception) -> str:
    text = " ".join(str(error).split())
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]}..."


def _lack(error: UnsupportedError) -> str:
    _, found, module = str(error).partition("No module named '")
    package = module.partition("'")[0]
    return f"needs {package}: pip install {package}" if found and "." not in package else str(error)
