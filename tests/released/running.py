"""Running one graphcheck, released or today's, in a process of its own. The recorder and the tests share this."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).parent


def python(tree, folder, *words, statuses=(0,)):
    """What Python prints in `folder`, with the graphcheck of `tree` and no other plugin."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "GRAPHCHECK_"))}
    environment |= {
        "PYTHONPATH": str(tree),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": "graphcheck.plugin",
    }
    command = [sys.executable, "-P", *map(str, words)]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode in statuses, done.stdout + done.stderr
    return done.stdout


def surface(tree, folder):
    return python(tree, folder, HERE / "surface.py")


def add_programs(project):
    shutil.copytree(HERE / "programs", project, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)


def run_project(tree, project):
    """Runs the programs and the cases, and leaves `report.json`. Each test has an outcome, properties and a message."""
    words = ["--junitxml=junit.xml", "--graphcheck-report=report.json", "--graphcheck-reproducer=again"]
    python(tree, project, "-m", "pytest", "--basetemp=.scratch", *words, statuses=(0, 1))
    return {f"{test.get('classname')}::{test.get('name')}": _result(test) for test in _tests(project / "junit.xml")}


def _tests(path):
    return ElementTree.parse(path).iter("testcase")


def _result(test):
    ending = next((each for each in test if each.tag in ("failure", "error", "skipped")), None)
    properties = {each.get("name"): each.get("value") for each in test.iter("property")}
    if ending is None:
        return "passed", properties, ""
    return "xfailed" if ending.get("type") == "pytest.xfail" else ending.tag, properties, ending.text or ""
