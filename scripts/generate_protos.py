"""Regenerate graphcheck/formats/_descriptors.py from protos/. With --check, only say whether it is current.

protoc's own Python output refuses any protobuf runtime older than protoc, which would keep graphcheck out of
environments that TensorFlow has pinned. A bare descriptor set loads everywhere.
"""

import base64
import sys
import tempfile
import textwrap
from pathlib import Path

from grpc_tools import protoc

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / "graphcheck/formats/_descriptors.py"


def generated() -> str:
    sources = sorted(path.name for path in (ROOT / "protos").glob("*.proto"))
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "descriptors"
        if protoc.main(["protoc", f"-I{ROOT / 'protos'}", "--include_imports", f"-o{out}", *sources]):
            sys.exit("protoc failed")
        encoded = base64.b64encode(out.read_bytes()).decode()
    lines = "".join(f'    "{line}"\n' for line in textwrap.wrap(encoded, 112))
    return f'"""Generated from protos/ by `make protos`."""\n\nFILE_DESCRIPTOR_SET = (\n{lines})\n'


if __name__ == "__main__":
    if "--check" not in sys.argv:
        TARGET.write_text(generated())
    elif TARGET.read_text() != generated():
        sys.exit(f"{TARGET.name} is out of date: run `make protos`")
