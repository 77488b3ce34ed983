"""Outputs that are fed back, padded positions, and the figures for logits."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import graphcheck
from graphcheck.engines.loading import open_model
from graphcheck.errors import GraphcheckError
from graphcheck.report import tables
from graphcheck.report.entries import Entry, Status
from graphcheck.verify.interface.pairing import pair
from graphcheck.verify.options import Options
from graphcheck.verify.samples.plan import samples
from tests.verify.nets import normal
from tests.verify.written import assert_different, assert_equivalent, assert_inconclusive, judged, rounded, written

WORDS, PLACES = normal(120, 16), normal(200, 16, scale=0.5)[::-1]


def decoder(*, shift=0, step=None, past="past_key_values_0_key", present="present_0_key", length="seq"):
    """One layer of attention whose keys are its values. `shift` moves the positions that follow a cache."""
    ends = f"""(int64[batch,{length}] input_ids, int64[batch,{length}] position_ids, float[batch,past,16] {past})
        => (float[batch,total,16] {present}, float[batch,{length},120] logits)"""
    nodes = f"""
        length = Shape<start=1, end=2>({past})  some = Sign(length)  by = Mul(some, shift)  at = Add(position_ids, by)
        word = Gather(words, input_ids)  place = Gather(places, at)  exact = Add(word, place)
        {rounded("exact", "x") if step else "x = Identity(exact)"}
        {present} = Concat<axis=1>({past}, x)  keys = Transpose<perm=[0,2,1]>({present})
        raw = MatMul(x, keys)  scores = Mul(raw, scale)  shares = Softmax(scores)  seen = MatMul(shares, {present})
        logits = MatMul(seen, head)
    """
    constants = {"words": WORDS, "places": PLACES, "head": WORDS.T / 4, "shift": np.int64(shift), "scale": 0.1}
    return written(ends, nodes, **constants, **({"step": step} if step else {}))


def main_samples(model, **options):
    opened, options = open_model(model), Options(**options)
    return [each for each in samples(pair(opened, opened, options), options, 8) if each.main]


@pytest.mark.parametrize("names", [{}, {"past": "a", "present": "b"}], ids=["by name", "by structure"])
def test_a_decoder_gets_a_prompt_and_then_goes_on_from_its_own_cache(names):
    prompt, _, step, _ = main_samples(decoder(**names))
    cache = names.get("past", "past_key_values_0_key")
    assert (prompt.group, step.group) == ("a prompt", "the next token")
    assert prompt.values[cache].shape[1] == 0
    assert (prompt.values["position_ids"] == np.arange(12)).all()
    assert (step.values["position_ids"] == [12]).all()
    # Each row of the cache is a word at its place.
    gaps = np.abs((step.values[cache] - PLACES[:12])[..., None, :] - WORDS).max(-1)
    assert gaps.min(-1).max() < 1e-5


def test_one_that_takes_a_single_token_is_called_for_each():
    first, _, later, _ = main_samples(decoder(length=1))
    assert [each.values["past_key_values_0_key"].shape[1] for each in (first, later)] == [0, 4]
    assert (later.values["position_ids"] == 4).all()


def test_stated_sizes_are_kept():
    drawn = main_samples(decoder(), dims={"past": (3, 5)})
    assert {each.values["past_key_values_0_key"].shape[1] for each in drawn} <= {3, 4, 5}


@pytest.mark.parametrize("step", [None, 0.04])
def test_a_position_that_is_off_by_one_behind_a_cache_is_found(step):
    assert_equivalent(judged(decoder(), decoder(step=step)))
    assert_different(judged(decoder(), decoder(step=step, shift=1)))


def test_the_logits_come_first_with_their_divergence():
    result = judged(decoder(), decoder(step=0.04))
    cache, logits = result.accuracy
    assert (cache.fed_to, cache.divergence, logits.fed_to) == ("past_key_values_0_key", None, "")
    assert 0 < logits.divergence < 1e-3
    table = next(
        each for each in tables.findings(Entry("", "", Status.EQUIVALENT, "", result=result)) if "KL" in each.header
    )
    assert [row[0] for row in table.rows] == ["logits", "present_0_key (fed back)"]


def test_the_first_output_comes_before_those_that_are_nearer_their_tolerance():
    result = judged(decoder(), decoder(step=0.04))
    worse = replace(result.outputs[0], before="attentions", error=1.0, tolerance=1.0)
    entry = Entry("", "", Status.EQUIVALENT, "", result=replace(result, outputs=(*result.outputs, worse)))
    table = next(each for each in tables.findings(entry) if "KL" in each.header)
    assert [row[0] for row in table.rows[:2]] == ["logits", "attentions"]


def test_the_divergence_is_that_of_the_two_distributions():
    ends, ids = "(int64[1,3] ids) => (float[1,3,120] y)", np.array([[3, 50, 7]])
    ours, theirs = normal(120, 120), normal(120, 120) * np.float32(0.9)
    models = (written(ends, "y = Gather(table, ids)", table=each) for each in (ours, theirs))
    p, q = (np.exp(each[ids]) / np.exp(each[ids]).sum(-1, keepdims=True) for each in (ours, theirs))
    (accuracy,) = judged(*models, data={"ids": ids}, atol=10).accuracy
    assert accuracy.divergence == pytest.approx((p * np.log(p / q)).sum(-1).mean(), rel=1e-3)


def test_a_streaming_state_is_one_that_the_model_has_made_on_every_other_sample():
    ends = "(float[2,16] x, float[2,16] state) => (float[2,16] y, float[2,16] new_state)"
    model = written(ends, "sum = Add(x, state)  new_state = Sigmoid(sum)  y = Neg(new_state)")
    made = [(each.group, bool((each.values["state"] > 0).all())) for each in main_samples(model)]
    assert made == [("a later call", True), ("scale 1", False)] * 2


def test_one_main_sample_has_padding_before_its_cache_and_positions_that_skip_it():
    model = decoder()
    model.graph.input.append(onnx.helper.make_tensor_value_info("attention_mask", 7, ["batch", "past + seq"]))
    values = main_samples(model)[3].values
    assert 0 == values["attention_mask"][0, 0] < values["attention_mask"][0, 11]
    assert (values["position_ids"] == values["attention_mask"].cumsum(1)[:, 12:] - 1).all()


@pytest.mark.parametrize(("scale", "verdict"), [(0.25, "equivalent"), (0.3, "different")])
@pytest.mark.parametrize("cached", [False, True])
def test_a_fused_attention_is_told_the_lengths_that_it_has(cached, scale, verdict):
    caches = ", float[1,1,past,16] old_k, float[1,1,past,16] old_v" * cached
    ends = f"(float[1,seq,32] q, float[1,seq,16] k, int32[1] last, int32 total{caches}) => (float[1,seq,32] y)"

    def model(factor, scale):
        operands = f"r, k, k, {'old_k, old_v' if cached else chr(34) * 2 + ', ' + chr(34) * 2}, last, total"
        node = f"com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, scale={scale}>({operands})"
        return written(ends, f"r = Mul(q, factor)  y, keys, values = {node}", factor=factor)

    assert judged(model(1.0, 0.25), model(scale, 1.0)).verdict == verdict


@pytest.mark.parametrize("length", ["total", '"past + seq"'])
@pytest.mark.parametrize(
    ("caches", "verdict"), [("past_key, past_value", "equivalent"), ("past_value, past_key", "different")]
)
def test_a_fused_attention_reads_its_cache(length, caches, verdict):
    """It takes a mask that is as long as the new tokens for a first call, whatever the cache holds."""
    kept = "float[batch,1,{1},16] {0}_key, float[batch,1,{1},16] {0}_value".format
    ends = f"""(float[batch,seq,32] q, float[batch,seq,16] k, int64[batch,{length}] attention_mask,
        {kept("past", "past")}) => (float[batch,seq,32] y, {kept("present", length)})"""

    def model(caches):
        nodes = f"""size = Shape<start=1>(attention_mask)  total = Cast<to=6>(size)  v = Sin(k)
            count = ReduceSum<keepdims=0>(attention_mask, one)  end = Sub(count, one)  last = Cast<to=6>(end)
            y, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(
                q, k, v, {caches}, last, total)"""
        return written(ends, nodes, one=[1])

    assert judged(model("past_key, past_value"), model(caches), search=0).verdict == verdict


def test_the_rows_of_a_padded_batch_have_positions_of_their_own():
    positions = main_samples(decoder())[3].values["position_ids"]
    assert len(positions) > 1
    assert (positions[0] < positions[-1]).all()


def encoder(*, hiding, faint, step=None, gain=1.0):
    """The rows where the mask is `faint` are too small for the steps, and are made large again."""
    ends = "(float[batch,seq,16] x, int64[batch,seq] mask) => (float[batch,seq,16] y)"
    nodes = f"""
        column = Unsqueeze(mask, last)  hidden = Equal(column, hiding)  rows = Equal(column, faint)
        shown = Where(hidden, nothing, x)  context = ReduceMean(shown, tokens)  mixed = Add(x, context)
        size = Where(rows, small, one)  h = Mul(mixed, size)  {rounded("h", "q") if step else "q = Identity(h)"}
        back = Div(q, size)  gains = Where(rows, gain, one)  y = Mul(back, gains)
    """
    constants = {"hiding": np.int64(hiding), "faint": np.int64(faint), "last": np.array([2]), "tokens": np.array([1])}
    return written(
        ends, nodes, **constants, small=0.01, one=1.0, nothing=0.0, gain=gain, **({"step": step} if step else {})
    )


@pytest.mark.parametrize("hiding", [0, 1])
def test_accuracy_is_that_of_real_tokens_and_padding_is_reported_apart(hiding):
    def with_faint(faint):
        return judged(encoder(hiding=hiding, faint=faint), encoder(hiding=hiding, faint=faint, step=0.05))

    assert_equivalent(result := with_faint(hiding))
    assert result.accuracy[0].error < 0.02 < 0.5 < result.accuracy[0].padded_error
    assert_inconclusive(with_faint(1 - hiding), "too coarse")


def test_a_fault_at_padded_positions_is_still_found():
    assert_different(judged(encoder(hiding=0, faint=0), encoder(hiding=0, faint=0, step=0.05, gain=2.0)))


@pytest.mark.parametrize(
    ("budget", "verdict"),
    [
        ("logits=0.1", "equivalent"),
        ({"logits:0": 1e-4}, "different"),
        ("logits=0.1, present_0_key=1e-4", "different"),
        (["logits=1e-4", "present_0_key=1"], "different"),
    ],
)
def test_a_budget_can_name_an_output(budget, verdict):
    assert graphcheck.compare(decoder(), decoder(step=0.04), samples=4, max_error=budget).verdict == verdict


@pytest.mark.parametrize(
    ("budget", "words"),
    [
        ("logit=0.1", "did you mean 'logits'"),
        ("raw=0.1", "the outputs are"),
        ("=1", "max_error"),
        ("logits=0,logits:0=1", "twice"),
        ({"a": {"b": 1}}, "quotes"),
    ],
)
def test_a_budget_on_no_output_is_refused(budget, words):
    with pytest.raises(GraphcheckError, match=words):
        graphcheck.compare(decoder(), decoder(), max_error=budget)


@pytest.mark.parametrize(("read", "verdict"), [("present_key", "equivalent"), ("exact", "inconclusive")])
def test_the_quiet_channels_of_a_cache_are_judged_by_what_is_made_of_them(read, verdict):
    """Where this call reads the unrounded values, nothing else would show what the next one loses."""
    ends = "(float[4,8,16] x, float[4,n,16] past_key) => (float[4,m,16] present_key, float[4,m,16] y)"
    constants = {"w": normal(16, 16) / 4 * np.float32([1] * 14 + [0.004] * 2), "head": normal(16, 16)}

    def model(storing, **more):
        nodes = f"new = MatMul(x, w)  exact = Concat<axis=1>(past_key, new)  {storing}  y = MatMul({read}, head)"
        return written(ends, nodes, **constants, **more)

    result = judged(model("present_key = Identity(exact)"), model(rounded("exact", "present_key"), step=0.05))
    assert result.verdict == verdict, result.reason


def merged_decoder(gain=1.0):
    """As exporters merge the first call with the later ones, which return a dummy for the encoder's cache."""
    ends = """(int64[batch,seq] input_ids, float[batch,frames,16] encoder_hidden_states, bool[1] use_cache_branch,
            float[batch,past,16] past_decoder_key, float[batch,past_frames,16] past_encoder_key)
        => (float[batch,seq,16] y, float[batch,total,16] present_decoder_key, float[a,b,16] present_encoder_key)"""

    def attention(keys, name):
        return f"""{name}_t = Transpose<perm=[0,2,1]>({keys})  {name}_s = MatMul(x, {name}_t)
            {name}_p = Softmax({name}_s)  {name} = MatMul({name}_p, {keys})"""

    nodes = f"""x = Gather(words, input_ids)  present_decoder_key = Concat<axis=1>(past_decoder_key, x)
        cross, present_encoder_key = If(use_cache_branch) <
            then_branch = later () => (float[?,?,16] v, float[0,1,16] dummy) {{
                {attention("past_encoder_key", "u")}  v = Mul(u, gain)  dummy = Identity(nothing) }},
            else_branch = first () => (float[?,?,16] w, float[?,?,16] keys) {{
                keys = Tanh(encoder_hidden_states)  {attention("keys", "w")} }}>
        {attention("present_decoder_key", "own")}  y = Add(own, cross)"""
    return written(ends, nodes, words=WORDS / 4, gain=gain, nothing=np.zeros((0, 1, 16), np.float32))


def test_the_next_token_attends_to_the_keys_that_the_first_call_made_of_the_encoder():
    drawn = main_samples(merged_decoder(), dims={"frames": (7, 7)})
    step = next(each.values for each in drawn if each.group == "the next token")
    np.testing.assert_allclose(step["past_encoder_key"], np.tanh(step["encoder_hidden_states"]), atol=1e-5)
    assert "the next token" in judged(merged_decoder(), merged_decoder(1.01)).divergence.sample
