import argparse
import os

from graphcheck.cli.arguments import Commands, add_command, add_report, add_settings, conclude, settings_from
from graphcheck.errors import GraphcheckError

_EXAMPLES = """\
graphcheck compare model.pb optimized.pb
graphcheck compare saved_model/ model.tflite --data batch.npz --min-top1 0.99
graphcheck compare model.onnx int8.onnx --shape input=1,3,224,224 --report report.html
graphcheck compare model.py:build model.onnx
graphcheck compare model.onnx --runtime openvino
graphcheck compare model.pb --transforms 'fold_constants fold_batch_norms'"""


def register(commands: Commands) -> None:
    parser = add_command(commands, "compare", compare, "BEFORE (AFTER | --transforms SPEC) [options]", _EXAMPLES)
    kinds = "a GraphDef, a SavedModel folder, an .onnx, .tflite or .keras file, or FILE.py:FUNCTION"
    parser.add_argument("before", metavar="BEFORE", help=kinds)
    parser.add_argument("after", metavar="AFTER", nargs="?", help="the rewritten model, in any of those formats")
    parser.add_argument("--transforms", metavar="SPEC", help="in place of AFTER, check each step of this pipeline")
    add_report(parser)
    add_settings(parser)


def compare(arguments: argparse.Namespace) -> int:
    """Say whether two models compute the same thing.

    The inputs, the outputs and the tolerance are worked out from the models.
    Exit status: 0 equivalent, 1 different, 2 unusable input, 3 inconclusive.
    """
    if arguments.runtime and arguments.after is None and arguments.transforms is None:
        arguments.after = arguments.before
    if (arguments.after is None) == (arguments.transforms is None):
        arguments.parser.error("give either a second model or --transforms")
    settings = settings_from(arguments)
    from dataclasses import replace

    from graphcheck.report.terminal import progress

    with progress() as tell, settings.time_limit():
        before = settings.open(arguments.before)
        if arguments.after is not None:
            from graphcheck.workflows.against import compare_against

            _refuse_a_pipeline(arguments.after)
            entry = compare_against(before, arguments.after, settings, tell)
            command = settings.command("compare", arguments.before, arguments.after)
        else:
            from graphcheck.workflows.rewriting import check_pipeline

            entry = check_pipeline(before, arguments.transforms, settings, tell)
            command = settings.pipeline_command(arguments.before, arguments.transforms)
    return conclude(replace(entry, command=command), arguments)


def _refuse_a_pipeline(after: str) -> None:
    if after.isidentifier() and not os.path.exists(after):
        raise GraphcheckError(f"{after}: there is no such file; for a pass or a pipeline, give --transforms {after}")
