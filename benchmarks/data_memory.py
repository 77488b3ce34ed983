"""Peak memory of a comparison against the size of its data: python -m benchmarks.data_memory [COUNT ...]."""

import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import measure

# It runs in children, since a child's peak memory is at least its parent's.
_SCRIPT = """
import os, sys
import numpy as np

def image(index, side=128):
    return np.random.default_rng(index).random((1, side, 128, 4), np.float32)

def same_size():
    return ([image(index)] for index in range(int(os.environ["COUNT"])))

def many_sizes():
    return ([image(index, 64 + index % 129)] for index in range(int(os.environ["COUNT"])))

if __name__ == "__main__":
    import graphcheck
    g, rng = graphcheck.GraphBuilder(), np.random.default_rng(0)
    filters, dense = (rng.normal(size=shape).astype(np.float32) / 8 for shape in ((8, 8, 4, 16), (16, 10)))
    found = g.Conv2D(g.input("x", (None, None, 128, 4)), filters, strides=[1, 8, 8, 1], padding="VALID")
    graph = g.build(y=g.MatMul(g.Max(g.Relu(found), [1, 2]), dense))
    graphcheck.save(graph, "model.pb")
    graphcheck.save(graphcheck.transform(graph, "quantize_weights", verify=False), "rounded.pb")
    images = np.concatenate([each for [each] in same_size()])
    np.save("batch.npy", images)
    np.savez("batch.npz", x=images)
    np.save("labels.npy", np.arange(len(images)) % 10)
    os.mkdir("folder")
    for index, each in enumerate(images):
        np.save(f"folder/{index}.npy", each)
"""
_DATA = ("batch.npy", "batch.npz", "folder", "images.py:same_size", "images.py:many_sizes")


def main(counts: list[int]) -> None:
    for count in counts:
        python = ("env", f"COUNT={count}", sys.executable)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "images.py").write_text(_SCRIPT)
            measure(*python, "images.py", folder=folder)
            for data in _DATA:
                words = "compare", "model.pb", "rounded.pb", "--data", data, "--labels", "labels.npy"
                cost = measure(*python, "-m", "graphcheck", *words, folder=folder)
                print(f"{count:,} images ({count / 4:,.0f} MiB), {data}: {cost}", flush=True)


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [400, 4000])
