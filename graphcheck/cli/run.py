import argparse
import sys
from typing import TYPE_CHECKING

from graphcheck.cli.arguments import Commands, add_command, add_settings, settings_from
from graphcheck.report.plain import printable, table

if TYPE_CHECKING:
    from graphcheck.ir import Array

_EXAMPLES = """\
graphcheck run model.pb --data in.npz --outputs logits,conv1/Relu --out out.npz
graphcheck run saved_model/ --engine onnxruntime"""


def register(commands: Commands) -> None:
    parser = add_command(commands, "run", run, "MODEL [--data PATH] [--out OUT.npz] [options]", _EXAMPLES)
    parser.add_argument("model", metavar="MODEL", help="a GraphDef, a SavedModel folder, an .onnx or a .tflite file")
    parser.add_argument("--out", metavar="OUT.npz", help="write the outputs here, under the names given to --outputs")
    of_the_inputs = ("inputs", "outputs", "data", "example", "shapes", "dims", "ranges", "signature", "seed")
    add_settings(parser, (*of_the_inputs, "engine", "runtime", "timeout"))


def run(arguments: argparse.Namespace) -> int:
    """Run a model, and show or save any of its tensors.

    Without --data it runs on a generated input. Several samples give outputs with one more leading axis.
    """
    settings = settings_from(arguments, arguments.out)
    from graphcheck.workflows.running import one_by_one, open_to_run, run_model, save_arrays

    with settings.time_limit():
        model = open_to_run(arguments.model, settings)
        results, notes = run_model(model, settings.options)
    outputs = dict(one_by_one(results))
    if arguments.out:
        save_arrays(outputs, arguments.out)
    print("\n".join(table((name, *_described(array)) for name, array in outputs.items())))
    for note in (*notes, *model.notes()):
        print(f"Note: {printable(note)}", file=sys.stderr)
    return 0


def _described(array: "Array") -> tuple[str, str]:
    from graphcheck.ir import DType, shape_text

    kind = f"{DType.of(array.dtype)}{shape_text(array.shape)}"
    if array.size <= 4 or array.dtype.kind in "OSUc":
        return kind, " ".join(map(str, array.flat[:4]))[:80]
    values = array.astype(float)
    return kind, f"from {values.min():.6g} to {values.max():.6g}"
