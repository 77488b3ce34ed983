import shlex
from dataclasses import dataclass

import pytest

from graphcheck.cli import main
from tests.small_models import write_models


@dataclass
class Done:
    status: int
    out: str
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    write_models(tmp_path)
    monkeypatch.chdir(tmp_path)
    return lambda line: Done(main(shlex.split(line)), *capsys.readouterr())
