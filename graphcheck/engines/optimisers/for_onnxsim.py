"""onnxsim, which folds constants and runs its own build of onnxoptimizer until nothing changes."""

import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache

import onnx
import onnxsim

from graphcheck.engines.optimisers.probe import idle_model
from graphcheck.engines.optimisers.tracing import Optimised, intercepted, missed, once_each, with_native_output

_FOLDING = "constant_folding"
_FIXED = ("nop", "eliminate_deadend")
"""Without the second it never settles."""
_PROFILED = re.compile(r"^(\w+) +[\d.]+ +\d+ +[\d.]+ +(\d+) +[\d.]+$", re.MULTILINE)
"""A row of its profile: a pass, and how often its pattern matched. It may still have declined."""


@cache
def passes() -> tuple[str, ...]:
    """Its first run adds passes of its own to the list, and only its profile has them all."""
    profile = _profiled(idle_model().SerializeToString(), ())[1]
    names = []
    with suppress(AttributeError):
        names = onnxsim.onnx_simplifier.C._list_optimizers()
    return once_each(name for name in (_FOLDING, *names, *sorted(profile)) if name not in _FIXED)


def optimise(content: bytes, without: Collection[str], traced: bool) -> Optimised:
    """If traced, it gives the passes that may have fired."""
    if not traced:
        return Optimised(_simplified(content, without))
    result, matches = _profiled(content, without)
    return Optimised(result, tuple(name for name in passes() if matches.get(name) != "0" and name not in without))


def explain(content: bytes, without: Collection[str], optimised: Optimised) -> list[str]:
    """In the order of its list, which it goes through many times."""
    graph = onnx.ModelProto.FromString(optimised.content).graph  # The rest records the options that it was given.

    def is_same_without(name: str) -> bool:
        return onnx.ModelProto.FromString(optimise(content, {*without, name}, traced=False).content).graph == graph

    return missed(optimised.fired, is_same_without)


def _profiled(content: bytes, without: Collection[str]) -> tuple[bytes, dict[str, str]]:
    result, profile = with_native_output(lambda: _simplified(content, without, is_profiled=True))
    return result, dict(_PROFILED.findall(profile))


def _simplified(content: bytes, without: Collection[str], *, is_profiled: bool = False) -> bytes:
    os.environ["ONNXSIM_CERTIFY"] = "0"  # Its own check of the result, which can take seconds.
    os.environ["ONNXSIM_PROFILE_PASS_PHASES"] = str(int(is_profiled))
    with intercepted(getattr(onnxsim, "onnx_simplifier", None), "import_onnx_schemas", _only_once):
        model, _ = onnxsim.simplify(
            onnx.ModelProto.FromString(content),
            skipped_optimizers=sorted({*without} - {_FOLDING}),
            skip_constant_folding=_FOLDING in without,
        )
    return bytes(model.SerializeToString())


@cache
def _only_once(import_schemas: Callable[[], object]) -> object:
    """They stay imported, and looking through them again is half of a small model's time."""
    return import_schemas()
