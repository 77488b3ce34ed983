import argparse

from graphcheck.cli.arguments import Commands, add_command, add_report, add_settings, conclude, settings_from
from graphcheck.workflows.keys import OF_STRUCTURE

_EXAMPLES = """\
graphcheck diff model.onnx optimized.onnx
graphcheck diff model.pb model.onnx --layout nchw --report changes.html"""


def register(commands: Commands) -> None:
    parser = add_command(commands, "diff", diff, "BEFORE AFTER [options]", _EXAMPLES)
    parser.add_argument("before", metavar="BEFORE", help="a GraphDef, a SavedModel folder, an .onnx or a .tflite file")
    parser.add_argument("after", metavar="AFTER", help="the changed model, in any of those formats")
    add_report(parser)
    add_settings(parser, OF_STRUCTURE)


def diff(arguments: argparse.Namespace) -> int:
    """Prove two models the same, or show where they differ.

    It reads their structure and their constants, and runs no samples.
    Exit status: 0 proved, 1 AFTER is invalid or has lost an input or output, 2 unusable input, 3 not proved.
    """
    settings = settings_from(arguments)
    from graphcheck.workflows.against import diff_against

    with settings.time_limit():
        entry = diff_against(settings.open(arguments.before), arguments.after, settings)
    return conclude(entry, arguments)
