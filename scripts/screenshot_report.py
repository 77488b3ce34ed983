"""Makes docs/images/report.png: the demo model in eight bits, with the range of one weight tensor 30% too wide.

Run it from the repository's root, with chromium on the PATH.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import graphcheck
from graphcheck.cli import main
from graphcheck.ir import Literal

DEMO = Path("cases/demo").resolve()
PICTURE = Path("docs/images/report.png").resolve()
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync "
    "--disable-component-update --hide-scrollbars --window-size=1120,1400 --user-data-dir=profile"
)


def with_mistake(graph):
    convolution = [node for node in graph if node.op == "QuantizedConv2D"][-1]
    for tensor in convolution.inputs[4:]:
        end = graph[tensor]
        graph = graph.with_node(end.with_attrs(value=Literal.of(end.literal.array * 1.3)))
    return graph


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in ("digits.pb", "calibration.npz"):
            shutil.copy(DEMO / name, name)
        quantized = graphcheck.transform("digits.pb", "eight_bit", data="calibration.npz", verify=False)
        graphcheck.save(with_mistake(quantized), "digits_int8.pb")
        main(["compare", "digits.pb", "digits_int8.pb", "--data", "calibration.npz", "--report", "report.html"])
        as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        page = Path("report.html").resolve().as_uri()
        subprocess.run(["chromium", *FLAGS.split(), *as_root, f"--screenshot={PICTURE}", page], check=True)
