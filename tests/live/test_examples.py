"""The examples for each framework."""

import importlib.util
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("example", "package"), [("pytorch_export", "onnxscript"), ("keras_export", "tensorflow")])
def test_the_example_passes(example, package, pytester):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    pytester.runpytest_subprocess(shutil.copy(ROOT / f"examples/{example}.py", pytester.path)).assert_outcomes(passed=1)
