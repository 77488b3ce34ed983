"""The two places where the manual is followed: a reader's folder, and a contributor's clone."""

import os
import shutil
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

from graphcheck import cli
from tests.manual.pages import PAGES, ROOT, blocks, first_missing, text_of

STATUSES = {"DIFFERENT": 1, "INCONCLUSIVE": 3}
BIN = Path(sys.executable).parent


@pytest.fixture(autouse=True)
def _only_on_request(request):
    if request.node.get_closest_marker("manual") and request.config.getoption("markexpr") != "manual":
        pytest.skip("it installs, downloads or takes long: run `make manual`")


@pytest.fixture
def shown(request):
    """The blocks that name this test."""
    found = [block for page in PAGES for block in blocks(text_of(page)) if block.test == request.node.originalname]
    assert found, "no block of the manual names this test"
    return found


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    subprocess.run([sys.executable, ROOT / "examples/make_models.py"], cwd=folder, check=True)
    return folder / "models"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """In a reader's folder. Without pytester, which unloads what a test has imported: onnx cannot be loaded twice."""
    monkeypatch.chdir(tmp_path)
    for name in ("cases", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in [name for name in os.environ if name.startswith("PYTEST_")]:
        monkeypatch.delenv(name)

    def run(program, *arguments):
        if program == "graphcheck":
            return cli.main(arguments), "".join(capsys.readouterr()).splitlines()
        options = {"python": [], "pytest": ["-m", "pytest"]}[program]
        done = subprocess.run([sys.executable, *options, *arguments], capture_output=True, encoding="utf-8")
        return done.returncode, (done.stdout + done.stderr).splitlines()

    return run


@pytest.fixture
def follow(run, tmp_path):
    """Runs blocks in order, as a reader would."""

    def follow(found):
        code = ""
        for block in found:
            if block.file_name:
                (tmp_path / block.file_name).write_text(block.text, encoding="utf-8")
            elif block.language == "python":
                code += block.text
            for command in block.commands:
                status, printed = run(*command.words)
                verdict = next((line for line in command.shown if line != "..."), "").partition(":")[0]
                outcome = status, first_missing(command.shown, printed)
                assert outcome == (STATUSES.get(verdict, 0), None), "\n".join([str(command), *printed])
        if code:
            (tmp_path / "test_page.py").write_text(code, encoding="utf-8")
            status, printed = run("pytest" if "def test_" in code else "python", "test_page.py")
            assert status == 0, "\n".join(printed)

    return follow


@pytest.fixture
def clone(tmp_path):
    """A copy of the repository as it stands, so that no command writes into the real one."""

    def left_out(folder, names):
        bulky = {ROOT: [".venv", ".hypothesis", ".mypy_cache", "models"], ROOT / "benchmarks": ["models"]}
        return bulky.get(Path(folder), [])

    def copy(source, target):
        with suppress(FileNotFoundError):  # Another worker's bytecode has a passing name while it is written.
            shutil.copy2(source, target)

    return shutil.copytree(ROOT, tmp_path / "clone", ignore=left_out, copy_function=copy)


@pytest.fixture
def shell():
    """Runs a script with this environment on the path, and returns what it prints."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "MAKE"))}
    environment["PATH"] = f"{BIN}{os.pathsep}{environment['PATH']}"

    def shell(script, folder, statuses=(0,)):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        done = subprocess.run(["bash", "-euc", script], cwd=folder, env=environment, **output)
        assert done.returncode in statuses, f"{script}\n{done.stdout}"
        return done.stdout

    return shell


@pytest.fixture
def installed(clone):
    """The clone, in which make takes every extra for installed, and so installs nothing into this environment."""
    (clone / ".venv").mkdir()
    for extra in tomllib.loads(text_of(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]:
        (clone / f".venv/has-{extra}").touch()
    return clone
