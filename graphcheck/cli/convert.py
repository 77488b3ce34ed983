import argparse
from typing import TYPE_CHECKING, Any

from graphcheck.cli.arguments import Commands, add_command, add_report, add_settings, conclude, settings_from
from graphcheck.errors import GraphcheckError
from graphcheck.workflows.keys import KEYS, choice, number, read_value

if TYPE_CHECKING:
    from graphcheck.workflows.convert_settings import LiteSettings

_EXAMPLES = """\
graphcheck convert model.pb model.onnx
graphcheck convert saved_model/ model.tflite --int8 --data batch.npz
graphcheck convert saved_model/ model.onnx --int8 --data batch.npz --min-top1 0.99
graphcheck convert model.pb model.tflite --input_arrays=image --output_arrays=scores \\
    --input_shapes=1,224,224,3 --inference_type=QUANTIZED_UINT8 --mean_values=128 --std_dev_values=127"""

_TOCO_FLAGS = (
    ("input_arrays", "inputs", "A,B", "the same as --inputs"),
    ("output_arrays", "outputs", "X,Y", "the same as --outputs"),
    ("input_shapes", "input_shapes", "1,8:1,4", "a shape for each of --input_arrays, with colons between"),
    (
        "inference_type",
        "inference_type",
        "TYPE",
        "FLOAT; or QUANTIZED_UINT8 or INT8, for inputs and outputs too",
    ),
    ("mean_values", "mean_values", "M,N", "for each input: real = (code - mean) / std_dev"),
    ("std_dev_values", "std_dev_values", "S,T", "for each input"),
    ("default_ranges_min", "default_ranges_min", "X", "the range of tensors that nothing else gives one"),
    ("default_ranges_max", "default_ranges_max", "X", "its other end"),
)


def register(commands: Commands) -> None:
    parser = add_command(commands, "convert", convert, "MODEL OUT.tflite|OUT.onnx [options]", _EXAMPLES)
    parser.add_argument("model", metavar="MODEL", help="a GraphDef or a SavedModel folder")
    parser.add_argument("out", metavar="OUT", help="the file to write; its suffix chooses the format")
    parser.add_argument("--int8", action="store_true", help="compute in int8, calibrated on --data")
    parser.add_argument("--int8-io", action="store_true", help="the same, with int8 inputs and outputs")
    parser.add_argument(
        "--keep-float", metavar="LAYER,..", action="append", default=[], help="layers that --int8 leaves in float"
    )
    parser.add_argument(
        "--keep-signatures", action="store_true", help="write a SavedModel's signatures and keys, as --int8 does"
    )
    parser.add_argument("--fuse-lstms", action="store_true", help="with --int8: one TFLite op for each LSTM")
    parser.add_argument("--quantize", action="store_true", help="compute in uint8, TFLite's older scheme")
    add_report(parser)
    add_settings(parser, [name for name in KEYS if name not in ("engine", "layout", "fidelity", "runtime", "example")])
    toco = parser.add_argument_group("flags of toco and tflite_convert")
    for flag, dest, metavar, text in _TOCO_FLAGS:
        toco.add_argument(f"--{flag}", dest=dest, metavar=metavar, help=text)


def convert(arguments: argparse.Namespace) -> int:
    """Convert a graph to TFLite or ONNX, and check the file on its own runtime.

    The file is written only if it is equivalent. With a budget, --int8 keeps in float the layers that would break it.
    Exit status: 0 written, 1 different, 2 unusable input, 3 inconclusive.
    """
    arguments.shapes = [*_input_shapes(arguments), *(arguments.shapes or ())] or None
    settings = settings_from(arguments, arguments.out)
    from graphcheck.report.terminal import progress
    from graphcheck.workflows.converting import convert_model

    with progress() as tell, settings.time_limit():
        entry = convert_model(arguments.model, arguments.out, settings, _lite_settings(arguments), tell)
    last_words = f"{arguments.out} was not written." if entry.status.failed else f"Wrote {arguments.out}"
    return conclude(entry, arguments, last_words)


def _input_shapes(arguments: argparse.Namespace) -> list[str]:
    if arguments.input_shapes is None:
        return []
    names, shapes = (arguments.inputs or "").split(","), arguments.input_shapes.split(":")
    if not arguments.inputs or len(names) != len(shapes):
        raise GraphcheckError("--input_shapes needs one shape for each name in --input_arrays, with colons between")
    return [f"{name}={shape}" for name, shape in zip(names, shapes, strict=True) if shape.strip()]


def _lite_settings(arguments: argparse.Namespace) -> "LiteSettings":
    from graphcheck.workflows.convert_settings import LiteSettings

    def numbers(name: str) -> tuple[Any, ...]:
        given = getattr(arguments, name)
        return tuple(read_value(number(float), word, f"--{name}") for word in given.split(",")) if given else ()

    low, high = numbers("default_ranges_min"), numbers("default_ranges_max")
    if (low or high) and not (len(low) == len(high) == 1 and low < high):
        raise GraphcheckError("--default_ranges_min and --default_ranges_max go together, and the first is the lower")
    stated = arguments.inference_type or ("int8" if arguments.int8_io else "float")
    kind = read_value(choice("float", "quantized_uint8", "int8"), stated, "--inference_type").upper()
    if arguments.int8_io and kind != "INT8":
        raise GraphcheckError(f"--int8-io and --inference_type={kind} ask for different inputs; leave out one")
    return LiteSettings(
        arguments.quantize,
        kind,
        numbers("mean_values"),
        numbers("std_dev_values"),
        low + high or None,
        arguments.int8,
        tuple(name.strip() for listed in arguments.keep_float for name in listed.split(",") if name.strip()),
        arguments.keep_signatures,
        arguments.fuse_lstms,
    )
