"""Running one model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphcheck import files
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.model import Model, Values
from graphcheck.engines.reference import Interpreter, Session
from graphcheck.errors import GraphcheckError, InvalidModelError
from graphcheck.ir import Array
from graphcheck.ir.dtypes import BFLOAT16
from graphcheck.verify.interface.choosing import choose_ends
from graphcheck.verify.interface.ends import resolve
from graphcheck.verify.interface.pairing import pair
from graphcheck.verify.interface.supplied import Supplied
from graphcheck.verify.options import Options
from graphcheck.verify.outputs.given import Expected
from graphcheck.verify.samples.plan import samples
from graphcheck.workflows.settings import Settings


def open_to_run(source: object, settings: Settings) -> Model:
    """By itself, on the runtime that was asked for."""
    model = settings.open(source)
    if model.is_code:
        from graphcheck.workflows.binding import bound_alone

        model = bound_alone(model, settings)
    return settings.deployed(model)


def require_valid(model: Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    for problem in model.problems(inputs, outputs):
        raise InvalidModelError(f"{model.label}: {problem}")


def main_feeds(model: Model, options: Options, count: int = 1, *, unfitted: bool = False) -> list[dict[str, Array]]:
    """The first main samples of a proved pair, as the model takes them. For `unfitted`, see `Input`."""
    pairing = pair(model, model, options)
    if unfitted:
        specs = {
            name: replace(each, domain=each.unfitted or each.domain) for name, each in pairing.interface.specs.items()
        }
        pairing = replace(pairing, interface=replace(pairing.interface, specs=specs))
    drawn = (sample for sample in samples(pairing, options, 8) if sample.main)
    return [pairing.feeds(sample.values)[0] for _, sample in zip(range(count), drawn, strict=False)]


def run_model(model: Model, options: Options) -> tuple[dict[str, Array], list[str]]:
    """The outputs, under the names that they were asked for by, and notes of what became of the data.

    Several samples are stacked on a new first axis, which holds arrays as objects if their shapes differ.
    """
    names = options.outputs or choose_ends(model, options).outputs
    tensors = {name: resolve(model, name, "output") for name in names}
    fetches = list(dict.fromkeys(tensors.values()))
    data = Supplied(model, options)
    given = data.samples()
    feeds = given or main_feeds(model, options)
    require_valid(model, list(feeds[0]), fetches)
    runs = [_run_once(model, each, fetches, options.seed) for each in feeds]
    batches, is_series = given.batches or [range(1)], bool(given) and data.is_series(given)
    outputs = {name: _gathered(model, tensor, runs, batches, is_series) for name, tensor in tensors.items()}
    notes = list(data.notes(fetches, given))
    for tensor, arrays in data.expected(fetches).items():
        expected = Expected(tensor, arrays)
        for run in runs:
            expected.add(run[tensor])
        notes.append(expected.note("the model"))
    return outputs, notes


def _run_once(model: Model, feeds: Values, fetches: Sequence[str], seed: int) -> Values:
    if type(model) is GraphModel:
        # A model keeps Print nodes quiet, but here their log is what calibration is after.
        return Interpreter(model.graph).run(feeds, fetches, session=Session(seed))
    return model.run(feeds, fetches, seed=seed)


def _gathered(model: Model, tensor: str, runs: Sequence[Values], batches: Sequence[range], is_series: bool) -> Array:
    if any(tensor not in run for run in runs):
        raise GraphcheckError(f"{model.label}: {tensor!r} is on a branch that these inputs do not take")
    parts = ([runs[at][tensor] for at in batch] for batch in batches)
    results = [np.concatenate(each) if len(each) > 1 else each[0] for each in parts]
    if len({each.shape for each in results}) > 1:
        return np.fromiter(results, object, len(results))
    return np.stack(results) if is_series else results[0]


def one_by_one(outputs: Mapping[str, Array]) -> Iterator[tuple[str, Array]]:
    """An output whose shape varies with the sample becomes `name/0`, `name/1` and so on."""
    for name, array in outputs.items():
        is_ragged = array.size and isinstance(array.flat[0], np.ndarray) and array.ndim == 1
        yield from ((f"{name}/{at}", each) for at, each in enumerate(array)) if is_ragged else [(name, array)]


def save_arrays(arrays: Mapping[str, Array], path: files.PathLike) -> None:
    """As an .npz file that loads without pickle. `np.savez` would mistake a key such as `file` for its own."""
    import zipfile

    with files.replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, _storable(name, array), allow_pickle=False)


def _storable(name: str, array: Array) -> Array:
    if array.dtype.kind != "O":
        return array.astype(np.float32) if array.dtype == BFLOAT16 else array
    if not all(isinstance(item, bytes | str) for item in array.flat):
        raise GraphcheckError(f"{name!r} is a resource or a list, which an .npz file cannot hold")
    return np.array(array.tolist())
