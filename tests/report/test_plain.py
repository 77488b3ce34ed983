import re
import shlex

from hypothesis import given
from hypothesis import strategies as st

from graphcheck.report.plain import file_name, printable, shell_command, table


@given(st.text())
def test_any_name_becomes_one_line_and_one_path_component(name):
    assert printable(name).isprintable()
    assert shell_command([name]).isprintable()
    assert re.fullmatch(r"\w[\w-]{7,90}", file_name(f"../{name}"), re.ASCII)


def test_names_that_look_alike_get_different_files():
    assert file_name("a/b") != file_name("a.b")


def test_a_command_splits_back_into_its_words():
    words = ["graphcheck", "my model.pb", "it's", "$(x)", 'a(b="c")']
    assert shlex.split(shell_command(words)) == words


def test_columns_line_up():
    assert table([("a", 1), ("long", 100)], right=[1]) == ["a       1", "long  100"]
