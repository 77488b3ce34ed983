"""The files that a job was given to read, so that it never writes over one."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field
from functools import cached_property
from pathlib import Path

from graphcheck import files
from graphcheck.errors import GraphcheckError
from graphcheck.formats.file_kinds import SAVED_MODEL_FILES
from graphcheck.formats.loading import detect_format
from graphcheck.records import record
from graphcheck.workflows.keys import is_label_file, script_and_name

# Not the whole folder, which is a usual place for the converted model too.
_OF_A_SAVED_MODEL = (*SAVED_MODEL_FILES, "fingerprint.pb", "keras_metadata.pb", "variables/**", "assets*/**")


@record
class Sources:
    """Whatever is not a path, such as a model in memory, is passed over."""

    models: Sequence[object] = ()
    others: Sequence[object] = ()
    """Files that name no further ones, such as a baseline."""
    transforms: object = None
    settings: Mapping[str, object] = field(default_factory=dict)
    """For the data and the labels that they name."""

    def include(self, path: files.PathLike) -> bool:
        """By any spelling or link. The models are opened only if the path exists."""
        found = files.identity(path)
        return found is not None and found in self._identities

    def protect(self, path: files.PathLike) -> None:
        if self.include(path):
            raise GraphcheckError(f"{path}: cannot be written: it is an input, or part of one; choose another name")

    @cached_property
    def _identities(self) -> set[tuple[int, int] | None]:
        parts = (part for model in _paths(self.models) for part in _parts_of(Path(script_and_name(str(model))[0])))
        others = _paths([*self.others, *_read_by(self.transforms), *_of_the_data(self.settings)])
        return set(map(files.identity, (*parts, *others)))


def _paths(sources: Iterable[object]) -> Iterator[Path]:
    return (files.expand(each) for each in sources if isinstance(each, str | os.PathLike))


def _parts_of(model: Path) -> Iterator[Path]:
    yield model
    # What is wrong with a model is told when it is opened.
    with suppress(GraphcheckError):
        if os.path.isdir(model):
            yield from _matching(model, *_OF_A_SAVED_MODEL)
        elif (kind := detect_format(model)) == "saved_model":
            yield from _matching(model.parent, *_OF_A_SAVED_MODEL)
        elif kind == "onnx":
            from graphcheck.formats.onnx_files import external_locations

            yield from (model.parent / location for location in external_locations(model))
        else:
            checkpoint = glob.escape(model.stem)
            yield from _matching(model.parent, f"{checkpoint}.index", f"{checkpoint}.data-*-of-*")


def _of_the_data(settings: Mapping[str, object]) -> Iterator[object]:
    if is_label_file(labels := settings.get("labels")):
        yield labels
    if isinstance(example := settings.get("example"), str):
        yield script_and_name(example)[0]
    if isinstance(data := settings.get("data"), str):
        yield script_and_name(data)[0]
        if files.expand(data).is_dir():
            from graphcheck.workflows.data_folders import files_in

            with suppress(GraphcheckError):
                yield from files_in(Path(data))


def _matching(folder: Path, *patterns: str) -> Iterator[Path]:
    return (folder / name for pattern in patterns for name in glob.iglob(pattern, root_dir=folder, recursive=True))


def _read_by(transforms: object) -> Iterator[object]:
    """Such as a log of ranges."""
    if isinstance(transforms, str):
        from graphcheck.passes.pipeline import parse_pipeline

        with suppress(GraphcheckError):
            for invocation in (each for step in parse_pipeline(transforms) for each in step.invocations):
                yield from (value for name, value in invocation.arguments.items() if name.endswith("_file"))
