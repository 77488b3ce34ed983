"""The SavedModels that scripts/make_saved_models.py had TensorFlow write."""

from pathlib import Path

import numpy as np

from graphcheck.engines.reference import Interpreter

SAVED_MODELS = Path(__file__).with_name("saved_models")
NAMES = ("session", "session_text", "functions")
_VALUES = {"x": np.array([[1, -2, 0.5]], np.float32), "words": np.array([b"cat", b"emu", b"ant"], object)}


def feeds_for(graph):
    return {name: _VALUES[name.removeprefix("serving_default_")] for name in graph.inputs}


def assert_is_expected(got, name):
    np.testing.assert_allclose(got, np.load(SAVED_MODELS / name / "expected.npy"), rtol=1e-5, atol=1e-6, strict=True)


def assert_predicts(graph, name):
    (got,) = Interpreter(graph).run(feeds_for(graph), graph.outputs).values()
    assert_is_expected(got, name)
