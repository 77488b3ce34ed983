"""A reproducer, written by the command and then run by pytest, each in a process of its own."""

import subprocess
import sys

import numpy as np

from tests.small_models import write_models


def test_a_reproducer_shows_the_difference_again(tmp_path):
    def run(line):
        return subprocess.run([sys.executable, "-m", *line.split()], cwd=tmp_path, capture_output=True, text=True)

    write_models(tmp_path)
    assert run("graphcheck compare model.pb wrong.pb --reproducer found").returncode == 1
    (data,) = tmp_path.glob("found/**/*.npz")
    with np.load(data) as arrays:
        assert "allow_pickle" not in arrays
    again = run("pytest found")
    assert again.returncode == 1
    assert "DIFFERENT" in again.stdout
