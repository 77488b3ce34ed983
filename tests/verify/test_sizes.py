"""Free sizes as symbols, and --dim."""

import numpy as np
import pytest

import graphcheck
from graphcheck.engines.loading import open_model
from graphcheck.errors import GraphcheckError
from graphcheck.verify.interface.choosing import choose_interface
from graphcheck.verify.options import Options
from tests.verify.interfaces import conv, drawn, model_of
from tests.verify.written import written


def decoder(total="past + sequence", end="y = Mul(all, mask)"):
    """Its mask must be as long as the other two together."""
    ends = "(float[batch,total,1] mask, float[batch,sequence,4] x, float[batch,past,4] cache) => (float[b,t,4] y)"
    model = written(ends, f"all = Concat<axis=1>(cache, x) {end}")
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = total
    return model


def lengths(model, **stated):
    """Of the sequence, the past and the mask, in every sample."""
    found = [sample.values for sample in drawn(open_model(model), **stated)]
    assert all(len({len(value) for value in each.values()}) == 1 for each in found)
    return {tuple(each[name].shape[1] for name in ("x", "cache", "mask")) for each in found}


@pytest.mark.parametrize("total", ["past + sequence", "sequence+past", "total_length", "2*past"])
def test_a_sum_adds_up_in_every_sample(total):
    found = lengths(decoder(total))
    assert len(found) > 2
    assert all(sequence + past == whole for sequence, past, whole in found)


def test_a_sum_with_a_constant_may_settle_another_size():
    found = lengths(decoder("past + 1"))
    assert {(sequence, whole - past) for sequence, past, whole in found} == {(1, 1)}
    assert max(past for _, past, _ in found) > 1


@pytest.mark.parametrize(
    ("stated", "holds"),
    [
        ({"dims": {"past": (0, 0)}}, lambda sequence, past: past == 0),
        ({"dims": {"sequence": (20, 30)}}, lambda sequence, past: 20 <= sequence <= 30),
        ({"dims": {"cache.1": (5, 5)}}, lambda sequence, past: past == 5),
        ({"dims": {"past+sequence": (10, 10)}}, lambda sequence, past: sequence + past == 10),
        (
            {"dims": {"mask.1": (40, 50), "past": (1, 3)}},
            lambda sequence, past: past <= 3 and 40 <= sequence + past <= 50,
        ),
        ({"shapes": {"x": (3, 5, 4)}}, lambda sequence, past: sequence == 5),
        ({"shapes": {"mask": (2, 9, 1)}}, lambda sequence, past: sequence + past == 9),
        ({"shapes": {"mask": (2, 9, 1)}, "dims": {"sequence": (4, 4)}}, lambda sequence, past: past == 5),
    ],
)
def test_one_stated_size_settles_its_relatives(stated, holds):
    for sequence, past, whole in lengths(decoder(), **stated):
        assert whole == sequence + past
        assert holds(sequence, past)


def test_data_settles_the_inputs_that_it_lacks_even_outside_a_stated_range():
    data = {"x": np.ones((2, 7, 4), np.float32)}
    result = graphcheck.compare(decoder(), decoder(), data=data, dims={"sequence": (1, 3)})
    assert result.inputs["mask"].startswith("float32[2,19,1]")


def test_symbols_follow_a_change_and_refuse_what_was_ruled_out():
    interface = choose_interface(open_model(decoder("total")), Options(dims={"total": (1, 40)}))
    symbols, main = interface.symbols, {name: spec.shape for name, spec in interface.specs.items()}
    batch, sequence, past = symbols.free
    assert (batch.name, sequence.name, past.name, batch.is_named) == ("batch", "sequence", "past", True)
    longer = symbols.tied(main, {sequence: 35})
    assert (sequence.of(longer), past.of(longer), longer["mask"][1]) == (35, 5, 40)
    assert symbols.allow(longer)
    assert not symbols.allow(symbols.tied(main, {sequence: 35, past: 6}))


def test_names_that_the_sizes_do_not_bear_out_are_passed_over():
    model = written("(float[n,3] a, float[n,2] b) => (float[n,2] y)", "y = MatMul(a, b)")
    assert graphcheck.compare(model, model, shapes={"a": (5, 3), "b": (3, 2)}).verdict == "equivalent"
    loose = decoder(end="m = ReduceSum(mask) y = Mul(all, m)")
    assert lengths(loose, shapes={"x": (1, 2, 4), "cache": (1, 3, 4), "mask": (1, 9, 1)}) == {(2, 3, 9)}


def test_a_size_with_no_name_goes_by_its_input_and_axis():
    model = model_of(lambda g, x: conv(g, x, 3, 3, 3, 2), (None, None, None, 3))
    heights = {sample.values["x"].shape[1] for sample in drawn(model, dims={"x:0.1": (40, 50)})}
    assert 40 == min(heights) < max(heights) <= 50


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"dims": ["sequenc=3"]}, "no free size 'sequenc'; did you mean 'sequence'"),
        ({"dims": ["zzz=3"]}, r"its free sizes are 'batch', 'past \+ sequence', 'sequence', 'past'"),
        ({"dims": ["x.7=3"]}, "the input 'x' has only 3 axes"),
        ({"dims": ["x.2=3"]}, "'x.2' cannot be both 3 and 4 .as in the shape of 'x'"),
        ({"dims": ["batch=1..2"], "shapes": ["x=3,5,4"]}, "'batch' cannot be both 1..2 and 3"),
        ({"dims": ["past=3", "cache.1=4"]}, "'past' cannot be both 3 and 4 .--dim cache.1=4"),
        ({"dims": ["past=3", "past+sequence=2"]}, "is given as 2, but its parts add up to at least 3"),
        ({"dims": ["past=99999999999"]}, "no shape was found .* with --dim past=99999999999"),
        *(({"dims": [bad]}, "such as sequence=1..512") for bad in ("past", "past=9..3", "past=-1", "past=2.5")),
    ],
)
def test_a_bad_dim_is_explained(stated, message):
    with pytest.raises(GraphcheckError, match=message):
        graphcheck.compare(decoder(), decoder(), **stated)


def test_a_dim_needs_a_rank():
    with pytest.raises(GraphcheckError, match="no declared rank; give --shape"):
        choose_interface(model_of(shape=None), Options(dims={"x.1": (4, 4)}))


def test_a_dim_says_that_a_size_which_after_fixes_is_meant():
    before, after = (written(f"(float[{n},4] x) => (float[{n},4] y)", "y = Tanh(x)") for n in ("n", 3))
    assert graphcheck.compare(before, after).verdict == "inconclusive"
    assert graphcheck.compare(before, after, dims={"n": 3}).proved
