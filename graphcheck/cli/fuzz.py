import argparse
import gc

from graphcheck.cli.arguments import Commands, add_command
from graphcheck.report.plain import counted
from graphcheck.workflows.keys import choice, number, read_value

_EXAMPLES = """\
graphcheck fuzz --examples 200
graphcheck fuzz fold_batch_norms deploy
graphcheck fuzz my_passes.py:fuse_gelu --like gelu.pb --save cases/
graphcheck fuzz --command 'python convert.py {before} {after}'
graphcheck fuzz onnxslim onnxruntime --examples 2000
graphcheck fuzz my_rules.py:fuse_pads --format onnx
graphcheck fuzz --command 'onnxsim {before} {after}' --format onnx"""

_WHAT = (
    "a pass, a pipeline, an ONNX optimiser (onnxruntime, onnxslim, onnxsim, onnxoptimizer, onnxscript), "
    "or FILE.py:NAME of your own pass, function or onnxscript rule"
)


def register(commands: Commands) -> None:
    parser = add_command(commands, "fuzz", fuzz, "[PASS ...] [--command COMMAND] [options]", _EXAMPLES)
    add = parser.add_argument
    add("passes", metavar="PASS", nargs="*", help=_WHAT)
    add("--command", help="a tool to run with no shell; {before}, {after}, {inputs} and {outputs} are filled in")
    add("--like", metavar="MODEL", help="vary this small GraphDef or ONNX model, on which the rewrite fires")
    add("--examples", metavar="N", default=100, help="how many graphs to try on each (default: 100)")
    add("--seed", metavar="N", default=0, help="the seed of the graphs (default: 0)")
    add("--seconds", metavar="X", help="draw no more graphs for a rewrite after this long")
    add("--format", metavar="graphdef|onnx", default="graphdef", help="what the tool takes (default: graphdef)")
    add("--timeout", metavar="X", default=60, help="the seconds that one run of a tool may take (default: 60)")
    add("--save", metavar="DIR", help="write each counterexample here, as a case that pytest collects")


def fuzz(arguments: argparse.Namespace) -> int:
    """Search for a graph that a pass or another tool gets wrong.

    With no PASS and no command, every pass is fuzzed, and then random orders of passes.
    Exit status: 0 nothing found, 1 a fault or a rewrite of which nothing was shown, 2 unusable input.
    """
    if arguments.passes and arguments.command is not None:
        arguments.parser.error("give either passes or --command")
    if arguments.like and not arguments.passes and arguments.command is None:
        arguments.parser.error("--like needs a pass or a command to try")
    readers = {"examples": number(int, 1), "seed": number(int, 0), "format": choice("graphdef", "onnx")}
    readers |= {"seconds": number(float, 0.001)} if arguments.seconds is not None else {}
    options = {name: read_value(read, getattr(arguments, name), f"--{name}") for name, read in readers.items()}
    timeout = read_value(number(float, 0.001), arguments.timeout, "--timeout")
    from graphcheck.fuzz.tools import Command
    from graphcheck.passes.registry import PASSES
    from graphcheck.report.terminal import show
    from graphcheck.workflows.fuzzing import ORDERS, fuzz_rewrite, is_tool, load_rewrite

    if arguments.command is not None:
        rewrites: list[object] = [Command(arguments.command, timeout)]
    else:
        rewrites = [*map(load_rewrite, arguments.passes)] or [*sorted(PASSES), ORDERS]
    campaigns = []
    for rewrite in rewrites:
        own = {"keep_going": is_tool(rewrite), "isolate": arguments.command is None, "timeout": timeout}
        report = fuzz_rewrite(rewrite, arguments.like, save=arguments.save, **own, **options)
        show(str(report))
        campaigns.append(report.campaign)
        gc.collect(0)  # The examples are in cycles, and are quickest to free while they are in the cache.
    failed, count = sum(not each.passed for each in campaigns), sum(each.examples for each in campaigns)
    rate = count / max(sum(each.seconds for each in campaigns), 1e-3)
    speed = "" if arguments.command else f" ({rate:.0f} a second)"
    show(f"\n{failed} of {len(campaigns)} failed, on {counted(count, 'graph')}{speed} from seed {options['seed']}")
    return int(failed > 0)
