"""Trains seeded Keras 3 models, and caches each in a folder: python -m benchmarks.trained FOLDER [NAME ...].

FOLDER/NAME/ holds:

    saved_model/         the export, whose outputs are logits
    calibration.npz      training samples, under the signature's input key
    held_out.npz         other samples, under the same key
    held_out_labels.npy  their classes, if they have any
    official.tflite      the official converter's int8 file, calibrated on calibration.npz
    record.json          `accuracy` on the held-out samples, and `official`: how official.tflite was made
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from benchmarks import trained_networks as networks
from benchmarks.trained_tasks import Samples, Task, digits, photographs, sentences

_CALIBRATION_SAMPLES, _BATCH, _CONVERSION_SECONDS = 200, 32, 600


@dataclass(frozen=True)
class Recipe:
    network: Callable[..., keras.Model]
    task: Callable[[np.random.Generator], Task]
    steps: int
    learning_rate: float = 0.005
    is_recurrent: bool = False


RECIPES = {
    "ds_cnn": Recipe(networks.ds_cnn, partial(digits, (49, 10, 1)), 500, 0.01),
    "uneven_depthwise": Recipe(networks.uneven_depthwise, partial(digits, (32, 32, 3)), 600, 0.003),
    "lstm": Recipe(networks.lstm, partial(digits, (16, 16)), 1500, 0.01, is_recurrent=True),
    "transformer": Recipe(networks.transformer, sentences, 500, 0.002),
    "mobilenet_v2": Recipe(networks.mobilenet_v2, partial(digits, (32, 32, 3)), 1000),
    "mobilenet_v3": Recipe(networks.mobilenet_v3, partial(digits, (32, 32, 3)), 500),
    "resnet18": Recipe(networks.resnet18, partial(photographs, 224, (100, 100)), 0),
}


def trained(name: str, folder: Path) -> Path:
    """The model's own folder, which is made unless it is there."""
    target, draft = folder / name, folder / f"draft.{name}"
    if not target.exists():
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        record = _make(RECIPES[name], draft)
        (draft / "record.json").write_text(json.dumps(record, indent=2) + "\n")
        draft.rename(target)
    return target


def _make(recipe: Recipe, folder: Path) -> dict[str, object]:
    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    model, (training, held_out) = recipe.network(), recipe.task(np.random.default_rng(0))
    record: dict[str, object] = {"accuracy": None}
    if recipe.steps:
        started = time.process_time()
        _train(model, training, recipe)
        record["training_seconds"] = round(time.process_time() - started)
        record["accuracy"] = float(np.mean(np.argmax(model(held_out.inputs), -1) == held_out.labels))
        np.save(folder / "held_out_labels.npy", held_out.labels)

    key = model.inputs[0].name
    np.savez(folder / "calibration.npz", **{key: training.inputs[:_CALIBRATION_SAMPLES]})
    np.savez(folder / "held_out.npz", **{key: held_out.inputs})
    _export(model, folder / "saved_model", recipe)
    return record | {"official": _convert_officially(model, folder, recipe)}


def _train(model: keras.Model, samples: Samples, recipe: Recipe) -> None:
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.9  # At Keras's 0.99 or more, the moving statistics would not settle in so few steps.
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(recipe.learning_rate, recipe.steps))
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True), jit_compile=False)
    batches = tf.data.Dataset.from_tensor_slices(tuple(samples)).repeat().batch(_BATCH, drop_remainder=True)
    model.fit(batches, steps_per_epoch=recipe.steps, shuffle=False, verbose=0)


def _export(model: keras.Model, path: Path, recipe: Recipe) -> None:
    # The official converter takes a loop only if the batch is fixed.
    (x,) = model.inputs
    spec = tf.TensorSpec((1 if recipe.is_recurrent else None, *x.shape[1:]), x.dtype, x.name)
    model.export(str(path), input_signature=[spec], verbose=False)


def _convert_officially(model: keras.Model, folder: Path, recipe: Recipe) -> str:
    """Writes official.tflite, and says how."""
    failure = _run_converter(folder / "saved_model", folder)
    if failure is None:
        return "from the SavedModel"
    if not recipe.is_recurrent:
        raise RuntimeError(f"the official converter {failure}")

    unrolled = recipe.network(unroll=True)
    unrolled.set_weights(model.get_weights())
    with tempfile.TemporaryDirectory() as scratch:
        _export(unrolled, Path(scratch), recipe)
        if second_failure := _run_converter(Path(scratch), folder):
            raise RuntimeError(f"with unroll=True too, the official converter {second_failure}")
    return f"with unroll=True, since on the loop the converter {failure}"


def _run_converter(saved_model: Path, folder: Path) -> str | None:
    """How the converter failed, if it did."""
    paths = (saved_model, folder / "calibration.npz", folder / "official.tflite")
    command = [sys.executable, "-m", "benchmarks.official_int8", *(path.resolve() for path in paths)]
    try:
        child = subprocess.run(
            command, capture_output=True, text=True, timeout=_CONVERSION_SECONDS, cwd=Path(__file__).parents[1]
        )
    except subprocess.TimeoutExpired:
        return f"did not finish in {_CONVERSION_SECONDS} s"
    if child.returncode < 0:
        return f"crashed with signal {-child.returncode}"
    return f"failed: {child.stderr.strip().splitlines()[-1]}" if child.returncode else None


if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    for model_name in sys.argv[2:] or RECIPES:
        made = trained(model_name, Path(sys.argv[1]))
        print(model_name, json.loads((made / "record.json").read_text()), flush=True)
