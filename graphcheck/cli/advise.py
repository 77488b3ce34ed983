import argparse

from graphcheck.cli.arguments import Commands, add_command, add_report, add_settings, conclude, settings_from

_EXAMPLES = """\
graphcheck advise model.onnx int8.onnx --data batch.npz --min-top1 0.99
graphcheck advise model.onnx float16.onnx --data batch.npz --max-error 0.001
graphcheck advise float.tflite int8.tflite --data batch.npz --min-snr-db 25 --report trade.html"""

_SETTINGS = "inputs outputs data shapes signature layout seed engine timeout"
_BUDGETS = "max_error min_snr_db min_cosine min_top1 min_top5 max_bytes"


def register(commands: Commands) -> None:
    parser = add_command(commands, "advise", advise, "BEFORE AFTER --data PATH [BUDGET] [options]", _EXAMPLES)
    parser.add_argument("before", metavar="BEFORE", help="the float model that the quantizer was given")
    parser.add_argument("after", metavar="AFTER", help="the quantized or float16 model")
    add_report(parser)
    add_settings(parser, f"{_SETTINGS} {_BUDGETS}".split())


def advise(arguments: argparse.Namespace) -> int:
    """Say which layers of a quantized or float16 model to keep in float.

    It ranks the layers by what each costs at the outputs, and finds the fewest that meet the budget.
    Exit status: 0 advised, 1 the budget cannot be met or AFTER is faulty, 2 unusable input, 3 not measurable.
    """
    settings = settings_from(arguments)
    from dataclasses import replace

    from graphcheck.report.terminal import progress
    from graphcheck.workflows.advising import advise_pair

    with progress() as tell, settings.time_limit():
        entry = advise_pair(settings.open(arguments.before), settings.open(arguments.after), settings, tell)
    return conclude(replace(entry, command=settings.command("advise", arguments.before, arguments.after)), arguments)
