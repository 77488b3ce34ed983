"""Which other files a model's file may name: those in its folder, also as Hugging Face's cache lays one out."""

from pathlib import Path

_SHARED_STORE_MARKER = ".huggingface-shared-blobs"


def neighbour(model: Path, location: str) -> Path | None:
    """The real file at `location`, or None if that leads away from the model."""
    folder = model.parent.resolve()
    named = folder / location
    real = named.resolve()
    if real.is_relative_to(folder):
        return real
    linked = model.is_symlink() and named.is_symlink() and named.parent.resolve().is_relative_to(folder)
    return real if linked and _blob_folder(named) == _blob_folder(model) else None


def _blob_folder(link: Path) -> Path:
    """The folder that a link leads into. A repository's blob may in turn link to the store that the cache shares."""
    first, last = (link.parent / link.readlink()).parent.resolve(), link.resolve().parent
    store = first.parent.parent / "blobs"
    return first if last.parent == store and (store / _SHARED_STORE_MARKER).is_file() else last
