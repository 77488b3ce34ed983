"""Whatever is done to a file, its reader gives a result or a GraphcheckError."""

import contextlib
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import graphcheck
from graphcheck.cli import main
from graphcheck.formats.checkpoint import read_checkpoint
from graphcheck.passes.pipeline import parse_pipeline
from graphcheck.passes.transforms.calibration import _read_log
from graphcheck.workflows.baselines import read_baseline
from graphcheck.workflows.case_files import read_case
from tests.small_models import two_layers

ROOT = Path(__file__).parents[2]
PIECES = [b"", b"\0", b"\xff", b"\x7f", b"\x01", b"-", b"9" * 30, b"nan", b"null", b'"', b"[", b"(", b",", b"=", b"\n"]
EDITS = st.lists(
    st.tuples(st.integers(0, 10**6), st.integers(0, 2), st.sampled_from(PIECES) | st.binary(max_size=2), st.booleans()),
    min_size=1,
    max_size=3,
)
READERS = {
    "pipeline.txt": lambda path: parse_pipeline(path.read_text("latin-1")),
    "ranges.log": lambda path: _read_log(str(path)),
    "variables/variables.index": lambda path: dict(read_checkpoint(path.with_suffix(""))),
    "eight_bit.graphcheck.toml": read_case,
    "deploy.baseline.json": lambda path: read_baseline(str(path)),
    "model.pb": graphcheck.run,
    "model.pbtxt": graphcheck.run,
    "model.onnx": graphcheck.run,
    "model.tflite": lambda path: graphcheck.compare(path, path, samples=1),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(ROOT / "cases/demo", tmp_path_factory.mktemp("readers") / "files")
    shutil.copytree(ROOT / "tests/formats/saved_models/session/variables", folder / "variables")
    (folder / "pipeline.txt").write_text('strip_unused_nodes(type=float, shape="1,2") round_weights(num_steps=256)')
    (folder / "ranges.log").write_text(";conv/eightbit/requant_range__print__;__requant_min_max:[-1.5][2.25]\n" * 2)
    for name in ("model.pb", "model.pbtxt"):
        graphcheck.save(two_layers(), folder / name)
    return folder


def edited(content, edits):
    for position, length, piece, keep_size in edits:
        start = position % len(content)
        content = content[:start] + piece + content[start + (len(piece) if keep_size else length) :]
    return content


@pytest.mark.parametrize("name", READERS)
def test_only_our_own_error_comes_out(name, folder):
    path, read = folder / name, READERS[name]
    if name == "model.tflite":
        pytest.importorskip("ai_edge_litert")
    if not path.exists():
        assert main(["convert", str(folder / "model.pb"), str(path)]) == 0
    whole = path.read_bytes()
    assert read(path)

    @settings(
        max_examples=15 if name == "model.tflite" else 150,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(EDITS)
    def check(edits):
        path.write_bytes(edited(whole, edits))
        with contextlib.suppress(graphcheck.GraphcheckError):
            read(path)

    try:
        check()
    finally:
        path.write_bytes(whole)
