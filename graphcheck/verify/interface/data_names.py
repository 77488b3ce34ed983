"""Which of a model's tensors each array of the user's data is for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from graphcheck.engines.model import Model
from graphcheck.engines.naming import by_shape
from graphcheck.errors import GraphcheckError
from graphcheck.ir import FLOATS, is_float
from graphcheck.verify.interface.codes import real_dtype
from graphcheck.verify.interface.ends import Ends, find_ends, quoted, resolve
from graphcheck.verify.options import Options
from graphcheck.verify.samples.cutting import can_cut
from graphcheck.verify.samples.data import ONLY_INPUT, Data, Key, Place, Record
from graphcheck.verify.samples.stored import Stored

_UNNAMED = (ONLY_INPUT, "arr_0")


def with_names(model: Model, options: Options) -> Data:
    """The data that is for this model's signature, with the tensor for each of its keys."""
    data = options.data
    if not data or data.names is not None:
        return data
    namer = _Namer(model, options)
    records = [data.by_file] if data.by_file and namer.names_inputs(data.by_file) else of_signature(model, data)
    names: dict[Key, str] = {}
    for record in records:
        if not record.arrays.keys() <= names.keys():
            names = namer.tensors(record) | names
        tensors = [names[key] for key in record.arrays]
        for tensor in (each for each in tensors if len(set(tensors)) < len(tensors) and tensors.count(each) > 1):
            raise GraphcheckError(f"{record.where} holds the input {tensor!r} twice; keep one")
    others = dict.fromkeys(filter(None, (each.signature for each in data.records)))
    others.pop(records[0].signature or "", None)
    notes = [f"the data for the signature {quoted(others)} was not used; --signature chooses it"] * bool(others)
    is_series = data.is_series and records[0] is not data.by_file
    return replace(data, records=records, is_series=is_series, names=names, notes=(*notes, *namer.notes))


def of_signature(model: Model, data: Data) -> Sequence[Record]:
    held = dict.fromkeys(filter(None, (record.signature for record in data.records)))
    wanted = model.entry_point.name if model.entry_point else next(iter(held)) if len(held) == 1 else None
    if held and wanted not in held:
        has = f"is called by {wanted!r}; give --signature" if wanted else "names none; keep the samples of one"
        raise GraphcheckError(f"the data is for the signature {quoted(held)}, but {model.label} {has}")
    return [record for record in data.records if record.signature in (None, wanted)]


class _Namer:
    def __init__(self, model: Model, options: Options) -> None:
        self._model, self._options = model, options
        self._listed = [resolve(model, name, "input") for name in options.inputs]
        self.notes: list[str] = []

    @cached_property
    def _ends(self) -> Ends:
        return find_ends(self._model, self._listed, self._options.outputs)

    def names_inputs(self, record: Record) -> bool:
        """Numbered files are samples, although some exporters number their tensors too."""
        words = (key for key in record.arrays if isinstance(key, str) and not key.isdecimal())
        return any(self._find(word) in self._ends.inputs for word in words)

    def tensors(self, record: Record) -> dict[Key, str]:
        found: dict[Key, str] = {}
        for key in (key for key in record.arrays if isinstance(key, str)):
            if key in _UNNAMED and len(record.arrays) == 1 and not (key and self._find(key)):
                found[key] = self._only_input(record.where)
                continue
            try:
                found[key] = self._find(key) or resolve(self._model, key, "input")
            except GraphcheckError as error:
                holds_classes = record.arrays[key].dtype.kind in "iu" and len(record.arrays) > 1
                way_out = f"; if it holds the right classes, give --labels {key}" * holds_classes
                raise GraphcheckError(f"{record.where}: {error}{way_out}") from None
        places = {key: array for key, array in record.arrays.items() if isinstance(key, Place)}
        return found | dict(self._placed(places, record.where)) if places else found

    def _find(self, name: str) -> str | None:
        """A signature's key comes before an inner tensor that happens to have its name."""
        model, entry = self._model, self._model.entry_point
        tensor, keyed = model.find(name), entry and (entry.inputs.get(name) or entry.outputs.get(name))
        return tensor if tensor in (*model.inputs, *self._listed) or not keyed else model.find(keyed)

    def _only_input(self, where: str) -> str:
        inputs = self._listed if len(self._listed) == 1 else self._ends.inputs
        if len(inputs) != 1:
            raise GraphcheckError(
                f"{where} is one array with no name, but {self._model.label} has {len(inputs)} inputs "
                f"({quoted(inputs)}); name the arrays, in a dict or with np.savez(file, input_name=array)"
            )
        return inputs[0]

    def _placed(self, places: Mapping[Place, Stored], where: str) -> Iterator[tuple[Key, str]]:
        inputs: dict[Place, str] = {}
        for place in places:
            ends = (self._model.outputs or self._ends.outputs) if place.of_output else self._ends.inputs
            named = self._find(place.name) if place.name else None
            if named and (named in ends or self._model.discovery.default(named) is not None):
                yield place, named
            elif place.position >= len(ends):
                role, count = "output" if place.of_output else "input", place.position + 1
                raise GraphcheckError(
                    f"{where} has {count} or more {role}s, but {self._model.label} has only {quoted(ends) or 'none'}; "
                    "leave the others out, and give labels with --labels"
                )
            elif place.of_output:
                yield place, ends[place.position]
            else:
                inputs[place] = ends[place.position]
        yield from self._fitting(inputs, places).items()

    def _fitting(self, inputs: dict[Place, str], arrays: Mapping[Place, Stored]) -> dict[Place, str]:
        """Converters reorder inputs, so if the order does not fit the shapes and types, those decide."""
        places = {str(place.position): place for place in inputs}

        def fit(position: str, tensor: str) -> bool:
            array, dtype = arrays[places[position]], real_dtype(self._model, tensor)
            is_typed = dtype is None or dtype in FLOATS or not is_float(array.dtype)
            return is_typed and can_cut(array.shape, self._model.discovery.shape(tensor))

        if not all(map(fit, places, inputs.values())):
            found = by_shape(list(places), list(inputs.values()), fit, (False, False)) or {}
            inputs = {places[each]: found[each] for each in places} if len(found) == len(places) else inputs
        if inputs and len(self._ends.inputs) > 1 and not self._listed:
            self.notes.append(f"took the data's arrays for {quoted(inputs.values())}, in that order; --inputs sets it")
        return inputs
