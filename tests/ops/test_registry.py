"""Families of ops are imported on demand, which only a fresh process can show."""

import subprocess
import sys

import pytest

from graphcheck.ops.registry import OPS


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'Relu' in OPS and 'graphcheck.ops.signals' not in sys.modules", True),
        ("OPS['Mfcc'].name", "Mfcc"),
        ("signature_of('lite.Conv').op", "lite.Conv"),
        ("'NoSuchOp' in OPS", False),
        ("sum(op.is_built_in for op in OPS.values())", sum(op.is_built_in for op in OPS.values())),
    ],
)
def test_the_first_question_gets_the_whole_truth(expression, expected):
    imports = "import sys; from graphcheck.ops.registry import OPS, signature_of"
    done = subprocess.run([sys.executable, "-c", f"{imports}; print({expression})"], capture_output=True, text=True)

    assert done.stdout.strip() == str(expected), done.stderr
