"""Running one model."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence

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
from graphcheck.verify.outputs.given import against_expected
from graphcheck.verify.samples.data import fed_and_computed, not_fed, split_samples
from graphcheck.verify.samples.plan import samples


def require_valid(model: Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    for problem in model.problems(inputs, outputs):
        raise InvalidModelError(f"{model.label}: {problem}")


def main_feeds(model: Model, options: Options, count: int = 1) -> list[dict[str, Array]]:
    """The first inputs that a comparison would try, as the model takes them."""
    pairing = pair(model, model, options)
    drawn = (sample for sample in samples(pairing, options, 8) if sample.main)
    return [pairing.feeds(sample.values)[0] for _, sample in zip(range(count), drawn, strict=False)]


def run_model(model: Model, options: Options) -> dict[str, Array]:
    """The outputs, under the names that they were asked for by. Several samples are stacked on a new first axis."""
    names = options.outputs or choose_ends(model, options).outputs
    tensors = {name: resolve(model, name, "output") for name in names}
    fetches = list(dict.fromkeys(tensors.values()))
    given = Supplied(model, options).fed
    feeds = split_samples(model, given) if options.data else main_feeds(model, options)
    require_valid(model, list(feeds[0]), fetches)
    runs = [_run_once(model, each, fetches, options.seed) for each in feeds]
    several = len(runs) > 1 or any(value.ndim > feeds[0][name].ndim for name, value in given.items())
    return {name: _gathered(model, tensor, runs, several) for name, tensor in tensors.items()}


def unfed_data(model: Model, options: Options, outputs: Mapping[str, Array]) -> Iterator[str]:
    """What became of each array of the data that the model computes itself. `outputs` are from `run_model`."""
    results = {resolve(model, name, "output"): array for name, array in outputs.items()}
    for name, array in fed_and_computed(model, options.data, options.inputs, options.outputs)[1].items():
        yield against_expected(name, array, results[name], "the model") if name in results else not_fed(name)


def _run_once(model: Model, feeds: Values, fetches: Sequence[str], seed: int) -> Values:
    if type(model) is GraphModel:
        # A model keeps Print nodes quiet, but here their log is what calibration is after.
        return Interpreter(model.graph).run(feeds, fetches, session=Session(seed))
    return model.run(feeds, fetches, seed=seed)


def _gathered(model: Model, tensor: str, runs: Sequence[Values], several: bool) -> Array:
    if any(tensor not in run for run in runs):
        raise GraphcheckError(f"{model.label}: {tensor!r} is on a branch that these inputs do not take")
    if len({run[tensor].shape for run in runs}) > 1:
        raise GraphcheckError(f"{model.label}: the shape of {tensor!r} varies with the sample; run one at a time")
    return np.stack([run[tensor] for run in runs]) if several else runs[0][tensor]


def save_arrays(arrays: Mapping[str, Array], path: files.PathLike) -> None:
    """As an .npz file that loads without pickle. `np.savez` would mistake a key such as `file` for its own."""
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
