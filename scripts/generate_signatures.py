"""Write graphcheck/ir/signatures.json from the installed TensorFlow: one op a line, without descriptions."""

import json
from pathlib import Path

from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session as c_api

from graphcheck.ir.dtypes import DType

TARGET = Path(__file__).resolve().parent.parent / "graphcheck/ir/signatures.json"
TYPE_NAMES = {dtype.value: dtype.name for dtype in DType}


def argument(arg) -> str:
    count = f"{arg.number_attr}*" if arg.number_attr else ""
    return f"{arg.name}:{count}{arg.type_attr or arg.type_list_attr or TYPE_NAMES[arg.type]}"


def plain(field: str, item):
    if field == "s":
        return item.decode()
    if field == "type":
        return TYPE_NAMES.get(item)
    if field == "shape":
        return None if item.unknown_rank else [dim.size for dim in item.dim]
    if field == "func":
        return item.name
    return None if field == "tensor" else item


def value(attr):
    field = attr.WhichOneof("value")
    if field == "list":
        return [plain(kind.name, item) for kind, items in attr.list.ListFields() for item in items]
    return plain(field, getattr(attr, field))


def attribute(attr) -> dict:
    entry = {"type": attr.type}
    if attr.HasField("default_value"):
        entry["default"] = value(attr.default_value)
    if attr.HasField("allowed_values"):
        entry["allowed"] = [item for item in value(attr.allowed_values) if item is not None]
    if attr.has_minimum:
        entry["minimum"] = attr.minimum
    return entry


def entry(op) -> dict:
    fields = {
        "inputs": " ".join(map(argument, op.input_arg)),
        "outputs": " ".join(map(argument, op.output_arg)),
        "attrs": {attr.name: attribute(attr) for attr in op.attr},
        "stateful": op.is_stateful,
    }
    return {key: field for key, field in fields.items() if field}


if __name__ == "__main__":
    ops = op_def_pb2.OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList())).op
    rows = sorted(f'"{op.name}":{json.dumps(entry(op), separators=(",", ":"))}' for op in ops)
    TARGET.write_text("{\n" + ",\n".join(rows) + "\n}\n")
