"""Write docs/ops.md and docs/passes.md from the registries, and the tables of benchmarks from their stored results."""

import inspect
import json
import re
import textwrap
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from graphcheck.cli.passes import pass_facts
from graphcheck.ops.registry import OPS, Op
from graphcheck.passes.pipeline import PIPELINES
from graphcheck.passes.registry import PASSES, Pass

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
GENERATED = "<!-- Written by scripts/generate_docs.py: run `make docs`. -->"
PASS_GROUPS = {"transforms": "Graph transforms", "converter": "Converter passes"}

OPS_INTRODUCTION = """\
The reference interpreter runs these {count} ops of a GraphDef or SavedModel. ONNX and TFLite files run on
[their own runtimes](formats.md). Only the nodes between the inputs and the outputs need to be runnable.

`lite.` ops are graphcheck's forms of TFLite's layers. [`graphcheck.op`](reference.md#python) adds an op of your own."""

PASSES_INTRODUCTION = """\
Each name can stand in `--transforms`, as in `fold_constants(exclude_op=Tile)`. `graphcheck passes NAME` shows the same
facts. A pass is checked against its [fidelity](glossary.md#fidelity), which is what it promises about its result."""


def is_built_in(function: Callable[..., Any]) -> bool:
    return function.__module__.startswith("graphcheck.")


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    header = list(header)
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def prose(text: str) -> str:
    """A docstring, with the signs of its algebra kept from being read as Markdown."""
    parts = text.split("`")
    parts[::2] = [part.replace("*", r"\*").replace("<", r"\<") for part in parts[::2]]
    return "`".join(parts)


def family(op: Op) -> str:
    module = inspect.unwrap(op.kernel.function).__module__
    return module.removeprefix("graphcheck.ops.").replace("_", " ").replace(".", ": ").capitalize()


def ops_page() -> list[str]:
    families = defaultdict(list)
    for op in OPS.values():
        if is_built_in(op.kernel.function):
            families[family(op)].append(op.name)
    blocks = ["# Ops", GENERATED, OPS_INTRODUCTION.format(count=sum(map(len, families.values())))]
    for title, names in sorted(families.items()):
        blocks += [f"## {title}", textwrap.fill(code(sorted(names)), 120)]
    return blocks


def pass_row(pass_: Pass) -> list[str]:
    notes = [prose(pass_.summary)]
    if pass_.assumption:
        notes.append(f"**Assumes:** {prose(pass_.assumption)}.")
    if pass_.changes_interface:
        notes.append("May change the inputs or outputs.")
    fidelity = pass_.fidelity if pass_.bound is None else f"{pass_.fidelity}, within {pass_.bound:g}"
    return [code([pass_.name, *pass_.aliases]), fidelity, " ".join(notes), code(pass_facts(pass_)["parameters"])]


def passes_page() -> list[str]:
    groups = defaultdict(list)
    for _, each in sorted(PASSES.items()):
        if is_built_in(each.function):
            groups[PASS_GROUPS[each.function.__module__.split(".")[2]]].append(pass_row(each))
    pipelines = [
        [code([name]), prose(each.summary)] for name, each in sorted(PIPELINES.items()) if is_built_in(each.steps)
    ]
    blocks = ["# Passes", GENERATED, PASSES_INTRODUCTION, "## Pipelines", table(["Name", "What it does"], pipelines)]
    for title in PASS_GROUPS.values():
        blocks += [f"## {title}", table(["Name and aliases", "Fidelity", "What it does", "Parameters"], groups[title])]
    return blocks


Tally = dict[str, dict[str, int]]
"""For the faulty pairs and for the sound ones, how often a tool gave each answer."""


def score(tally: Tally) -> str:
    faulty, sound = tally["faulty"], tally["sound"]
    alarms, undecided = sound.get("failed", 0), faulty.get("no verdict", 0) + sound.get("no verdict", 0)
    words = f"{faulty.get('failed', 0)} caught, {alarms} false alarm{'s' * (alarms != 1)}"
    return f"{words}, {undecided} with no verdict" if undecided else words


def score_at_the_best_tolerance(tools: dict[str, Tally]) -> str:
    tried = {name.split()[1]: tally for name, tally in tools.items() if name.startswith("np.allclose ")}
    best = min(tried, key=lambda each: tried[each]["faulty"].get("passed", 0) + tried[each]["sound"].get("failed", 0))
    return f"{score(tried[best])} (at {best})"


def alternatives_table() -> str:
    groups = json.loads((ROOT / "benchmarks/results/alternatives.json").read_text(encoding="utf-8"))["groups"]
    header = [
        f"{name}: {' and '.join(f'{sum(counts.values())} {label}' for label, counts in tools['graphcheck'].items())}"
        for name, tools in groups.items()
    ]
    titles = {
        "graphcheck": "graphcheck",
        "Polygraphy": "Polygraphy, defaults",
        "np.allclose": "`np.allclose`, defaults",
    }
    rows = [[title, *(score(tools[name]) for tools in groups.values())] for name, title in titles.items()]
    rows.append(["`np.allclose`, best tolerance", *map(score_at_the_best_tolerance, groups.values())])
    return table(["Tool", *header], rows)


def other_tools_table() -> str:
    cases = sorted((ROOT / "cases/other_tools").glob("onnx*.graphcheck.toml"))
    faults = (tomllib.loads(case.read_text(encoding="utf-8"))["known_difference"] for case in cases)
    parts = (re.split(r" \((\w+)\) ", fault, maxsplit=1) for fault in faults)
    rows = ([tool, code([pass_]), what[0].upper() + what[1:].replace("*", "\\*")] for tool, pass_, what in parts)
    return table(["Tool", "Pass", "Fault"], rows)


def with_tables(path: Path) -> str:
    tables = {"alternatives": alternatives_table, "other_tools": other_tools_table}
    marked = re.compile(r"(<!-- generated: (\w+) -->\n).*?(?=<!-- end -->)", re.DOTALL)
    return marked.sub(lambda found: f"{found[1]}\n{tables[found[2]]()}\n\n", path.read_text(encoding="utf-8"))


def pages() -> dict[Path, str]:
    whole = {
        DOCS / name: "\n\n".join(page()) + "\n" for name, page in (("ops.md", ops_page), ("passes.md", passes_page))
    }
    return whole | {
        path: with_tables(path) for path in (ROOT / "README.md", DOCS / "measurements.md", DOCS / "onnx-fuzzing.md")
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
