import numpy as np
import pytest

from graphcheck.engines.reference import Interpreter, Session
from graphcheck.ir import GraphBuilder

BLOCK = np.arange(12, dtype=np.int32).reshape(2, 2, 3)
LINES = [
    (np.float32(-1.6849829), 3, "[-1.6849829]"),
    (np.float32([0.1, 1.74266076, 1e-7, 1234567, np.inf]), -1, "[0.1 1.74266076 1e-07 1234567 inf]"),
    (np.float64([0.1, 1 / 3, 2]), 2, "[0.1 0.33333333333333331...]"),
    (BLOCK, 12, "[[[0 1 2][3 4 5]][[6 7 8][9 10 11]]]"),
    (BLOCK, 4, "[[[0 1 2][3...]]...]"),
    (BLOCK, 6, "[[[0 1 2][3 4 5]]...]"),
    (np.zeros((0, 2), np.float32), 3, "[]"),
    (np.array([True, False]), 3, "[1 0]"),
    (np.array([b'a"b\n\x01'], object), 3, r"[a\"b\n\001]"),
]


def log_of(g, node):
    lines, done = [], g.const(0, controls=[node])
    Interpreter(g.build()).run({}, [done], session=Session(log=lines.append))
    return lines


@pytest.mark.parametrize(("value", "summarize", "text"), LINES)
def test_print_writes_a_line(value, summarize, text):
    g = GraphBuilder()

    assert log_of(g, g.Print(g.const(0), [g.const(value)], message="x:", summarize=summarize)) == [f"x:{text}"]


def test_those_are_the_lines_that_tensorflow_writes(tf, capfd):
    for value, summarize, text in LINES:
        tf.raw_ops.Print(input=0, data=[value], message="x:", summarize=summarize)
        assert f"x:{text}\n" in capfd.readouterr().err


def test_a_file_named_by_the_model_is_never_written(tmp_path):
    g = GraphBuilder()

    assert log_of(g, g.PrintV2(g.const("hello"), output_stream=f"file://{tmp_path}/out")) == ["hello"]
    assert list(tmp_path.iterdir()) == []
