"""A model in any form that a user gives: a file, an object of a framework, or `FILE.py:FUNCTION`."""

import inspect
import os

from graphcheck import files
from graphcheck.engines.loading import open_model
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError
from graphcheck.workflows.keys import script_and_name


def as_program(source: object) -> Model | None:
    """If it is a model that can be called, and so no function from model to model."""
    if not (callable(source) or type(source).__name__ == "ExportedProgram"):
        return None
    from graphcheck.live.opening import program_of

    return program_of(source)


def open_source(source: object, *, engine: str | None, signature: str | None) -> Model:
    if program := as_program(source):
        return program
    if isinstance(source, type):
        raise GraphcheckError(f"{source.__name__} is a class; give an instance of it")
    if callable(source):
        raise GraphcheckError(
            f"a {type(source).__name__} is not a model; to compare what it computes, give graphcheck.blackbox(it)"
        )
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    script, name = script_and_name(path)
    if name:
        model = open_source(_made_by(script, name), engine=engine, signature=signature)
    elif path.lower().endswith(".py"):
        raise GraphcheckError(f"{path}: name the function that gives the model, as in {path}:build")
    elif path.lower().endswith(".keras") and files.expand(path).is_file() and _is_an_archive(path):
        from graphcheck.live.keras_models import load

        model = load(path)
    else:
        return open_model(source, engine=engine, signature=signature)
    model.label = path if model.is_code else model.label
    return model


def _is_an_archive(path: str) -> bool:
    with files.reading(path) as stream:
        return stream.read(2) == b"PK"


def _made_by(script: str, name: str) -> object:
    from graphcheck.workflows.scripts import defined_in, users_code

    with defined_in(script, name) as found:
        if not callable(found) or as_program(found):
            return found
        try:
            inspect.signature(found).bind()
        except TypeError:
            raise GraphcheckError(
                f"{script}:{name} takes arguments; name a function that takes none and returns the model, "
                "or put @graphcheck.blackbox on this one"
            ) from None
        with users_code(f"{script}:{name}"):
            made = found()
    if made is None or isinstance(made, str | os.PathLike):
        raise GraphcheckError(f"{script}:{name} returned {made!r}; it must return the model itself")
    return made
