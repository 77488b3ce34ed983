"""The generator itself. Nothing here runs the checker."""

from dataclasses import replace
from random import Random

import numpy as np
import onnx
import pytest

from tests.pairs import labels, recipes, runtimes
from tests.pairs.faults import FAULTS, Fault
from tests.pairs.form import evaluate
from tests.pairs.generator import Family, pair
from tests.pairs.heads import CHOICE, POSITIONS, REAL
from tests.pairs.models import build, ordinary_inputs
from tests.pairs.properties import PROPERTIES, first_improvement

RECIPES = [recipes.draw_recipe(random, *recipes.draw_kind(random)) for random in map(Random, range(400))]
ROUNDS_ACTIVATIONS = (*recipes.STATIC, "dynamic_range", "half_compute")
"""A tie that NumPy and a runtime break in different ways moves these by a whole step."""


def calls_for(model, recipe):
    return ordinary_inputs(model.program, calls=6, rows=recipe.shape[0] or 5, seed=0)


def on_numpy(model, calls):
    variable = {}
    results = [evaluate(model.program, list(feeds.values()), variable) for feeds in calls]
    return {name: [result[name] for result in results] for name in model.kinds}


def one_for_each_feature(file_format):
    """Recipes that write each precision, block, context and head in this format at least once."""
    seen, chosen = set(), []
    for recipe in RECIPES:
        # TFLite's ADD turns -inf into the lowest float. Labels measure that, but NumPy does not do it.
        if recipe.formats[1] != file_format or (file_format, recipe.surrounding) == ("tflite", "infinite_mask"):
            continue
        if recipe.precision in ROUNDS_ACTIVATIONS:
            recipe = replace(recipe, head="values", surrounding="plain")
        words = {word for each in recipe.dimensions().values() for word in each}
        chosen += [recipe] * bool(words - seen)
        seen |= words
    return chosen


def assert_files_compute_their_programs(file_format, tensorflow=False):
    for recipe in one_for_each_feature(file_format):
        model = build(recipe, "after")
        calls = calls_for(model, recipe)
        errors = labels.errors(model.kinds, on_numpy(model, calls), runtimes.run(model, calls, tensorflow))
        limit = 0.05 if recipe.precision in ROUNDS_ACTIVATIONS else 1e-4 if recipe.head != "pixels" else 0.01
        assert max(errors.values()) < limit, recipe


@pytest.mark.parametrize("file_format", recipes.EVERY)
def test_every_writer_agrees_with_numpy_and_so_with_the_others(file_format):
    assert_files_compute_their_programs(file_format)


def test_tensorflow_runs_the_graphdefs_alike(tf):
    assert_files_compute_their_programs(recipes.GRAPHDEF, tensorflow=True)


def test_onnx_files_are_valid():
    for recipe in one_for_each_feature(recipes.ONNX):
        onnx.checker.check_model(build(recipe, "after").file, full_check=True)


def test_rewrites_are_sound_before_any_label_sifts_them():
    for recipe in RECIPES[:60]:
        recipe = replace(recipe, formats=("onnx", "onnx"), precision="float", restructured=True, state="")
        before, after = build(recipe, "before"), build(replace(recipe, obfuscated=False), "after")
        calls = calls_for(before, recipe)
        errors = labels.errors(before.kinds, on_numpy(before, calls), on_numpy(after, calls))
        assert before.file != after.file, recipe
        assert max(errors.values()) < (0.01 if recipe.head == "pixels" else 1e-4), recipe


@pytest.mark.parametrize("seed", range(6))
def test_a_seed_always_gives_the_same_pair(seed):
    first, second = pair(seed), pair(seed)
    assert (first.before, first.after, str(first)) == (second.before, second.after, str(second))
    np.testing.assert_equal(first.options, second.options)


def test_every_value_of_every_dimension_is_drawn():
    drawn = {word for recipe in RECIPES for each in recipe.dimensions().values() for word in each}
    tables = recipes.PRECISIONS, recipes.WRAPPERS, recipes.STATES, recipes.BLOCKS, recipes.SURROUNDINGS, recipes.HEADS
    assert drawn >= {
        "plain",
        "nested",
        "flat_before",
        "flat_after",
        "data",
        *(word for each in tables for word in each),
    }
    assert {recipe.formats for recipe in RECIPES} == set(recipes.FORMATS)


def test_every_fault_is_offered_and_can_stand_out():
    missing = set(FAULTS)
    for recipe in (each for each in RECIPES if each.formats == ("onnx", "onnx")):
        family = Family(recipe)
        offered = set(family.twin.offered) if family.is_sound else set()
        assert offered <= set(FAULTS)
        missing -= {kind for kind in offered & missing if family.planted(Fault(kind, 0, 1))[1]}
        if not missing:
            break
    assert not missing


@pytest.mark.parametrize("name", PROPERTIES)
def test_a_property_changes_the_files(name):
    family = Family(recipes.Recipe(1, ("onnx", "onnx"), "float", "values", ("dense",), (8, 12)))
    steps = PROPERTIES[name](family.planted(Fault("gain", 0, 0.1))[0])
    assert len({step.after for step in steps}) == len(steps) > 1
    assert len({step.before for step in steps}) == (1 if name == "grown" else 2)


def test_only_a_pass_after_a_failure_is_an_improvement():
    assert first_improvement(["equivalent", "equivalent", "different", "inconclusive"]) is None
    assert first_improvement(["equivalent", "inconclusive", "equivalent"]) == 2


def error_of(kind, before, after):
    return labels.errors({"y": kind}, {"y": before}, {"y": after})["y"]


SCORES = np.random.default_rng(0).standard_normal((16, 12, 8), np.float32)


@pytest.mark.parametrize(
    "surround",
    [
        lambda y: y + 1000,
        lambda y: y + np.float32([0] * 7 + [-1e9]),
        lambda y: y + np.float32([0] * 7 + [-np.inf]),
        lambda y: np.concatenate([y, SCORES[..., :1] * 1e9], -1),
    ],
    ids=["offset", "mask", "infinite mask", "neighbour"],
)
def test_large_numbers_do_not_own_the_measure(surround):
    assert error_of(REAL, surround(SCORES), surround(SCORES * 1.1)) == pytest.approx(0.1, rel=0.1)


def test_a_silent_detector_is_grossly_wrong_however_rarely_it_should_fire():
    assert error_of(CHOICE, SCORES > 1.5, SCORES > 9) > 0.45
    assert error_of(POSITIONS, *([np.argwhere(each > level) for each in SCORES] for level in (1.5, 9))) > 0.45


def test_an_output_that_hardly_varies_gets_no_label():
    assert labels.really_varies({"y": REAL}, {"y": SCORES})
    assert not labels.really_varies({"y": REAL}, {"y": SCORES / 100 + SCORES[0, 0]})
    assert not labels.really_varies({"y": CHOICE}, {"y": SCORES > 3})
