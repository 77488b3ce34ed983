"""ONNX models of text and table pipelines, as scikit-learn and XGBoost are converted."""

import json

import numpy as np

from tests.field.registry import Staging, report
from tests.field.writing import fixed, noise, onnx_files, weights
from tests.pairs.recipes import ONNX


def _attributes(**values):
    return ", ".join(f"{name}={json.dumps(value)}" for name, value in values.items())


def _counter(words, pairs=()):
    """The op that counts each of `words`, and then each of `pairs`. They are all text or all integers."""
    pool = [*words, *(word for pair in pairs for word in pair)]
    attributes = _attributes(
        mode="TF",
        min_gram_length=1,
        max_gram_length=2 if pairs else 1,
        max_skip_count=0,
        ngram_counts=[0, len(words)] if pairs else [0],
        ngram_indexes=list(range(len(words) + len(pairs))),
        **{"pool_strings" if isinstance(pool[0], str) else "pool_int64s": pool},
    )
    return f"TfIdfVectorizer<{attributes}>"


def _tokens(sentence):
    return {"tokens": np.array(sentence.split(), object)}


@report(ONNX, "https://github.com/onnx/sklearn-onnx/issues/195")
def presence_became_count():
    """A vectorizer that only marks whether a word occurs now counts it, which shows when a word is repeated."""
    words = ["bad", "broken", "cheap", "fast", "good", "great", "late", "price", "refund", "service", "slow", "very"]
    files = onnx_files(
        "(string[length] tokens) => (float[2] y)",
        before=f"counts = {_counter(words)}(tokens) features = Min(counts, one)",
        faulty=f"features = {_counter(words)}(tokens)",
        twin="""
            column = Unsqueeze(tokens, second)
            matches = Equal(column, vocabulary)
            hits = Cast<to=1>(matches)
            counts = ReduceSum<keepdims=0>(hits, leading)
            features = Sign(counts)
        """,
        last="y = MatMul(features, w)",
        one=1.0,
        leading=[0],
        second=[1],
        vocabulary=words,
        w=weights(12, 2),
    )
    return Staging(
        *files,
        witness=_tokens("very good price but very very slow service"),
        ordinary=lambda rng: _tokens(" ".join(rng.choice([*words, "it", "was"], 6))),
    )


@report(ONNX, "https://github.com/microsoft/onnxruntime/issues/4201")
def word_pairs_split_by_stop_words():
    """Stop words should go before pairs of words are counted. They stay, so a pair with one inside it is missed."""
    stop_words = ["the", "my", "a"]
    words = ["account", "cancel", "card", "close", "lost", "order", "password", "reset", "track"]
    pairs = [("cancel", "order"), ("close", "account"), ("lost", "card"), ("reset", "password"), ("track", "order")]
    number = {word: index + 1 for index, word in enumerate(words)}
    encoding = _attributes(
        keys_strings=words + stop_words, values_int64s=[*number.values(), *[0] * len(stop_words)], default_int64=-1
    )
    files = onnx_files(
        "(string[length] tokens) => (float[3] y)",
        before=f"""
            column = Unsqueeze(tokens, second)
            matches = Equal(column, stop_words)
            hits = Cast<to=7>(matches)
            stops = ReduceSum<keepdims=0>(hits, second)
            wanted = Equal(stops, zero)
            kept = Compress<axis=0>(tokens, wanted)
            counts = {_counter(words, pairs)}(kept)
        """,
        faulty=f"counts = {_counter(words, pairs)}(tokens)",
        twin=f"""
            ids = ai.onnx.ml.LabelEncoder<{encoding}>(tokens)
            wanted = Cast<to=9>(ids)
            kept = Compress<axis=0>(ids, wanted)
            counts = {_counter(list(number.values()), [(number[a], number[b]) for a, b in pairs])}(kept)
        """,
        last="y = MatMul(counts, w)",
        second=[1],
        zero=0,
        stop_words=stop_words,
        w=weights(14, 3),
    )
    return Staging(
        *files,
        witness=_tokens("please reset my password"),
        ordinary=lambda rng: _tokens(" ".join(rng.choice([*words, *stop_words, "please"], 8))),
    )


@report(ONNX, "https://github.com/onnx/sklearn-onnx/pull/986")
def scaled_features_clipped_to_raw_range():
    """Features scaled to 0..1 are clipped to the range of the training data, so a new extreme is not clipped."""
    low, high = np.float32([-12, 0, -40, 0]), np.float32([41, 100, 55, 1200])
    files = onnx_files(
        "(float[batch,4] readings) => (float[batch,2] y)",
        before="moved = Sub(readings, low) scaled = Div(moved, span) features = Clip(scaled, zero, one)",
        faulty="""
            moved = Sub(readings, low)
            scaled = Div(moved, span)
            raised = Max(scaled, low)
            features = Min(raised, high)
        """,
        twin="raised = Max(readings, low) held = Min(raised, high) moved = Sub(held, low) features = Mul(moved, gain)",
        last="y = MatMul(features, w)",
        low=low,
        high=high,
        span=high - low,
        gain=1 / (high - low),
        zero=0.0,
        one=1.0,
        w=weights(4, 2),
    )
    return Staging(
        *files,
        witness={"readings": np.float32([[47, 20, 10, 1350]])},
        ordinary=lambda rng: {"readings": rng.uniform(low, high, (6, 4)).astype(np.float32)},
    )


@report(ONNX, "https://github.com/onnx/sklearn-onnx/issues/1214")
def neighbours_weighted_equally():
    """Distances are still negated when they are raised to a floor, so every neighbour gets the same weight."""
    search = "negated = Neg(distances) best, nearest = TopK(negated, k)"
    files = onnx_files(
        "(float[batch,4] x) => (float[batch,1] y)",
        first="""
            queries = Unsqueeze(x, second)
            offsets = Sub(queries, known)
            distances = ReduceL2<keepdims=0>(offsets, third)
        """,
        before="least, nearest = TopK<largest=0>(distances, k) apart = Max(least, floor)",
        faulty=f"{search} apart = Max(best, floor)",
        twin=f"{search} least = GatherElements<axis=1>(distances, nearest) apart = Clip(least, floor)",
        last="""
            closeness = Reciprocal(apart)
            answers = Gather(targets, nearest)
            votes = Mul(answers, closeness)
            total = ReduceSum(votes, second)
            weight = ReduceSum(closeness, second)
            y = Div(total, weight)
        """,
        known=fixed(40, 4),
        targets=fixed(40),
        k=[3],
        floor=1e-6,
        second=[1],
        third=[2],
    )
    return Staging(*files, witness={"x": fixed(5, 4)}, ordinary=lambda rng: {"x": noise(rng, 5, 4)})


@report(ONNX, "https://github.com/onnx/onnxmltools/pull/771")
def leaves_added_to_a_probability():
    """Boosted leaves are logits. They are added to the base score as a probability, and no sigmoid follows."""
    count, base = 8, 0.62
    logit = float(np.log(base / (1 - base)))
    columns, thresholds, leaves = np.arange(count) % 4, fixed(count), 0.08 * fixed(count, 2)

    def stumps(start):
        attributes = _attributes(
            n_targets=1,
            base_values=[start],
            nodes_treeids=np.repeat(range(count), 3).tolist(),
            nodes_nodeids=[0, 1, 2] * count,
            nodes_modes=["BRANCH_LT", "LEAF", "LEAF"] * count,
            nodes_featureids=np.outer(columns, [1, 0, 0]).ravel().tolist(),
            nodes_values=np.outer(thresholds, [1, 0, 0]).ravel().tolist(),
            nodes_truenodeids=[1, 0, 0] * count,
            nodes_falsenodeids=[2, 0, 0] * count,
            target_treeids=np.repeat(range(count), 2).tolist(),
            target_nodeids=[1, 2] * count,
            target_ids=[0, 0] * count,
            target_weights=leaves.ravel().tolist(),
        )
        return f"ai.onnx.ml.TreeEnsembleRegressor<{attributes}>"

    files = onnx_files(
        "(float[batch,4] x) => (float[batch,1] y)",
        before=f"margin = {stumps(logit)}(x) y = Sigmoid(margin)",
        faulty=f"y = {stumps(base)}(x)",
        twin="""
            tested = Gather<axis=1>(x, columns)
            below = Less(tested, thresholds)
            reached = Where(below, left, right)
            total = ReduceSum(reached, second)
            margin = Add(total, logit)
            y = Sigmoid(margin)
        """,
        columns=columns,
        thresholds=thresholds,
        left=leaves[:, 0],
        right=leaves[:, 1],
        second=[1],
        logit=logit,
    )
    return Staging(*files, witness={"x": fixed(6, 4)}, ordinary=lambda rng: {"x": noise(rng, 6, 4)})
