"""Writing the smallest pair of models, with its inputs, that still shows a difference."""

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from graphcheck import files
from graphcheck.engines.loading import open_model
from graphcheck.engines.model import Model, Values
from graphcheck.errors import GraphcheckError
from graphcheck.fidelity import Fidelity
from graphcheck.records import record
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.options import Options
from graphcheck.verify.result import Evidence, Part, Result, Verdict
from graphcheck.verify.samples.data import Data


@record
class Reproducer:
    before: Path
    after: Path
    data: Path
    layout: str | None
    """The `--layout` that comparing them takes."""


def write_reproducer(result: Result, before: Model, after: Model, folder: Path) -> Reproducer:
    """The layer at fault alone if that still fails, and otherwise the models from their inputs on."""
    if result.evidence is None:
        raise GraphcheckError("the difference does not come from any one input")
    fidelity = Fidelity(result.fidelity) if result.fidelity in (Fidelity.EXACT, Fidelity.ROUNDING) else None
    for part in _parts(result.evidence):
        with suppress(GraphcheckError):
            written = _write(part, before, after, folder)
            options = Options(data=Data.of(part.before_feeds), layout=written.layout, seed=result.seed)
            again = compare_models(open_model(written.before), open_model(written.after), options, fidelity=fidelity)
            if again.verdict is Verdict.DIFFERENT and again.evidence:
                return written
    return _write(result.evidence.whole, before, after, folder)


def _parts(evidence: Evidence) -> Iterator[Part]:
    yield from (part for part in (evidence.layer, evidence.up_to_layer) if part)


def _write(part: Part, before: Model, after: Model, folder: Path) -> Reproducer:
    before_names = dict(
        zip((*part.after_feeds, *part.after_outputs), (*part.linked_inputs, *part.before_outputs), strict=True)
    )
    return Reproducer(
        before.write_part(part.before_feeds, part.before_outputs, folder / "before"),
        after.write_part(part.after_feeds, part.after_outputs, folder / "after", before_names),
        _write_data(part.before_feeds, folder / "data.npz"),
        part.layout,
    )


def _write_data(feeds: Values, path: Path) -> Path:
    buffer = io.BytesIO()
    # The `:0` keeps a tensor named `file` from being taken for savez's own parameter.
    arrays = {
        name if ":" in name else f"{name}:0": value.astype(bytes) if value.dtype.kind == "O" else value
        for name, value in feeds.items()
    }
    np.savez_compressed(buffer, **arrays)  # type: ignore[arg-type]  # `allow_pickle` needs NumPy 2.2.
    files.write_file(path, buffer.getvalue())
    return path
