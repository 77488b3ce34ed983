"""What graphcheck offers to programs, as plain data. It describes whichever graphcheck is imported, old or new.

Run it as a script in an empty folder, so that it sees nothing that a test has registered.
"""

import argparse
import contextlib
import dataclasses
import enum
import importlib
import inspect
import json
import sys

import pytest

import graphcheck

REACHED = {
    "graphcheck.fidelity": "Fidelity",
    "graphcheck.formats.graphdef": "to_bytes",
    "graphcheck.errors": "InvalidModelError LimitError UnsupportedError",
    "graphcheck.ir": "DType Function Literal Node ShapeAttr",
    "graphcheck.passes.job": "Job",
    "graphcheck.passes.registry": "Pass Promises",
    "graphcheck.passes.rewriter": "Rewriter",
    "graphcheck.plugin.hooks": "GraphEquivalence",
    "graphcheck.verify.result": "Accuracy Clipping Coverage Deviation Divergence Element Evidence NodeView Part",
    "graphcheck.workflows.fuzzing": "FuzzReport Unsound",
}
"""Beyond `__all__`: what the docs and examples import, and the classes of what a program is handed."""
_PROTOCOLS = ("__call__", "__contains__", "__getitem__", "__iter__", "__len__")
_OPEN_ENDED = ("bases", "takes")
"""Facts that may gain members. Every other must stay as it is."""


def describe():
    """Facts by the name of each thing, such as `command compare --seed`."""
    return dict(sorted(fact for part in (_python, _commands, _plugin, _registries, _files) for fact in part()))


def broken(released, today):
    """Each way in which a program that uses `released` could fail on `today`."""
    for name, facts in released.items():
        if name not in today:
            yield f"{name} is gone"
            continue
        for key, old in facts.items():
            new = today[name].get(key)
            if key != "optional" and not (set(old) <= set(new or ()) if key in _OPEN_ENDED else old == new):
                yield f"{name}: {key} was {old!r} and is {new!r}"
    for name, facts in today.items():
        owner = name.rpartition(" ")[0]
        if owner in released and not facts.get("optional", True) and released.get(name, {}).get("optional", True):
            yield f"{name} is now required"


def _python():
    homes = {"graphcheck": graphcheck.__all__, "graphcheck.strategies": graphcheck.strategies.__all__}
    for home, names in (homes | {home: names.split() for home, names in REACHED.items()}).items():
        module = importlib.import_module(home)
        for name in names:
            if hasattr(module, name):
                yield from _object(f"python {home}.{name}", getattr(module, name))
    for name in graphcheck.strategies.OPS:
        yield f"python graphcheck.strategies.OPS {name}", {}


def _object(name, value):
    if inspect.isclass(value):
        yield from _class(name, value)
        return
    yield name, {}
    if inspect.isfunction(value):
        yield from _parameters(name, inspect.signature(value).parameters.values())


def _class(name, cls):
    errors = [base.__name__ for base in cls.__mro__[1:] if issubclass(base, Exception)]
    yield name, {"bases": errors} if errors else {}
    if issubclass(cls, enum.Enum):
        for member in cls:
            yield f"{name}.{member.name}", {"value": member.value} if isinstance(member, str) else {}
        return
    ours = [base for base in cls.__mro__ if base.__module__.startswith("graphcheck.")]
    members = {key for base in ours for key in (*vars(base), *inspect.get_annotations(base))}
    if dataclasses.is_dataclass(cls) or (name.count(".") == 1 and inspect.isfunction(cls.__init__)):
        yield from _parameters(name, inspect.signature(cls).parameters.values())
    for key in members:
        if key in _PROTOCOLS or not key.startswith("_"):
            member = getattr(cls, key, None)
            yield from _object(f"{name}.{key}", member if inspect.isfunction(member) else None)


def _parameters(owner, parameters):
    for position, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{owner} {'*' if each.kind is each.VAR_POSITIONAL else '**'}", {}
            continue
        facts = {"position": position} if each.kind is not each.KEYWORD_ONLY else {}
        if each.default is each.empty:
            facts["optional"] = False
        elif isinstance(each.default, bool | int | float | str):
            facts["default"] = each.default
        yield f"{owner} {position if each.kind is each.POSITIONAL_ONLY else each.name}", facts


def _commands():
    from graphcheck.cli import _parser

    yield from _arguments("command", _parser())


def _arguments(owner, parser):
    yield owner, {}
    positions = iter(range(len(parser._actions)))
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from _arguments(f"{owner} {name}", command)
            continue
        for flag in action.option_strings or [next(positions)]:
            yield f"{owner} {flag}", _argument(action)


def _argument(action):
    counts = {None: ["one"], 0: ["none"], "?": ["none", "one"], "+": ["one", "many"], "*": ["none", "one", "many"]}
    facts = {
        "takes": counts.get(action.nargs, [action.nargs]) + ["repeats"] * isinstance(action, argparse._AppendAction)
    }
    if action.required and "none" not in facts["takes"]:
        facts["optional"] = False
    if isinstance(action.default, int | float | str) and action.default != argparse.SUPPRESS:
        facts["default"] = action.default
    return facts


def _plugin():
    found = []

    class Spy:
        def pytest_collection(self, session):
            config = session.config
            flags = _arguments("pytest", config._parser.optparser)
            found.extend(fact for fact in flags if fact[0] == "pytest" or fact[0].startswith("pytest --graphcheck"))
            found.extend((f"pytest ini {key}", {}) for key in config._parser._inidict if "graphcheck" in key)
            markers = [line.partition(":")[0] for line in config.getini("markers")]
            found.extend((f"pytest marker {name}", {}) for name in markers if "graphcheck" in name)
            for plugin in config.pluginmanager.get_plugins():
                if inspect.ismodule(plugin) and plugin.__name__.startswith("graphcheck."):
                    found.extend((f"pytest fixture {name}", {}) for name in _fixtures(plugin))
            return True

    with contextlib.redirect_stdout(sys.stderr):
        status = pytest.main(["-qq", "-p", "no:cacheprovider"], plugins=[Spy()])
    assert status == pytest.ExitCode.NO_TESTS_COLLECTED
    return found


def _fixtures(module):
    marks = ("_fixture_function_marker", "_pytestfixturefunction")  # Since pytest 8.4, and before.
    return [name for name, value in vars(module).items() if any(hasattr(value, mark) for mark in marks)]


def _registries():
    from graphcheck.ops.registry import OPS
    from graphcheck.passes.pipeline import PIPELINES
    from graphcheck.passes.registry import PASSES

    for each in PASSES.values():
        yield from (
            (f"pass {name}", {"is": each.name} if name != each.name else {}) for name in (each.name, *each.aliases)
        )
        yield from _parameters(f"pass {each.name}", each.parameters.values())
    yield from ((f"pass {name}", {}) for name in PIPELINES)
    yield from ((f"op {name}", {}) for name in OPS)


def _files():
    from graphcheck import limits
    from graphcheck.report.entries import Entry, Size, Status
    from graphcheck.workflows.case_files import _READERS
    from graphcheck.workflows.keys import KEYS

    yield from ((f"option {name}", {}) for name in KEYS)
    yield from ((f"case {name}", {}) for name in _READERS)
    yield from ((f"status {status.value}", {"exit": status.exit_status}) for status in Status)
    for cls in (Entry, Size, *vars(importlib.import_module("graphcheck.verify.result")).values()):
        if inspect.isclass(cls) and dataclasses.is_dataclass(cls) and cls.__name__ not in ("Evidence", "Part"):
            yield from ((f"report {cls.__name__}.{each.name}", {}) for each in dataclasses.fields(cls) if each.repr)
    yield from (
        (f"environment {each.variable}", {}) for each in vars(limits).values() if isinstance(each, limits.Limit)
    )


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in describe().items())
    sys.stdout.write("{\n" + ",\n".join(lines) + "\n}\n")
