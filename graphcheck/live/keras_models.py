"""A Keras model or layer as a model. It runs as it is, and on TensorFlow its layers are checked in its trace."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any

from graphcheck import files
from graphcheck.engines.model import Place
from graphcheck.errors import GraphcheckError, InvalidModelError, UnsupportedError
from graphcheck.live import structures
from graphcheck.live.model import LiveModel
from graphcheck.live.program import Caller, Calling, signature_of
from graphcheck.live.structures import node_name
from graphcheck.live.tensorflow_functions import Trace, Traceable, declared_as, tensorflow, traced

_FIRST_SAFE = (3, 13, 2)
"""In earlier releases a file could read other files, even in safe mode."""


class KerasProgram(Traceable):
    def __init__(self, model: Any) -> None:
        self._model, self.label, self._keras = model, str(model.name), sys.modules["keras"]
        if not isinstance(model, self._keras.Layer) or not hasattr(self._keras, "StatelessScope"):
            raise UnsupportedError(f"{self.label} is a model of Keras 2; give tf.function(model), or its SavedModel")
        if not model.built:
            raise GraphcheckError(f"{self.label} has no weights yet; call it once, or load them")
        signature = signature_of(model.call)
        self._mode = {"training": False} if "training" in signature.parameters else {}
        self.signature = signature.replace(parameters=[p for n, p in signature.parameters.items() if n != "training"])
        if isinstance(model, self._keras.Model) and (inputs := getattr(model, "inputs", None)):
            whole = inputs[0] if isinstance(model, self._keras.Sequential) else model.input
            self.declared = Calling((declared_as(whole),), {})
        self._layers = dict(_paths(model))

    def start(self) -> Caller:
        """What a call stores stays with the caller, and never reaches the user's variables."""
        state: dict[int, Any] = {}

        def call(calling: Calling, feeds: Any) -> object:
            if any(each.shape[:1] == (0,) for each in feeds.values()):
                raise InvalidModelError(f"{self.label}: Keras gives wrong shapes for an empty batch")
            with self._keras.StatelessScope() as scope:
                scope.state_mapping.update(state)
                model = partial(self._model, **self._mode)
                result = calling.call(model, lambda name: self._keras.ops.convert_to_tensor(feeds[name]))
            state.update(scope.state_mapping)
            return structures.mapped(result, lambda _, e: self._keras.ops.convert_to_numpy(e) if e is not None else e)

        return call

    def trace(self, model: LiveModel) -> Trace:
        if self._keras.backend.backend() != "tensorflow":
            raise UnsupportedError("its backend is not TensorFlow")
        with self._named_scopes(), self._keras.StatelessScope():
            return traced(model, partial(self._model, **self._mode))

    @contextmanager
    def _named_scopes(self) -> Iterator[None]:
        """Keras numbers the scopes of a trace afresh, so that `dense_1` there may be the layer `dense`."""

        def scoped(path: str, call: Callable[..., object]) -> Callable[..., object]:
            @wraps(call)
            def inside(*args: object, **kwargs: object) -> object:
                with tensorflow().name_scope(f"{path}/"):
                    return call(*args, **kwargs)

            return inside

        own = {path: vars(layer).get("call") for path, layer in self._layers.items()}
        try:
            for path, layer in self._layers.items():
                vars(layer)["call"] = scoped(path, layer.call)
            yield
        finally:
            for path, layer in self._layers.items():
                vars(layer).pop("call", None)
                vars(layer).update({"call": own[path]} if own[path] else {})

    def place_of(self, node: str) -> Place | None:
        parts = node.split("/")
        spans = ("/".join(parts[start:stop]) for stop in range(len(parts), 0, -1) for start in range(stop))
        return next((Place(path, "") for path in spans if path in self._layers), None)


def _paths(layer: Any, above: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """A shared layer goes by its first path."""
    seen = set() if seen is None else seen
    own = layer.layers if hasattr(layer, "layers") else layer._flatten_layers(include_self=False, recursive=False)
    for each in (each for each in own if id(each) not in seen):
        seen.add(id(each))
        yield (path := f"{above}{node_name(each.name)}"), each
        yield from _paths(each, f"{path}/", seen)


def load(path: files.PathLike) -> KerasProgram:
    """In safe mode, which runs no code from the file."""
    if importlib.util.find_spec("keras") is None:
        raise UnsupportedError(f"{path}: a .keras file needs Keras; run: pip install keras tensorflow-cpu")
    keras = importlib.import_module("keras")
    if tuple(int(part) for part in keras.__version__.split(".")[:3] if part.isdecimal()) < _FIRST_SAFE:
        raise UnsupportedError(f"{path}: Keras {keras.__version__} cannot load it safely; run: pip install -U keras")
    try:
        model = keras.saving.load_model(os.path.abspath(files.expand(path)), compile=False, safe_mode=True)
    except Exception as error:  # Keras raises whatever its layers' constructors do.
        cause = " ".join(str(error).split()).partition(". ")[0][:200]
        raise GraphcheckError(
            f"{path}: Keras cannot load it in safe mode ({cause}); if you trust the file, "
            "load it in a function of your own, and name that as FILE.py:FUNCTION"
        ) from None
    return KerasProgram(model)
