"""Has a release write models, cases, baselines and reports in the working folder. Only the recorder runs it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import graphcheck
from graphcheck.cli import main

MODEL = 'model = "../models/model.pb"\n'
TYPED = {
    "every_key": """\
version = 1
model = "../models/saved"
signature = "serving_default"
against = "../models/saved.tflite"
baseline = true
inputs = ["serving_default_features:0"]
outputs = "StatefulPartitionedCall"
shapes = { serving_default_features = [8, 4] }
ranges = { serving_default_features = [-1, 1.5] }
fidelity = "rounding"
samples = 3
seed = 7
engine = "onnxruntime"
rtol = 1e-3
atol = 1e-4
max_error = 0.01
min_snr_db = 40
min_cosine = 0.99
min_top1 = 0.9
max_nodes = 50
max_bytes = 500_000
""",
    "top5": MODEL + 'transforms = "deploy"\noutputs = ["first"]\nmin_top5 = 0.9\nbaseline = false',
    "no_classes": 'model = "../models/score.pb"\ntransforms = "obfuscate_names"',
    "deploy": MODEL + 'transforms = ["deploy", "place_on_cpu(index=1)"]',
    "calibrated": MODEL + 'transforms = "calibrated"\ndata = "../models/data.npz"\nmin_top1 = 0.8',
    "rounded": MODEL + 'transforms = "quantize_weights(minimum_size=8)"',
    "lite": MODEL + 'transforms = "lite"',
    "to_uint8": MODEL + 'against = "../models/uint8.tflite"\ndata = "../models/data.npz"',
    "known": MODEL + 'against = "../models/wrong.pb"\nknown_difference = "a layer was scaled"',
    "over_budget": MODEL + 'transforms = "deploy"\nmax_nodes = 1\nbaseline = false',
    "moved": 'model = "../models/moved.pb"',
    "onnx": 'model = "../models/model.onnx"',
    "tflite": 'model = "../models/uint8.tflite"',
    "saved": 'model = "../models/saved"\nagainst = "../models/saved"',
    "mixed": 'model = "../models/mixed.pb"',
    "layout": 'model = "../models/nhwc.pb"\nagainst = "../models/nchw.pb"\nlayout = "nchw"',
    "inconclusive": 'model = "../models/random.pb"\nagainst = "../models/other_random.pb"\nbaseline = false',
    "absent": 'model = "../models/absent.pb"\nbaseline = false\ntransforms = "deploy"',
}


def weights(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32) + 1).reshape(shape) / 2


def dense(factor=1.0):
    g = graphcheck.GraphBuilder()
    first = g.Relu(g.Mul(g.MatMul(g.input("x", (None, 4)), weights(4, 6), name="first"), weights(6) + 1))
    return g.build(y=g.BiasAdd(g.MatMul(first, weights(6, 3) * np.float32(factor), name="second"), weights(3)))


def mixed():
    """A baseline holds only while each kind of input is drawn as it was."""
    g = graphcheck.GraphBuilder()
    rows = g.GatherV2(weights(10, 3), g.input("ids", (None, 2), "int32"), np.int32(0))
    masked = g.SelectV2(g.input("mask", (None, 2, 1), "bool"), rows, g.Log(g.input("positive", (None, 2, 3))))
    pixels = g.Cast(g.input("pixels", (1, 2), "uint8"), DstT="float32")
    return g.build(y=masked, best=g.ArgMax(rows, np.int32(2)), scaled=g.RealDiv(pixels, 255.0))


def score():
    """The project's default budget on top-1 agreement says nothing of it."""
    g = graphcheck.GraphBuilder()
    return g.build(y=g.MatMul(g.input("x", (None, 4)), weights(4, 1)))


def image(shape):
    g = graphcheck.GraphBuilder()
    return g.build(y=g.Tanh(g.input("image", shape)))


def noise(op):
    g = graphcheck.GraphBuilder()
    return g.build(y=g.AddV2(g.input("x", (4,)), g.op(op, np.int32([4]), dtype="float32")))


def write_saved_model(path):
    module, spec = tf.Module(), [tf.TensorSpec((None, 4), name="features")]
    module.kernel = tf.Variable(weights(4, 3))
    default = tf.function(lambda features: {"scores": features @ module.kernel}, input_signature=spec)
    doubled = tf.function(lambda features: {"twice": features * 2}, input_signature=spec)
    tf.saved_model.save(module, path, {"serving_default": default, "doubled": doubled})
    Path(path, "fingerprint.pb").unlink(missing_ok=True)


def command(line, status=0):
    assert main(line.split()) == status, line


def pytest(line):
    assert subprocess.run([sys.executable, "-m", "pytest", *line.split()], check=False).returncode in (0, 1), line


def write_models():
    graphs = {"model": dense(), "moved": dense(), "wrong": dense(1.001), "mixed": mixed(), "score": score()}
    graphs |= {"nhwc": image((1, 2, 4, 3)), "nchw": image((1, 3, 2, 4))}
    graphs |= {"random": noise("RandomUniform"), "other_random": noise("RandomStandardNormal")}
    for name, graph in graphs.items():
        graphcheck.save(graph, f"models/{name}.pb")
    for name, count in {"data": 3, "calibration": 40}.items():
        np.savez(f"models/{name}.npz", x=np.random.default_rng(0).uniform(-1, 1, (count, 8, 4)).astype(np.float32))
    write_saved_model("models/saved")
    command("convert models/model.pb models/model.onnx")
    command("convert models/model.pb models/model.tflite")
    command("convert models/saved models/saved.tflite")
    command("convert models/model.pb models/uint8.tflite --quantize --data models/calibration.npz")


def write_cases():
    for name, text in TYPED.items():
        Path(f"typed/{name}.graphcheck.toml").write_text(text.rstrip() + "\n")
    pytest("typed --graphcheck-update --graphcheck-reproducer=again")
    graphcheck.save(dense(1.001), "models/moved.pb")
    command("compare models/model.pb models/wrong.pb --reproducer failures/pair --report reports/different.json", 1)
    command("compare models/model.onnx models/wrong.pb --reproducer failures/formats", 1)
    pytest("--graphcheck=models/model.pb --graphcheck-transforms=careless --graphcheck-reproducer=failures")
    g = graphcheck.GraphBuilder()
    graphcheck.save(g.build(y=g.Relu(g.Mul(g.input("x", (2, 3)), -2.0))), "like.pb")
    command("fuzz conftest.py:relu_first --like like.pb --examples 20 --save fuzzed", 1)

    def to_abs(model):
        for node in model.graph.node:
            node.op_type = "Abs" if node.op_type == "Relu" else node.op_type
        return model

    assert not graphcheck.fuzz_rewrite(to_abs, "like.pb", format="onnx", examples=20, seed=0, save="fuzzed").passed


def write_reports():
    command("compare models/model.pb --transforms fold_batch_norms --samples 2 --report reports/pipeline.json")
    command("compare models/model.pb models/uint8.tflite --range x=-3,3 --samples 2 --report reports/clipped.json", 1)
    cases = " ".join(f"typed/{name}.graphcheck.toml" for name in ("absent", "inconclusive", "onnx", "over_budget"))
    pytest(f"{cases} --graphcheck-report=reports/cases.json --graphcheck-reproducer=again")


if __name__ == "__main__":
    for folder in ("models", "typed", "reports"):
        Path(folder).mkdir()
    write_models()
    write_cases()
    write_reports()
