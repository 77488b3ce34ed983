"""Plants each of four mistakes in one layer of distilgpt2, and prints what graphcheck blames, with no options given.

python -m benchmarks.planted_decoder [MISTAKE ...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import measure
from benchmarks.rows import model

_LAYER = 3
_PLACES = {"epsilon": "ln_1", "mask": "attn", "position": "attn", "scale": "mlp"}


def plant(mistake: str, path: str) -> None:
    import onnx
    from onnx import numpy_helper

    from benchmarks.decoders import distilgpt2

    if mistake != "scale":
        onnx.save(distilgpt2(mistake, _LAYER), path)
        return
    wrong = onnx.load(model("distilgpt2.4bit.onnx"))
    tensor = next(each for each in wrong.graph.initializer if each.name == f"h.{_LAYER}.mlp.c_fc.weight_scales")
    scales = numpy_helper.to_array(tensor).copy()
    scales.flat[scales.size // 2] *= 1.2
    tensor.CopyFrom(numpy_helper.from_array(scales, tensor.name))
    onnx.save(wrong, path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mistakes", nargs="*", metavar="MISTAKE", help=f"of {', '.join(_PLACES)} (default: all)")
    mistakes = parser.parse_args().mistakes or list(_PLACES)
    if unknown := set(mistakes) - set(_PLACES):
        parser.error(f"no such mistake: {', '.join(sorted(unknown))}")
    before, missed = model("distilgpt2.onnx"), 0
    for mistake in mistakes:
        with tempfile.TemporaryDirectory() as folder:
            after, report = Path(folder, "after.onnx"), Path(folder, "report.json")
            # In a process of its own, or the model would count as the next child's memory.
            subprocess.run([sys.executable, "-m", __spec__.name, "--plant", mistake, after], check=True)
            command = sys.executable, "-m", "graphcheck", "compare", before, after, "--report", report
            cost = measure(*command, statuses=(0, 1, 3), family=True)
            result = json.loads(report.read_text())["entries"][0]["result"]
        blamed = result["divergence"] and result["divergence"]["before"]["name"]
        missed += not (blamed or "").startswith(f"/h.{_LAYER}/{_PLACES[mistake]}")
        print(f"| {mistake} | {result['verdict']} | {blamed} | {cost} |", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(plant(*sys.argv[2:]) if sys.argv[1:2] == ["--plant"] else main())
