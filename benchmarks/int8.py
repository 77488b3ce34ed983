"""`graphcheck convert --int8` beside TensorFlow's converter, on trained models and data that neither has seen.

python -m benchmarks.int8 [NAME ...]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks import trained
from graphcheck.engines.loading import open_model

FOLDER = Path(__file__).parent / "models" / "trained"
TIMED_SECONDS, ROUNDS = 2.0, 20

# In a process of its own, since TFLite Micro aborts on some of what it lacks.
ON_MICRO = """
import sys, numpy as np
from tflite_micro.python.tflite_micro import runtime
micro, results = runtime.Interpreter.from_file(sys.argv[1], arena_size=2**25), []
for row in np.load(sys.argv[2]):
    micro.set_input(row[None], 0)
    micro.invoke()
    results.append(micro.get_output(0)[0].copy())
np.save(sys.argv[3], results)
"""


def decibels(exact: np.ndarray, found: np.ndarray) -> float:
    return float(10 * np.log10(np.square(exact, dtype=float).sum() / np.square(exact - found, dtype=float).sum()))


class Deployed:
    """On LiteRT as an app has it: with XNNPACK, on one thread, a sample at a time."""

    def __init__(self, path: Path, rows: np.ndarray) -> None:
        self.path, self.rows, self.litert = path, rows, Interpreter(str(path), num_threads=1)
        self.litert.allocate_tensors()
        self.results = np.concatenate([self.run(row) for row in rows])

    def run(self, row: np.ndarray) -> np.ndarray:
        self.litert.set_tensor(self.litert.get_input_details()[0]["index"], row[None])
        self.litert.invoke()
        return self.litert.get_tensor(self.litert.get_output_details()[0]["index"])

    def seconds(self) -> float:
        """Of the fastest call in a short while."""
        end, fastest = time.perf_counter() + TIMED_SECONDS / ROUNDS, np.inf
        while (start := time.perf_counter()) < end:
            self.litert.invoke()
            fastest = min(fastest, time.perf_counter() - start)
        return fastest

    def runs_on_micro(self, work: Path) -> bool:
        """With the results that it has on LiteRT, but for rounding."""
        np.save(work / "rows.npy", self.rows[:3])
        command = [sys.executable, "-c", ON_MICRO, self.path, work / "rows.npy", work / "micro.npy"]
        if subprocess.run(command, capture_output=True).returncode:
            return False
        return np.abs(np.load(work / "micro.npy") - self.results[:3]).max() < 0.25 * np.abs(self.results[:3]).max()


def row_for(name: str, work: Path) -> str:
    """The name may be followed by flags."""
    model_name, *flags = name.split()
    folder = trained.trained(model_name, FOLDER)
    source, out = folder / "saved_model", work / "ours.tflite"
    command = ["graphcheck", "convert", source, out, "--int8", "--data", folder / "calibration.npz", *flags]
    start = time.perf_counter()
    converted = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    if converted.returncode:
        return f"| {name} | not written: {(converted.stdout + converted.stderr).strip()} |"
    seconds = time.perf_counter() - start
    (rows,), model = np.load(folder / "held_out.npz").values(), open_model(source)
    exact = np.concatenate([model.run({model.inputs[0]: row[None]}, model.outputs)[model.outputs[0]] for row in rows])
    pair = Deployed(out, rows), Deployed(folder / "official.tflite", rows)
    ours, theirs = np.min([[each.seconds() for each in pair] for _ in range(ROUNDS)], 0)
    cells = (
        " / ".join(f"{decibels(exact, each.results):.1f}" for each in pair),
        " / ".join(f"{np.mean(exact.argmax(-1) == each.results.argmax(-1)):.1%}" for each in pair),
        f"{out.stat().st_size / pair[1].path.stat().st_size:.3f}",
        f"{ours / theirs:.2f}",
        " / ".join("runs" if each.runs_on_micro(work) else "no" for each in pair),
        f"{seconds:.0f} s",
    )
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*trained.RECIPES, "lstm --fuse-lstms"])
    print("Each pair of figures is graphcheck / TensorFlow, and each ratio is graphcheck's over TensorFlow's.\n")
    print(
        "| Model | Signal-to-noise, dB | Top-1 agreement | Size | Latency | TFLite Micro | Converted and checked in |"
    )
    print("| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as work:
        for name in parser.parse_args().names:
            print(row_for(name, Path(work)), flush=True)


if __name__ == "__main__":
    main()
