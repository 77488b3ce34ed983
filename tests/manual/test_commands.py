"""The commands that a page gives in its prose, and those that are too long to run as they stand."""

import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from graphcheck import cli
from tests.manual.pages import PAGES, ROOT, blocks, inline_commands, text_of


@dataclass(frozen=True)
class Run:
    script: str
    """For bash, in a clone. `{}` is the manual's command, in which a word in capitals becomes a variable."""
    prints: str
    """A regular expression."""
    statuses: tuple[int, ...] = (0,)


_MAKE = f"{{}} BIN={shlex.quote(str(Path(sys.executable).parent))}"
_DEMO = "MODEL=cases/demo/digits.pb"
_PITFALL = "cases/pitfalls/l2_norm.pbtxt cases/pitfalls/l2_norm_no_epsilon.pbtxt"
_FAILS_AGAIN = r"DIFFERENT: 'guarded' differs.*1 failed"

# Run by `make slow`.
SHORT = {
    "graphcheck compare MODEL --transforms SPEC": Run(f"{_DEMO} SPEC=deploy; {{}}", "EQUIVALENT"),
    "graphcheck fuzz NAME": Run("NAME=fold_batch_norms; {} --examples 10", "ok +fold_batch_norms: fired"),
    "graphcheck passes NAME": Run("NAME=fold_batch_norms; {}", "fold_batch_norms.*rounding"),
    "pytest --graphcheck MODEL": Run(f"{_DEMO}; {{}} -k fold_constants", r"\d passed"),
    "pytest --graphcheck SAVED_MODEL": Run(
        "SAVED_MODEL=tests/formats/saved_models/functions; {} -k fold_constants", r"\d passed"
    ),
    "pytest DIR": Run(
        f"DIR=found; graphcheck compare {_PITFALL} --reproducer $DIR >log || {{}}", _FAILS_AGAIN, statuses=(1,)
    ),
    "pytest graphcheck-failures": Run(
        "mkdir mine; cd mine; cp ../cases/pitfalls/l2_norm*.pbtxt .\n"
        """printf 'model = "l2_norm.pbtxt"\\nagainst = "l2_norm_no_epsilon.pbtxt"' >a.graphcheck.toml\n"""
        "touch pytest.ini; pytest >log || {}",
        _FAILS_AGAIN,
        statuses=(1,),
    ),
    "pytest models": Run("cp -r cases/pitfalls models; {} -k l2_norm", r"\d (passed|xfailed)"),
    "python -m graphcheck": Run("{} passes", "fold_batch_norms"),
    "python -m benchmarks.field NAME --seed N": Run("NAME=angle_of_negative_reals N=1; {}", "caught 1.*passed 1"),
    "python -m benchmarks.guards": Run("{} every_element_is_neutral", "caught 1 of 1"),
    "python -m benchmarks.mutants": Run("{} 'remove_tensorflow_identity: node.name'", "caught 1 of 1"),
    "python -m benchmarks.pairs 0 1": Run("{}", "ok +0 .*equivalent.*ok +1 .*different"),
    "python -m benchmarks.pass_growth NODES": Run("NODES=20; {} fold_batch_norms", r"\| fan_out \| \d"),
    "make docs": Run(f"echo >docs/ops.md; {_MAKE}; cat docs/ops.md", "LeakyRelu"),
}

# Run by `make manual`.
LONG = {
    "graphcheck fuzz --command 'python examples/grappler.py {before} {after} {outputs}'": Run(
        "{} --examples 2", r"ok .*fired in \d+% of 2 examples"
    ),
    # So few examples of a pass can all be inconclusive, which fails.
    "graphcheck fuzz --examples 200": Run(
        "{} --examples 2", r"\A(?!.*(wrong result|crash)).*ok +random orders", (0, 1)
    ),
    "graphcheck fuzz examples/tflite_converter.py:convert --like cases/pitfalls/l2_norm.pbtxt": Run(
        "{} --examples 5", r"convert: fired in \d+% of 5 examples", (0, 1)
    ),
    "graphcheck fuzz onnxruntime --examples 10000": Run("{} --examples 50", r"fired in \d+% of 50 examples", (0, 1)),
    "graphcheck fuzz onnxslim onnxsim onnxoptimizer onnxscript --examples 3000 --timeout 10": Run(
        "{} --examples 10", r"(fired in \d+% of 10 examples.*){4}", (0, 1)
    ),
    "make bench": Run(f"{_MAKE} ROWS='digits --repeats 1'", r"\| compare digits \| \d"),
    "make bench PYTHON37=python3.7": Run(
        f"{_MAKE} ROWS='transform --repeats 1'", r"\| transform --no-verify resnet50 \| \d[^|]*\| \d"
    ),
    "make oracle": Run(f"PYTEST_ADDOPTS='tests/fuzz/test_tools.py -k grappler' {_MAKE}", "1 passed"),
    "make protos": Run(f"F=graphcheck/formats/_descriptors.py; rm $F; {_MAKE}; cat $F", "FILE_DESCRIPTORS = "),
    # These two would change this environment, so pip only resolves them. CI installs the optimisers.
    "pip install '.[optimisers]'": Run("{} --dry-run", "onnxslim.*Would install"),
    "pip install -e '.[bench]'": Run("{} --dry-run", "polygraphy.*Would install"),
    "pytest tests/passes/test_patterns.py -k NAME": Run("NAME=fold_batch_norms; {}", r"\d passed"),
    "python -m benchmarks resnet50 digits --repeats 5": Run(
        "{} --repeats 1", r"\| compare resnet50 \| \d.*\| compare digits \| \d"
    ),
    "python -m benchmarks.advice": Run("{} dynamic --seeds 1 --depth 8 --rows 64", "6 of 6 exact, 6 hold"),
    "python -m benchmarks.alternatives": Run(
        "{} --count 1", r"float16 +graphcheck +faulty: \{'failed': 1\}.*float16 +Polygraphy +faulty: \{'failed': 1\}"
    ),
    "python -m benchmarks.data_memory": Run("{} 8", r"many_sizes: \d"),
    "python -m benchmarks.exports": Run("{} minilm --faults 1", r"graphcheck \| equivalent .* 1 of 1 .*\| within "),
    "python -m benchmarks.field": Run("{} batch_joined_to_anchors", "caught 1.*passed 1"),
    "python -m benchmarks.guards --sound 20000": Run("{} --sound 20", "ok +all_sound: fired"),
    "python -m benchmarks.int8": Run("{} ds_cnn", r"\| ds_cnn \| \d"),
    "python -m benchmarks.node_cases": Run("{} 'test_relu*'", r"[1-9]\d* cases hold"),
    "python -m benchmarks.old_releases": Run("{} onnxoptimizer --examples 20", r"in 20 examples.*found \d of 1"),
    "python -m benchmarks.other_tools": Run("{}", r"\n([1-9]\d*) of \1:"),
    "python -m benchmarks.pairs --first 1800000 --count 1000": Run("{} --count 2", r"\nall +1 +\. +1 "),
    "python -m benchmarks.pairs --first 9000 --count 200": Run("{} --count 2", r"\nall +1 +\. +1 "),
    "python -m benchmarks.pairs --only tflite loop": Run("{} --count 2", r"\nall +\. +\. +1 "),
    "python -m benchmarks.pairs --properties": Run("{} --count 2", r"\nall +\d+ +\. +\."),
    "python -m benchmarks.planted": Run(
        "{} --layers 1 --seeds 1 --size 64", r"1 of 1 seeds pass.*float: weights off by 0.01% \| 1 of 1 caught.*Relu"
    ),
    "python -m benchmarks.planted_decoder": Run("{} epsilon", r"\| epsilon \| different \| /h.3/ln_1"),
    "python -m benchmarks.recipes benchmarks/models/trained": Run("{} ds_cnn", r"\| `ds_cnn` \| \d"),
    "python scripts/record_conformance.py FAMILY": Run("FAMILY=text; {}", r"text: [1-9]\d* cases"),
    "python scripts/record_release.py COMMIT": Run("COMMIT=HEAD; {}", "Wrote tests/released/"),
}
RUNS = SHORT | LONG

RUN_BY_CI = {
    ".ci/proofs.py FOLDER": r"\.ci/proofs\.py \S",
    "make .venv/has-frameworks": r"^make .*\.venv/has-frameworks",
    **{f"make {target}": rf"^make {target}\b" for target in ("test", "slow", "lint", "oldest")},
}
OTHERS = {
    ".ci/run",  # It runs the tests,
    "make manual",  # and so does this.
    "mypy --strict",  # A part of `make lint`.
    "pip install '.[tflite]'",  # The test of the README's first block runs it.
}


def is_only_a_name(command):
    """A command or a flag that is spoken of, with nothing to work on. Another test checks that each flag exists."""
    (commands,) = cli._parser()._subparsers._group_actions
    match command.words:
        case ["graphcheck", name]:
            return name in commands.choices
        case ["pytest", flag]:
            return flag.startswith("--graphcheck")
    return False


def fenced_commands(text):
    return [command for block in blocks(text) for command in block.commands]


def not_run(texts):
    """A fenced command is run by its page's test, by the test that its block names, or from here."""
    known = {*RUNS, *RUN_BY_CI, *OTHERS, *(str(each) for text in texts for each in fenced_commands(text))}
    inline = (command for text in texts for command in inline_commands(text))
    return [str(command) for command in inline if str(command) not in known and not is_only_a_name(command)]


def test_each_command_in_the_prose_is_run():
    assert not_run(list(map(text_of, PAGES))) == [], "add it to SHORT or LONG"


@pytest.mark.parametrize(
    "text",
    [
        "Run `python -m benchmarks.new`.",
        "Run `python\nscripts/new.py`.",
        "| `make new` | Does it |",
        "`python -m benchmarks.guards --new`",
        "`graphcheck new`",
        "```sh\nmake test  # after pip install new\n```",
    ],
)
def test_a_command_that_nothing_runs_is_noticed(text):
    assert len(not_run([text])) == 1


def test_what_is_listed_here_is_in_the_manual():
    found = [each for text in map(text_of, PAGES) for each in (*inline_commands(text), *fenced_commands(text))]
    assert {*RUNS, *RUN_BY_CI, *OTHERS} - set(map(str, found)) == set()
    assert [command for command, run in RUNS.items() if "{}" not in run.script] == []


def test_ci_runs_what_is_left_to_it():
    script = text_of(ROOT / ".ci/run")
    assert [command for command, line in RUN_BY_CI.items() if not re.search(line, script, re.MULTILINE)] == []


@pytest.mark.parametrize(
    "command", [pytest.param(each, marks=pytest.mark.slow if each in SHORT else pytest.mark.manual) for each in RUNS]
)
def test_the_command_works(command, installed, shell):
    if "python3.7" in command and subprocess.run("python3.7 --version", shell=True, capture_output=True).returncode:
        pytest.skip("python3.7 is not on the path")
    run, filled = RUNS[command], re.sub(r"(?<= )[A-Z_]+(?= |$)", r"$\g<0>", command)
    printed = shell(run.script.replace("{}", filled), installed, run.statuses)
    assert re.search(run.prints, printed, re.DOTALL), printed
