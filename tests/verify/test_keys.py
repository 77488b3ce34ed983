"""Inputs that are looked up among keys, and the lengths of sequences."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from graphcheck.engines.loading import open_model
from graphcheck.ir import DType, GraphBuilder
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.interface.choosing import choose_interface
from graphcheck.verify.options import Options
from tests.formats.exports import NAMES, SAVED_MODELS
from tests.verify.interfaces import as_file, drawn, model_of, values_of, weights
from tests.verify.written import judged, written


def onnx_of(nodes, inputs, constants=()):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        constants,
    )
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("ai.onnx.ml", 3)]
    return open_model(helper.make_model(graph, opset_imports=opsets, ir_version=9))


def encoder(keys):
    kind, field = (TensorProto.STRING, "keys_strings") if keys.dtype.hasobject else (TensorProto.INT64, "keys_int64s")
    attrs = {field: keys.tolist(), "values_floats": weights(keys.size).tolist()}
    return onnx_of([helper.make_node("LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", **attrs)], {"x": (kind, [8])})


def table(keys):
    g, dtype = GraphBuilder(), DType.of(keys.dtype)
    handle = g.HashTableV2(key_dtype=dtype, value_dtype=DType.float32)
    g.InitializeTableV2(handle, keys, weights(keys.size))
    return as_file(g, y=g.LookupTableFindV2(handle, g.input("x", (8,), dtype), np.float32(0)))


@pytest.mark.parametrize("make", [encoder, table])
@pytest.mark.parametrize(
    "keys", [np.arange(1500) * 7 + 2**60 + 1, np.array([b"k%d" % n for n in range(1500)], object)], ids=["ids", "text"]
)
def test_most_values_are_keys(make, keys):
    model = make(keys)
    assert set(choose_interface(model, Options()).specs["x"].domain.keys) == set(keys.tolist())
    known = [each in keys for each in values_of(drawn(model), main=True).tolist()]
    assert 0.7 < np.mean(known) < 1


def test_text_that_is_compared_is_a_key():
    model = model_of(lambda g, x: g.Equal(x, np.array(b"north", object)), dtype="string")
    assert choose_interface(model, Options()).specs["x"].domain.keys == (b"north",)


def test_the_keys_of_a_tflite_table_are_read_from_its_initializer():
    from tests.tflite_sketch import Sketch, schema
    from tests.tflite_sketch import table as options

    def handle(sketch):
        kinds = options("HashtableOptions", tableId=3, keyDtype=schema.TensorType.STRING)
        return sketch.op("HASHTABLE", [], sketch.tensor("table", [1], "resource"), kinds)

    main = Sketch()
    setup = Sketch(main)
    packed = np.frombuffer(np.array([2, 16, 18, 21], "<i4").tobytes() + b"nosea", np.uint8)
    keys, values = setup.constant("k", packed, shape=[2], dtype="string"), setup.constant("v", np.arange(2))
    setup.op("HASHTABLE_IMPORT", [handle(setup), keys, values], None)
    main.op("CALL_ONCE", [], None, options("CallOnceOptions", initSubgraphIndex=1))
    x, y = main.tensor("x", [4], "string"), main.tensor("y", [4], "int64")
    main.op("HASHTABLE_FIND", [handle(main), x, main.constant("default", np.array([-1]))], y)
    model = open_model(main.content([x], [y], called=[setup.subgraph([], [])]))
    assert choose_interface(model, Options()).specs["x"].domain.keys == (b"no", b"sea")


@pytest.mark.parametrize("steps", [7, "steps"])
def test_lengths_reach_from_one_to_the_whole_sequence(steps):
    constants = [numpy_helper.from_array(weights(1, 9, 3), name) for name in "wr"]
    node = helper.make_node("GRU", ["x", "w", "r", "", "n"], ["y"], hidden_size=3)
    model = onnx_of([node], {"x": (TensorProto.FLOAT, [steps, 5, 3]), "n": (TensorProto.INT32, [5])}, constants)
    found = drawn(model)
    assert set(values_of(found, "n", main=True)) == set(range(1, len(found[0].values["x"]) + 1))


@pytest.mark.parametrize("name", NAMES)
def test_a_saved_models_vocabulary_gives_the_keys(name):
    specs = choose_interface(open_model(SAVED_MODELS / name), Options()).specs.values()
    assert {b"ant", b"bee", b"cat"} <= set(next(spec for spec in specs if spec.dtype is DType.string).domain.keys)


def test_a_change_to_the_text_that_is_compared_is_a_difference():
    def model(word):
        return model_of(
            lambda g, x: g.Cast(g.Equal(g.Identity(x), np.array(word, object)), DstT="float32"), dtype="string"
        )

    assert compare_models(model(b"north"), model(b"North"), Options(samples=8)).verdict == "different"


@pytest.mark.parametrize(("is_sensitive", "verdict"), [(1, "equivalent"), (0, "different")])
def test_a_stop_word_is_also_tried_in_the_other_case(is_sensitive, verdict):
    def model(is_sensitive):
        node = f'y = StringNormalizer<stopwords=["the"], is_case_sensitive={is_sensitive}, locale="C">(x)'
        return written("(string[n] x) => (string[m] y)", node)

    assert judged(model(1), model(is_sensitive), samples=None).verdict == verdict
