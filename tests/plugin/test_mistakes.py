"""What newcomers get wrong in pytest and in Python. Each message names the way out, as it is spelt there."""

import numpy as np
import pytest

import graphcheck
from tests.small_models import constant_output, two_layers


def test_a_hint_is_spelt_as_a_flag_of_pytest(project):
    result = project.runpytest("--graphcheck=constant.pb", "--graphcheck-against=constant.pb")
    result.stdout.fnmatch_lines(["Note: here, --data is --graphcheck-data and --range is --graphcheck-range"])


def test_a_hint_is_spelt_as_a_key_of_a_case(project):
    project.makefile(".graphcheck.toml", same='model = "constant.pb"\nagainst = "constant.pb"\nbaseline = false')
    project.runpytest().stdout.fnmatch_lines(["Note: here, --data is the key `data` and --range is the key `ranges`"])


def test_a_hint_is_spelt_as_a_keyword():
    with pytest.raises(graphcheck.NotEquivalent, match="--data is data= and --range is ranges="):
        graphcheck.assert_equivalent(constant_output(), constant_output())


def test_a_path_from_the_root_in_a_case_is_put_right(project):
    (project.mkdir("cases") / "small.graphcheck.toml").write_text('model = "model.pb"\ntransforms = "deploy"')
    project.runpytest().stdout.fnmatch_lines(["*relative to the case file, so for 'model.pb' write '../model.pb'"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tolerance": 1e-3}, "state one with rtol and atol"),
        ({"inputs": {"x": np.zeros((2, 4))}}, "give their values as data"),
        ({"samples": np.zeros((40, 20))}, "samples must be"),
    ],
)
def test_a_wrong_option_is_one_short_line(options, words):
    with pytest.raises(graphcheck.GraphcheckError, match=words) as raised:
        graphcheck.compare(two_layers(), two_layers(), **options)
    assert "\n" not in str(raised.value)
