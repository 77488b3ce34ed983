"""Regenerate graphcheck/formats/_descriptors.py from protos/. With --check, only say whether it is current.

protoc's own Python output refuses any protobuf runtime older than protoc, which would keep graphcheck out of
environments that TensorFlow has pinned. Bare descriptors load everywhere.
"""

import base64
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / "graphcheck/formats/_descriptors.py"


def generated() -> str:
    sources = sorted(path.name for path in (ROOT / "protos").glob("*.proto"))
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "descriptors"
        if protoc.main(["protoc", f"-I{ROOT / 'protos'}", "--include_imports", f"-o{out}", *sources]):
            sys.exit("protoc failed")
        files = FileDescriptorSet.FromString(out.read_bytes()).file
    encoded = " ".join(base64.b64encode(each.SerializeToString(deterministic=True)).decode() for each in files)
    lines = "".join(f'    "{encoded[at : at + 112]}"\n' for at in range(0, len(encoded), 112))
    return f'"""Generated from protos/ by `make protos`."""\n\nFILE_DESCRIPTORS = (\n{lines})\n'


if __name__ == "__main__":
    if "--check" not in sys.argv:
        TARGET.write_text(generated())
    elif TARGET.read_text() != generated():
        sys.exit(f"{TARGET.name} is out of date: run `make protos`")
