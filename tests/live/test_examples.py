"""The examples for each framework, and those of the manual's page on exports."""

import importlib.util
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("example", "package"), [("pytorch_export", "onnxscript"), ("keras_export", "tensorflow")])
def test_the_example_passes(example, package, pytester):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    pytester.runpytest_subprocess(shutil.copy(ROOT / f"examples/{example}.py", pytester.path)).assert_outcomes(passed=1)


def test_the_black_box_of_the_manual_passes(pytester):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/exports.md").read_text(encoding="utf-8"), re.DOTALL)
    shutil.copytree(ROOT / "cases/pitfalls", pytester.path / "cases/pitfalls")
    [code] = (each for each in blocks if "blackbox" in each)
    pytester.runpytest_subprocess(pytester.makepyfile(code)).assert_outcomes(passed=1)
