"""Record what a release offers and writes, in tests/released/COMMIT/. It needs git, TensorFlow and LiteRT.

python scripts/record_release.py COMMIT
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tests.released import running  # noqa: E402

KEPT = ("models", "typed", "failures", "fuzzed", "reports")


def git(*words: str) -> bytes:
    return subprocess.run(["git", *words], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout


def record(commit: str, scratch: Path) -> Path:
    tree, project, made = (scratch / name for name in ("tree", "project", "made"))
    for folder in (tree, project, made):
        folder.mkdir()
    subprocess.run(["tar", "-x", "-C", tree], input=git("archive", commit), check=True)
    imported = running.python(tree, project, "-c", "import graphcheck; print(graphcheck.__file__)")
    if not imported.startswith(str(tree)):
        sys.exit(f"Python imports {imported.strip()}, and not the release")

    (made / "surface.json").write_text(running.surface(tree, project))
    running.add_programs(project)
    running.python(tree, project, running.HERE / "making.py")
    for name in KEPT:
        shutil.copytree(project / name, made / name)

    tests = running.run_project(tree, project)
    programs = {name: result for name, result in tests.items() if name.startswith("test_")}
    if faults := [f"{name}\n{message}" for name, (outcome, _, message) in programs.items() if outcome != "passed"]:
        sys.exit("\n\n".join(["These programs do not work on the release:", *faults]))
    lines = (
        f"{json.dumps(name)}: {json.dumps([outcome, properties.get('graphcheck.verdict'), sorted(properties)])}"
        for name, (outcome, properties, _) in tests.items()
    )
    (made / "outcomes.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    for path in filter(Path.is_file, made.rglob("*")):
        if any(str(place).encode() in path.read_bytes() for place in (scratch, ROOT, sys.prefix)):
            sys.exit(f"{path.relative_to(made)} holds a path of this machine")
    return made


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commit")
    commit = git("rev-parse", "--verify", f"{parser.parse_args().commit}^{{commit}}").decode().strip()
    target = running.HERE / commit[:7]
    with tempfile.TemporaryDirectory() as scratch:
        made = record(commit, Path(scratch).resolve())
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(made, target)
    print(f"Wrote {target.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
