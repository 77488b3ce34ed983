import argparse
import json
from typing import TYPE_CHECKING, Any

from graphcheck.cli.arguments import Commands, add_command
from graphcheck.report.plain import table

if TYPE_CHECKING:
    from graphcheck.passes.registry import Pass

_EXAMPLES = """\
graphcheck passes
graphcheck passes fold_constants
graphcheck passes --json"""


def register(commands: Commands) -> None:
    parser = add_command(commands, "passes", passes, "[NAME ...] [--json]", _EXAMPLES)
    parser.add_argument("names", metavar="NAME", nargs="*", help="show these passes or pipelines in full")
    parser.add_argument("--json", action="store_true", help="print a list of objects, one for each pass")


def passes(arguments: argparse.Namespace) -> int:
    """List the passes and pipelines, with what each promises."""
    from graphcheck.passes.pipeline import PIPELINES
    from graphcheck.passes.registry import PASSES, find_pass

    chosen: list[Pass] = []
    for name in arguments.names or sorted(PASSES):
        steps = PIPELINES[name].steps() if name in PIPELINES else None
        chosen += [each for step in steps for each in step.passes] if steps else [find_pass(name, also=PIPELINES)]
    if arguments.json:
        print(json.dumps([pass_facts(each) for each in chosen], indent=2))
    elif arguments.names:
        print("\n\n".join(map(_in_full, chosen)))
    else:
        print("Passes", *table(((e.name, e.fidelity, e.summary) for e in chosen), indent="  "), sep="\n")
        print("\nPipelines", *table(((e.name, e.summary) for e in PIPELINES.values()), indent="  "), sep="\n")
    return 0


def pass_facts(pass_: "Pass") -> dict[str, Any]:
    return {
        "name": pass_.name,
        "aliases": list(pass_.aliases),
        "fidelity": pass_.fidelity.value,
        "summary": pass_.summary,
        "parameters": [
            f"{name} (required)" if each.default is each.empty else name + _default(each.default)
            for name, each in pass_.parameters.items()
        ],
        "assumption": pass_.assumption,
        "bound": pass_.bound,
    }


def _default(value: object) -> str:
    return "" if value in (None, (), "") else f"={str(value).lower() if isinstance(value, bool) else value}"


def _in_full(pass_: "Pass") -> str:
    facts = {key: ", ".join(value) if isinstance(value, list) else value for key, value in pass_facts(pass_).items()}
    title = f"{facts.pop('name')}: {facts.pop('summary')}"
    return "\n".join([title, *table(((key, value) for key, value in facts.items() if value), indent="  ")])
