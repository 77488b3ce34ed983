import argparse

from graphcheck.cli.arguments import Commands, add_command, add_settings, add_switch, settings_from

_EXAMPLES = """\
graphcheck summarize model.pb
graphcheck summarize --in_graph=model.pb --print_structure"""


def register(commands: Commands) -> None:
    parser = add_command(commands, "summarize", summarize, "MODEL [options]", _EXAMPLES)
    parser.add_argument(
        "model", metavar="MODEL", nargs="?", help="a GraphDef, a SavedModel, an .onnx or a .tflite file"
    )
    parser.add_argument("--in_graph", metavar="MODEL", help="the model, as summarize_graph took it")
    add_switch(parser, "--print_structure", "also list every node")
    add_settings(parser, ["signature"])


def summarize(arguments: argparse.Namespace) -> int:
    """List a model's inputs, outputs, variables and ops."""
    if (arguments.model is None) == (arguments.in_graph is None):
        arguments.parser.error("give one model")
    settings = settings_from(arguments)
    from graphcheck.workflows import summary

    print(summary.summarize(settings.open(arguments.model or arguments.in_graph), structure=arguments.print_structure))
    return 0
