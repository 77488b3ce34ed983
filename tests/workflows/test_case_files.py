import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphcheck import GraphcheckError
from graphcheck.workflows.case_files import read_case, write_case
from graphcheck.workflows.keys import KEYS


def read(folder, content):
    path = folder / "a.graphcheck.toml"
    path.write_bytes(content.encode())
    return read_case(path)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('transform = "deploy"', "no key 'transform'; did you mean 'transforms'"),
        ("version = 2", "of version 2"),
        ("max_nodes = true", "max_nodes must be a whole number"),
        ("known_difference = true", "must be a reason"),
        ('baseline = "no"', "true or false"),
        ("shapes = [1, 2]", "shapes must be"),
        ("data = {x = 1}", "data must be"),
        ('against = "b.pb"\ntransforms = "deploy"', "either"),
        ("seed = ?", "not valid TOML.*line 2"),
    ],
)
def test_a_mistake_is_named(tmp_path, line, words):
    with pytest.raises(GraphcheckError, match=words):
        read(tmp_path, f'model = "a.pb"\n{line}')


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = 'model = "a.pb"\ntransforms = """\nfold_constants\n"""\n[shapes]\nx = [1, 2]\n'
    assert read(tmp_path, "\ufeff" + text.replace("\n", "\r\n")) == read(tmp_path, text)


@given(name=st.text(st.characters(codec="utf-8"), min_size=1).filter(lambda name: name == name.strip()))
def test_what_is_written_reads_back(tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("case")
    keys = {"outputs": (name,), "ranges": {name: (-1e-9, 2.0)}, "seed": 3}
    case = read_case(write_case(folder / "a.graphcheck.toml", folder.parent / "m.pb", comment=name, **keys))
    assert (case.values, case.model) == (keys, f"{folder}/../m.pb")


VALUES = ["1", "-1", "1e999", "nan", '""', '"a"', '"\\u0000"', "true", "[]", "[[1]]", '["a=1"]', "{a=1}", "{a=[1,2]}"]


@pytest.mark.parametrize("key", [*KEYS, "version", "against", "transforms", "known_difference", "baseline"])
def test_any_value_is_read_or_refused_with_our_own_error(tmp_path, key):
    refused = 0
    for value in [*VALUES, "1979-05-27"]:
        try:
            read(tmp_path, f'model = "a.pb"\n{key} = {value}')
        except GraphcheckError:
            refused += 1
    assert refused > len(VALUES) / 2
