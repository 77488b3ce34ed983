import argparse

from graphcheck.cli.arguments import (
    Commands,
    add_command,
    add_report,
    add_settings,
    add_switch,
    conclude,
    settings_from,
)
from graphcheck.workflows.keys import KEYS

_USAGE = "--in_graph FILE --out_graph FILE --transforms SPEC [options]"
_EXAMPLES = """\
graphcheck transform --in_graph model.pb --out_graph small.pb --transforms deploy
graphcheck transform --in_graph=model.pb --out_graph=small.pb --inputs=image --outputs=scores \\
    --transforms='strip_unused_nodes fold_constants(ignore_errors=true) fold_batch_norms'"""


def register(commands: Commands) -> None:
    parser = add_command(commands, "transform", transform, _USAGE, _EXAMPLES)
    parser.add_argument("--in_graph", metavar="FILE", required=True, help="a GraphDef or a SavedModel folder")
    parser.add_argument("--out_graph", metavar="FILE", required=True, help="the GraphDef to write")
    parser.add_argument(
        "--transforms", metavar="SPEC", required=True, help="passes and pipelines: see `graphcheck passes`"
    )
    add_switch(parser, "--output_as_text", "write a text GraphDef")
    parser.add_argument("--no-verify", dest="verify", action="store_false", help="write the result without checking it")
    add_report(parser)
    add_settings(parser, [name for name in KEYS if name not in ("runtime", "example")])


def transform(arguments: argparse.Namespace) -> int:
    """Rewrite a graph as TensorFlow's transform_graph did, checking each step.

    If a step does not hold, the output file is left as it was. --data serves both the checks and calibration.
    Exit status: 0 written, 1 a step changed the model, 2 unusable input, 3 a step could not be shown to hold.
    """
    if not arguments.transforms.strip():
        arguments.parser.error("--transforms needs at least one pass")
    settings = settings_from(arguments, arguments.out_graph, in_place=arguments.in_graph)
    from graphcheck.report.terminal import progress
    from graphcheck.workflows.transforming import save_for_tensorflow, transform_model

    with progress() as tell, settings.time_limit():
        model = settings.open(arguments.in_graph)
        entry, graph = transform_model(
            model, arguments.transforms, settings, verify=arguments.verify, for_tensorflow=True, progress=tell
        )
    if entry.status.failed:
        way_through = " If this is what you meant, add --no-verify." * arguments.verify
        return conclude(entry, arguments, f"{arguments.out_graph} was not written.{way_through}")
    save_for_tensorflow(graph, arguments.out_graph, text=arguments.output_as_text)
    is_misnamed = arguments.out_graph.lower().endswith((".onnx", ".tflite"))
    warning = ", which is a GraphDef despite its name; `graphcheck convert` writes that format" * is_misnamed
    return conclude(entry, arguments, f"Wrote {arguments.out_graph}{warning}")
