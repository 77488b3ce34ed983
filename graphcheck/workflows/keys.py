"""The settings of a check, in one table that serves the command, the plugin, pytest's ini, case files and Python.

The plugin reads it at start-up, so it imports nothing heavy.
"""

import math
import numbers
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from graphcheck.errors import GraphcheckError, suggestion

Reader = Callable[[Any], Any]
"""Takes a value as text or as Python, and raises ValueError with what it should have been."""

CASE_SUFFIX = ".graphcheck.toml"
REPRODUCER_CASE = f"reproducer{CASE_SUFFIX}"
LABEL_FILES = ".npy, .npz, .txt or .csv"
FIDELITIES = ("exact", "rounding", "approximate", "quantizing")


def number(kind: type[int] | type[float], low: float = -math.inf, high: float = math.inf) -> Reader:
    limits = f" from {low:g} to {high:g}" if high < math.inf else f" of at least {low:g}" if low > -math.inf else ""
    wanted = f"a {'whole ' if kind is int else ''}number{limits}"

    def read(value: Any) -> float:
        fitting = isinstance(value, (str, numbers.Integral if kind is int else numbers.Real))
        try:
            found = kind(value) if fitting and not isinstance(value, bool) else math.nan
            if math.isfinite(found) and low <= found <= high:
                return found
        except (ValueError, OverflowError):
            pass
        raise ValueError(wanted)

    return read


def choice(*words: str) -> Reader:
    def read(value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in words:
            raise ValueError(f"one of {', '.join(words)}")
        return value.lower()

    return read


def _switch(value: Any) -> bool:
    if str(value).lower() not in ("true", "1", "false", "0"):
        raise ValueError("true or false")
    return str(value).lower() in ("true", "1")


def text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not str(value).strip():
        raise ValueError("some text")
    return str(os.fspath(value))


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise ValueError("a list")
    return list(value)


def _names(value: Any) -> tuple[str, ...]:
    items = _items(value)
    if not all(isinstance(item, str) for item in items):
        raise ValueError("a list of tensor names")
    return tuple(dict.fromkeys(items))


def _per_input(read_one: Reader, count: int | None, example: str) -> Reader:
    def read(value: Any) -> dict[str, tuple[Any, ...]]:
        try:
            pairs = value.items() if isinstance(value, Mapping) else [each.rsplit("=", 1) for each in value]
            found = {text(name).strip(): tuple(map(read_one, _items(items))) for name, items in pairs}
            if count is None or all(len(ends) == count and ends[0] <= ends[1] for ends in found.values()):
                return found
        except (ValueError, TypeError, AttributeError):
            pass
        raise ValueError(example)

    return read


def _dims(value: Any) -> Any:
    def span(given: Any) -> list[Any]:
        ends = [given] if isinstance(given, numbers.Number) else _items(given)
        ends = ends[0].split("..") if len(ends) == 1 and isinstance(ends[0], str) else ends
        return ends * 2 if len(ends) == 1 else ends

    example = "the name of a free size with its value or range, such as sequence=1..512"
    try:
        pairs = value.items() if isinstance(value, Mapping) else [each.rsplit("=", 1) for each in value]
        return _per_input(number(int, 0), 2, example)({name: span(given) for name, given in pairs})
    except (ValueError, TypeError, AttributeError):
        raise ValueError(example) from None


def _for_outputs(read_one: Reader) -> Reader:
    """One limit for all outputs, or a limit for each of some. Of repeated flags that name none, the last counts."""

    def read(value: Any) -> Any:
        flags = value if isinstance(value, list) and value and all(isinstance(e, str) for e in value) else [value]
        if not (isinstance(value, Mapping) or any(isinstance(each, str) and "=" in each for each in flags)):
            return read_one(flags[-1])
        pairs = (
            value.items() if isinstance(value, Mapping) else [e.rpartition("=")[::2] for e in _items(",".join(flags))]
        )
        named = {name.strip(): limit for name, limit in pairs if isinstance(name, str) and name.strip()}
        if any(isinstance(limit, Mapping) for limit in named.values()):
            raise ValueError("a table of outputs' limits, with quotes around a name that has dots")
        if not 0 < len(named) == len(pairs):
            raise ValueError("a number, or outputs' names with one each, such as logits=0.1,embedding=0.01")
        return {name: read_one(limit) for name, limit in named.items()}

    return read


def _data(value: Any) -> Any:
    if isinstance(value, int | float | bytes):
        raise ValueError("a path, an array, a dict of arrays or a series of those")
    return text(value) if isinstance(value, str | os.PathLike) else value


def _example(value: Any) -> Any:
    return text(value) if isinstance(value, str | os.PathLike) else value


def script_and_name(data: str) -> tuple[str, str]:
    """Of `file.py:name`. Any other path has no name."""
    script, _, name = data.rpartition(":")
    return (script, name) if script.lower().endswith(".py") and name.isidentifier() else (data, "")


def is_label_file(labels: object) -> bool:
    """Other text names a key of the data."""
    return isinstance(labels, str) and labels.lower().endswith((".npy", ".npz", ".txt", ".csv"))


class Key(NamedTuple):
    name: str
    """Its name in Python and in a case file."""
    metavar: str
    read: Reader
    help: str
    group: str = "model"
    """Keys outside the group `model` make sense for any model, so they can have project-wide defaults."""

    @property
    def repeated(self) -> bool:
        return "=" in self.metavar

    @property
    def how_parsed(self) -> dict[str, Any]:
        """For argparse. A switch takes no value, and so has no metavar."""
        if not self.metavar:
            return {"action": "store_const", "const": True, "help": self.help}
        adds_up = self.repeated or (self.group == "budget" and self.metavar == "X")
        return {"action": "append" if adds_up else "store", "metavar": self.metavar, "help": self.help}

    @property
    def flag(self) -> str:
        """Without its dashes. A repeated flag gives one item each time, so it is in the singular."""
        return (self.name.removesuffix("s") if self.repeated else self.name).replace("_", "-")


_SHAPES = _per_input(number(int, 0), None, "an input's name and its sizes, such as x=1,224,224,3")
_RANGES = _per_input(number(float), 2, "an input's name with its lowest and highest value, such as x=0,255")
_SHARE = _for_outputs(number(float, 0, 1))

KEYS = {
    key.name: key
    for key in (
        Key("inputs", "A,B", _names, "the tensors to feed (default: found from the model)"),
        Key("outputs", "X,Y", _names, "the tensors that matter (default: found from the model)"),
        Key("data", "PATH", _data, "real inputs: an .npz or .npy, a folder of those or of ONNX's, or FILE.py:FUNCTION"),
        Key("labels", "FILE|KEY", _data, "the data's classes, to measure each model's accuracy: a file, or its key"),
        Key("example", "FILE.py:FUNCTION", _example, "the arguments of one call, for a model that is Python code"),
        Key("shapes", "A=1,224,224,3", _SHAPES, "an input's shape; repeatable"),
        Key("dims", "NAME=1..512", _dims, "a free size or its range, for every input that has it; repeatable"),
        Key("ranges", "A=0,255", _RANGES, "the range of an input's values; repeatable"),
        Key("signature", "NAME", text, "of a SavedModel or TFLite file (default: all of a pair, else serving_default)"),
        Key("layout", "nchw|nhwc", choice("nchw", "nhwc"), "AFTER's image layout, where BEFORE has the other"),
        Key("runtime", "NAME", text, "run AFTER on onnxruntime[:LEVEL][:PROVIDER], xnnpack or openvino"),
        Key("fidelity", "CLASS", choice(*FIDELITIES), f"hold AFTER to one of {', '.join(FIDELITIES)}"),
        Key("samples", "N", number(int, 1), "how many inputs to try (default: more for a small model)", "check"),
        Key("search", "N", number(int, 0), "how many more inputs to search among, where there is no proof", "check"),
        Key("seed", "N", number(int, 0), "the seed of the generated inputs (default: 0)", "check"),
        Key("engine", "ENGINE", choice("reference", "onnxruntime"), "reference (default) or onnxruntime", "check"),
        Key("timeout", "SECONDS", number(float, 0.001), "give up on a check after this long (default: never)", "check"),
        Key("require_proof", "", _switch, "anything less than a proof is inconclusive", "check"),
        Key("rtol", "X", number(float, 0), "replace the derived tolerance with atol + rtol * |before|", "check"),
        Key("atol", "X", number(float, 0), "the absolute part of that tolerance", "check"),
        Key("reproducer", "DIR", text, "on a difference, write the part that differs and its inputs here", "check"),
        Key(
            "max_error", "X", _for_outputs(number(float, 0)), "the largest RMS error, relative to the output", "budget"
        ),
        Key("min_snr_db", "X", _for_outputs(number(float)), "the lowest signal-to-noise ratio", "budget"),
        Key("min_cosine", "X", _for_outputs(number(float, -1, 1)), "the lowest cosine similarity", "budget"),
        Key("min_top1", "X", _SHARE, "the lowest top-1 agreement, from 0 to 1", "budget"),
        Key("min_top5", "X", _SHARE, "the lowest top-5 agreement, from 0 to 1", "budget"),
        Key("max_nodes", "N", number(int, 0), "the most nodes that AFTER may have", "budget"),
        Key("max_bytes", "N", number(int, 0), "the most bytes that AFTER may take", "budget"),
    )
}
BUDGETS = tuple(name for name, key in KEYS.items() if key.group == "budget")
OF_STRUCTURE = ("inputs", "outputs", "shapes", "dims", "signature", "layout", "timeout")
"""Those that mean something where no samples are run."""


def read_value(read: Reader, value: Any, what: str) -> Any:
    try:
        return read(value)
    except ValueError as wanted:
        shown = value[0] if isinstance(value, list) and len(value) == 1 else value
        raise GraphcheckError(f"{what} must be {wanted}, not {textwrap.shorten(repr(shown), 200)}") from None


def tolerance_hint(name: str, prefix: str = "") -> str:
    """For an option that other tools have."""
    hint = f"; the tolerance is derived from the models, unless you state one with {prefix}rtol and {prefix}atol"
    return hint * name.lower().removeprefix(prefix).startswith(("tol", "eps", "thresh"))


def spelling_note(message: str, spell: Callable[[Key], str]) -> str:
    """A last line for a report, since messages name options as the command does."""
    named = re.findall(r"(?<![\w-])--([\w-]+)", message)
    spellings = [f"--{key.flag} is {spell(key)}" for key in KEYS.values() if key.flag in named]
    return f"\nNote: here, {' and '.join(spellings)}" if spellings else ""


def read_values(values: Mapping[str, Any], spell: Callable[[Key], str] = lambda key: key.name) -> dict[str, Any]:
    """The values that are set, checked. `spell` gives a key as the user wrote it."""
    if isinstance(values.get("inputs"), Mapping):
        raise GraphcheckError("inputs must be a list of names; give their values as data")
    for name in values:
        if name not in KEYS:
            raise GraphcheckError(f"there is no option {name!r}{tolerance_hint(name) or suggestion(name, KEYS)}")
    return {
        name: read_value(KEYS[name].read, value, spell(KEYS[name]))
        for name, value in values.items()
        if value is not None
    }


def as_flags(values: Mapping[str, Any], prefix: str = "--") -> list[str]:
    """The command-line arguments that give these values."""

    def joined(value: Any) -> str:
        if isinstance(value, Mapping):
            return ",".join(f"{output}={limit}" for output, limit in value.items())
        return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)

    words = []
    for name, value in values.items():
        key = KEYS[name]
        if not key.metavar:
            words += [f"{prefix}{key.flag}"] * value
            continue
        for item in [f"{tensor}={joined(each)}" for tensor, each in value.items()] if key.repeated else [joined(value)]:
            words.append(f"{prefix}{key.flag}={item}")
    return words
