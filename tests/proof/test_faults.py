"""No planted fault is proved: neither the generator's, nor that of a mutated pass."""

from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest

import graphcheck
from graphcheck.engines.graph_model import GraphModel
from graphcheck.errors import GraphcheckError
from graphcheck.fuzz.examples import pattern_example, patterns_of
from graphcheck.fuzz.screen import feeds_for
from graphcheck.ir.validation import problems
from graphcheck.passes.driver import apply
from graphcheck.passes.registry import PASSES
from tests.mutants.catalogue import MUTANTS
from tests.mutants.mutation import planted
from tests.pairs.faults import GRADED, Fault
from tests.pairs.generator import Family, pair
from tests.pairs.recipes import draw_kind, draw_recipe
from tests.proof.plain import agree

EXAMPLES = 6


def diffed(found):
    return graphcheck.diff(found.before, found.after, outputs=found.options.get("outputs"))


def float_twins(seeds, faults):
    """Faulty pairs that differ in nothing else, each with its sound twin. Most others would be unproved anyway."""
    for random in map(Random, seeds):
        formats, _, head = draw_kind(random)
        recipe = replace(draw_recipe(random, formats[:1] * 2, "float", head), restructured=False, flat_side="")
        if (family := Family(recipe)).is_sound:
            kinds = random.sample(list(family.twin.offered), min(faults, len(family.twin.offered)))
            made = [family.planted(Fault(kind, 0, 0.01 if kind in GRADED else 1)) for kind in kinds]
            yield family.sound(), [found for found, stands_out in made if stands_out]


@pytest.mark.parametrize("seed", range(1, 25, 2))
def test_a_faulty_pair_is_not_proved(seed):
    assert not diffed(found := pair(seed)).proved, found


def test_a_fault_ends_the_proof_of_a_sound_pair():
    tried = 0
    for sound, faulty in float_twins(range(8), 3):
        for found in faulty if diffed(sound).proved else ():
            assert not diffed(found).proved, found
            tried += 1
    assert tried >= 10


def shows_harm(before, after):
    """Whether AFTER is invalid, fails where BEFORE runs, or gives other results on inputs of an ordinary size."""
    if any(problems(after)):
        return True
    for feeds in feeds_for(before, None, [after]):
        try:
            expected = GraphModel(before).run(feeds, before.outputs)
        except GraphcheckError:
            continue
        try:
            got = GraphModel(after).run({name: feeds[name] for name in feeds if name in after.nodes}, before.outputs)
        except (GraphcheckError, KeyError):
            return True
        tolerance = 1e-2 if any(each.itemsize < 4 for each in expected.values()) else 1e-3
        if expected.keys() != got.keys() or not agree(expected.values(), map(got.get, expected), tolerance):
            return True
    return False


def harmed_graphs(mutant, examples):
    """Of the pass's own patterns and near misses, those on which the mutant does harm, with what it makes of them."""
    patterns = patterns_of(PASSES[mutant.pass_name])
    for seed in range(examples):
        example = pattern_example(Random(f"{mutant} {seed}").randrange, patterns)
        try:
            with planted(mutant):
                applied = apply(example.steps[0], example.graph, data=example.data)
        except Exception:  # A mutant that crashes leaves nothing to prove.
            continue
        with np.errstate(all="ignore"):
            is_harmed = applied.changed and not applied.renamed and shows_harm(example.graph, applied.graph)
        if is_harmed and not any(problems(example.graph)):
            yield seed, example.graph, applied.graph


def test_no_mutant_that_does_harm_is_proved():
    harmed, proved = Counter(), []
    for mutant in MUTANTS:
        for seed, before, after in harmed_graphs(mutant, EXAMPLES):
            harmed[mutant] += 1
            proved += [f"{mutant}, example {seed}"] * graphcheck.diff(before, after).proved
            break
    assert proved == []
    assert len(harmed) >= len(MUTANTS) // 3
