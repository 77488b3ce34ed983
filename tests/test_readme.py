"""The README's examples, run on a copy of the cases."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def without_figures(line):
    """Figures vary with the CPU, and the width of a column with what was trimmed."""
    return " ".join(re.sub(r"\d[\d.]*(e[-+]\d+)?", "0", line).split())


def run(pytester, line):
    """In a process of its own: pytester unloads what a test imports, and NumPy cannot be loaded twice."""
    return pytester.run(sys.executable, "-m", *shlex.split(line))


@pytest.fixture(autouse=True)
def _cases(pytester):
    shutil.copytree(ROOT / "cases", pytester.path / "cases")


@pytest.mark.parametrize(
    "line", [line for block in blocks("sh") for line in block.splitlines() if line.startswith("graphcheck")]
)
def test_command_succeeds(line, pytester):
    assert run(pytester, line).ret == 0


@pytest.mark.parametrize("block", blocks("console"), ids=lambda block: block.split()[1])
def test_command_prints_what_is_shown(block, pytester):
    command, *shown = block.splitlines()
    result = run(pytester, command.removeprefix("$ "))

    assert result.ret == (1 if "DIFFERENT" in block else 3 if "INCONCLUSIVE" in block else 0)
    assert set(map(without_figures, shown)) - {"..."} <= set(map(without_figures, result.outlines))


def test_fixture_example_passes(pytester):
    pytester.runpytest_subprocess(pytester.makepyfile("\n".join(blocks("python")))).assert_outcomes(passed=1)
