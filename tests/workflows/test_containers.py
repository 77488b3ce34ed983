"""Sequences, maps and optionals as the inputs and outputs of ONNX models."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import graphcheck


def model(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 3]> {text}')


def times(factor, name="y"):
    """Two factors round differently from their product."""
    factors = np.atleast_1d(factor)
    names = ["x", *(f"t{at}" for at in range(1, len(factors))), name]
    return "\n".join(
        f"c{at} = Constant<value = float {{{each}}}>()  {names[at + 1]} = Mul({names[at]}, c{at})"
        for at, each in enumerate(factors)
    )


def zip_map(keys="classlabels_int64s = [3, 1, 2]", factor=0.3, order="0, 1, 2"):
    key_type = "string" if "strings" in keys else "int64"
    return model(f"""g (float[N, 3] x) => (seq(map({key_type}, float)) out) {{
        {times(factor)}
        order = Constant<value = int64[3] {{{order}}}>()
        columns = Gather<axis = 1>(y, order)
        out = ai.onnx.ml.ZipMap<{keys}>(columns)
    }}""")


def vectorizer(words, factor=0.3):
    return model(f"""g (map(string, float) counts) => (float[1, 3] y) {{
        x = ai.onnx.ml.DictVectorizer<string_vocabulary = [{", ".join(f'"{each}"' for each in words)}]>(counts)
        {times(factor)}
    }}""")


def halves(factor=0.3, parts="a, b"):
    return model(f"""g (float[N, 4] x) => (seq(float) out) {{
        {times(factor)}
        a, b = Split<axis = 1, num_outputs = 2>(y)
        out = SequenceConstruct({parts})
    }}""")


def rows(factor=0.3, keepdims=1):
    return model(f"""g (float[N, 4] x) => (seq(float) out) {{
        {times(factor)}
        out = SplitToSequence<keepdims = {keepdims}>(y)
    }}""")


def picked(factor=0.3, position=0, size="3"):
    return model(f"""g (seq(float[{size}]) items) => (float[{size}] y) {{
        at = Constant<value = int64 {{{position}}}>()
        x = SequenceAt(items, at)
        {times(factor)}
    }}""")


def with_default(factor=0.3, default=1.0):
    return model(f"""g (float[3] a, optional(float[3]) b) => (float[3] y) {{
        given = OptionalHasElement(b)
        term = If(given) <
            then_branch = t () => (float[3] u) {{ u = OptionalGetElement(b) }},
            else_branch = e () => (float[3] v) {{ v = Constant<value = float[3] {{{default}, 2, 3}}>() }}
        >
        x = Add(a, term)
        {times(factor)}
    }}""")


def maybe(factor=0.3, limit=0.0):
    made = model(f"""g (float[1] x) => (optional(float[1]) out) {{
        {times(factor)}
        limit = Constant<value = float {{{limit}}}>()
        is_above = Greater(x, limit)
        out = If(is_above) <
            then_branch = t () => (optional(float[1]) u) {{ u = Optional(y) }},
            else_branch = e () => (optional(float[1]) v) {{ v = Optional() }}
        >
    }}""")
    absent = next(each.g.node[0] for each in made.graph.node[-1].attribute if each.name == "else_branch")
    absent.attribute.append(helper.make_attribute("type", helper.make_tensor_type_proto(TensorProto.FLOAT, [1])))
    return made


MODELS = {
    "maps": zip_map,
    "maps of words": lambda factor: zip_map('classlabels_strings = ["b", "c", "a"]', factor),
    "a map as input": lambda factor: vectorizer("abc", factor),
    "a sequence of two": halves,
    "a sequence of any length": rows,
    "a sequence as input": picked,
    "an optional input": with_default,
    "an optional output": maybe,
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_rounding_passes_and_a_small_error_does_not(make):
    assert graphcheck.compare(make(factor=0.3), make(factor=(3, 0.1))).equivalent
    assert graphcheck.compare(make(factor=0.3), make(factor=0.3003)).verdict == "different"


FAULTS = {
    "values under other keys": (zip_map(), zip_map("classlabels_int64s = [1, 2, 3]")),
    "another key": (zip_map(), zip_map("classlabels_int64s = [4, 1, 2]")),
    "words for numbers": (zip_map(), zip_map('classlabels_strings = ["3", "1", "2"]')),
    "a tensor for maps": (zip_map(), model(f"g (float[N, 3] x) => (float[N, 3] out) {{ {times(0.3, 'out')} }}")),
    "words in another order": (vectorizer("abc"), vectorizer("bac")),
    "another word": (vectorizer("abc"), vectorizer("abd")),
    "tensors in another order": (halves(), halves(parts="b, a")),
    "one more tensor": (halves(), halves(parts="a, b, a")),
    "one tensor fewer": (halves(), halves(parts="a")),
    "tensors of another shape": (rows(), rows(keepdims=0)),
    "another item": (picked(), picked(position=-1)),
    "another default": (with_default(), with_default(default=1.5)),
    "absent on other inputs": (maybe(), maybe(limit=0.5)),
}


@pytest.mark.parametrize(("before", "after"), FAULTS.values(), ids=FAULTS)
def test_fault_is_found(before, after):
    assert graphcheck.compare(before, after).verdict == "different"
    assert not graphcheck.diff(before, after).proved


def test_the_order_of_a_maps_keys_does_not_matter():
    assert graphcheck.compare(zip_map(), zip_map("classlabels_int64s = [1, 2, 3]", order="1, 2, 0")).equivalent


def test_naming_a_container_names_all_of_it():
    assert graphcheck.compare(halves(), halves(parts="a, a"), outputs=["out"]).verdict == "different"
    named = {"inputs": ["a", "b"]}
    assert graphcheck.compare(with_default(), with_default(default=1.5), **named).verdict == "different"


def test_data_gives_a_sequence_as_one_array():
    data = {"items": np.arange(12, dtype=np.float32).reshape(4, 3)}
    assert graphcheck.compare(picked(), picked(position=-1), data=data).verdict == "different"


def test_the_verdict_says_that_sequences_were_not_ragged():
    result = graphcheck.compare(picked(size="N"), picked(size="N"))
    assert (result.verdict, result.proved) == ("equivalent", False)
    assert "only for sequences 'items' of tensors of one shape" in result.reason


@pytest.mark.parametrize("name", ["maps", "a map as input", "an optional input"])
def test_a_sweep_needs_no_options(pytester, name):
    """Several of the other tools lose the type of a container, and rightly fail."""
    onnx.save(MODELS[name](factor=0.3), pytester.path / "net.onnx")
    pytester.runpytest("--graphcheck=net.onnx", "-k", "model or onnxruntime").assert_outcomes(passed=4)
