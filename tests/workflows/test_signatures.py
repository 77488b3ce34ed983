"""Files with several signatures, and signatures whose keys and tensors part ways."""

import numpy as np
import pytest

import graphcheck
from graphcheck.verify.options import Options
from graphcheck.workflows.convert_lite import LiteSettings, convert_to_tflite
from tests.tflite_sketch import Sketch, flatbuffers, schema, table

SHAPE = [2, 3]


def scaled(factor):
    return lambda s, x: s.op(
        "MUL", [x, s.constant("factor", np.float32([factor]))], s.tensor("y", SHAPE), table("MulOptions")
    )


def capped(limit):
    return lambda s, x: s.op("MINIMUM", [x, s.constant("limit", np.float32([limit]))], s.tensor("y", SHAPE))


def handle(s):
    return s.op("VAR_HANDLE", [], s.tensor("handle", [], "resource"), table("VarHandleOptions", sharedName="memory"))


def stores(factor):
    def body(s, x):
        s.op("ASSIGN_VARIABLE", [handle(s), scaled(factor)(s, x)], None)
        return s.op("NEG", [x], s.tensor("echo", SHAPE))

    return body


def recalls(factor):
    def body(s, x):
        held = s.op("READ_VARIABLE", [handle(s)], s.tensor("held", SHAPE))
        return s.op("ADD", [scaled(factor)(s, held), x], s.tensor("sum", SHAPE), table("AddOptions"))

    return body


def lite(*, keys=("x", "y"), tensor="x", with_memory=False, **bodies):
    root, subgraphs, signatures = Sketch(), [], []
    for index, (name, body) in enumerate(bodies.items()):
        s = Sketch(root) if index else root
        if with_memory:
            s.op("CALL_ONCE", [], None, table("CallOnceOptions", initSubgraphIndex=len(bodies)))
        x = s.tensor(tensor, SHAPE)
        y = body(s, x)
        inputs, outputs = ([table("TensorMap", name=key, tensorIndex=at)] for key, at in zip(keys, (x, y), strict=True))
        signatures.append(table("SignatureDef", signatureKey=name, subgraphIndex=index, inputs=inputs, outputs=outputs))
        subgraphs.append(s.subgraph([x], [y]))
    if with_memory:
        s = Sketch(root)
        s.op("ASSIGN_VARIABLE", [handle(s), s.constant("zeros", np.zeros(SHAPE, np.float32))], None)
        subgraphs.append(s.subgraph([], []))
    return root.content(subgraphs[0].inputs, subgraphs[0].outputs, signatures, subgraphs[1:])


def two(second=3.0):
    return lite(serving_default=scaled(2), embed=scaled(second))


@pytest.mark.parametrize("check", [graphcheck.compare, graphcheck.diff])
def test_every_signature_is_proved(check):
    result = check(two(), two())
    assert result.proved
    assert "'serving_default'" in result.reason
    assert "'embed'" in result.reason


def test_a_fault_in_the_second_signature_is_found_and_named():
    result = graphcheck.compare(two(), two(3.01))
    assert (result.verdict, result.proved) == ("different", False)
    assert result.reason.startswith("in the signature 'embed', ")
    assert graphcheck.diff(two(), two(3.01)).verdict == "inconclusive"


def test_a_chosen_signature_or_chosen_tensors_leave_the_others_out():
    assert graphcheck.compare(two(), two(4), signature="serving_default").proved
    result = graphcheck.compare(two(), two(4), outputs=["y"])
    assert result.equivalent
    assert any("'embed' was not compared" in note for note in result.notes)


@pytest.mark.parametrize("kept", ["serving_default", "embed"])
def test_a_lost_signature_is_a_difference(kept):
    result = graphcheck.compare(two(), lite(**{kept: scaled({"serving_default": 2, "embed": 3}[kept])}))
    (lost,) = {"serving_default", "embed"} - {kept}
    assert result.verdict == "different"
    assert f"has lost the signature {lost!r}" in result.reason


def test_a_new_signature_and_another_name_for_the_only_one_are_no_difference():
    assert graphcheck.compare(lite(embed=scaled(3)), two()).proved
    assert graphcheck.compare(lite(embed=scaled(3)), lite(serving_default=scaled(3))).proved


def test_signatures_go_by_name_and_not_by_order():
    before = lite(first=scaled(2), second=scaled(3))
    assert graphcheck.compare(before, lite(second=scaled(3), first=scaled(2))).proved
    assert graphcheck.compare(before, lite(second=scaled(2), first=scaled(3))).verdict == "different"


def test_a_tensor_may_be_renamed_but_a_key_may_not():
    before = lite(call=scaled(2), tensor="serving_x")
    assert graphcheck.compare(before, lite(call=scaled(2), tensor="other")).proved
    result = graphcheck.compare(before, lite(call=scaled(2), tensor="serving_x", keys=("z", "y")))
    assert result.verdict == "different"
    assert "has lost the input 'x'; its inputs are 'z'" in result.reason


@pytest.mark.parametrize("order", [("write", "read"), ("read", "write")])
def test_what_one_signature_stores_for_another_is_compared(order):
    def model(stored, recalled):
        bodies = {"write": stores(stored), "read": recalls(recalled)}
        return lite(with_memory=True, **{name: bodies[name] for name in order})

    assert graphcheck.compare(model(1, 2), model(2, 1), samples=4).equivalent
    result = graphcheck.compare(model(1, 2), model(-1, 2), samples=4)
    assert result.verdict == "different"
    assert "called in turn" in result.reason
    assert not graphcheck.diff(model(1, 2), model(-1, 2)).proved


def test_a_range_holds_for_the_same_input_of_every_signature():
    before, after = (lite(serving_default=scaled(2), embed=capped(limit)) for limit in (1, 1.5))
    assert graphcheck.compare(before, after).verdict == "different"
    assert graphcheck.compare(before, after, ranges={"x": (-1, 0.5)}).equivalent


@pytest.mark.parametrize("tag", [lambda row: ("embed", row), lambda row: row], ids=["named", "for any"])
def test_data_reaches_the_second_signature(tag):
    before, after = (lite(serving_default=scaled(2), embed=capped(limit)) for limit in (1, 1.5))
    rows = np.random.default_rng(0).uniform(-0.2, 0.2, (4, *SHAPE)).astype(np.float32)
    assert graphcheck.compare(before, after, data=[tag({"x": row}) for row in rows], search=0).equivalent
    rows[2, 0, 0] = 1.2
    assert graphcheck.compare(before, after, data=[tag({"x": row}) for row in rows], search=0).verdict == "different"


def test_a_signature_that_cannot_run_is_not_passed():
    def custom(s, x):
        return s.op("CUSTOM", [x], s.tensor("y", SHAPE), custom="FlexSave")

    before, after = (lite(serving_default=scaled(2), save=custom) for _ in range(2))
    result = graphcheck.compare(before, after)
    assert result.verdict == "inconclusive"
    assert result.reason.startswith("in the signature 'save', ")
    assert "--signature" in result.reason
    assert graphcheck.compare(before, after, signature="serving_default").equivalent


def export(tf, folder, stored=1.0, names=("read", "write")):
    module, spec = tf.Module(), [tf.TensorSpec(SHAPE, name="x")]
    module.memory = tf.Variable(tf.zeros(SHAPE))

    def write(x):
        module.memory.assign(x * stored)
        return {"y": -x}

    bodies = {"read": lambda x: {"y": module.memory + x}, "write": write}
    bodies |= dict.fromkeys(["serve", "serving_default"], lambda x: {"y": tf.tanh(x)})
    tf.saved_model.save(module, str(folder), {name: tf.function(bodies[name], spec) for name in names})
    return folder


def converted(tf, folder, **options):
    return tf.lite.TFLiteConverter.from_saved_model(str(folder), **options).convert()


def test_a_saved_model_with_shared_state_against_its_conversion(tf, tmp_path):
    sound, faulty = export(tf, tmp_path / "sound"), export(tf, tmp_path / "faulty", stored=1.01)
    assert graphcheck.compare(sound, converted(tf, sound), samples=4).equivalent
    for after in (faulty, converted(tf, faulty)):
        result = graphcheck.compare(sound, after, samples=4)
        assert (result.verdict, "called in turn" in result.reason) == ("different", True)


def test_a_converter_may_leave_out_a_copy_of_the_default_signature_but_no_other(tf, tmp_path):
    for other, verdict in (("serve", "equivalent"), ("read", "different")):
        folder = export(tf, tmp_path / other, names=("serving_default", other))
        assert graphcheck.compare(folder, converted(tf, folder, signature_keys=["serving_default"])).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1, "equivalent"), (1.2, "different")])
def test_a_reset_does_not_hide_what_another_signature_stores(factor, verdict):
    def model(factor):
        return lite(decode=recalls(1), prefill=stores(factor), reset=stores(0), with_memory=True)

    assert graphcheck.compare(model(1), model(factor)).verdict == verdict


@pytest.fixture
def two_heads(tf, tmp_path):
    function = tf.function(lambda x: {"a": tf.tanh(x), "b": -x}, [tf.TensorSpec(SHAPE, name="x")])
    tf.saved_model.save(tf.Module(), str(tmp_path / "saved"), function)
    return tmp_path / "saved"


def with_edited_outputs(saved, edit, **settings):
    out = saved.with_suffix(".tflite")
    convert_to_tflite(saved, out, Options(samples=2), LiteSettings(**settings))
    model = schema.ModelT.InitFromPackedBuf(out.read_bytes())
    edit(model.signatureDefs[0].outputs)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize("port", [b"", b":0"])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(("swaps", "verdict"), [(False, "equivalent"), (True, "different")])
def test_a_signature_that_lists_the_tensors_must_not_swap_them(two_heads, port, direction, swaps, verdict):
    def edit(outputs):
        first, second = outputs
        for each in outputs:
            each.name += b"" if b":" in each.name else port
        if swaps:
            first.tensorIndex, second.tensorIndex = second.tensorIndex, first.tensorIndex

    assert graphcheck.compare(*(two_heads, with_edited_outputs(two_heads, edit))[::direction]).verdict == verdict


@pytest.mark.parametrize("keep_signatures", [True, False])
def test_a_converted_signature_must_not_lose_a_key(two_heads, keep_signatures):
    result = graphcheck.compare(two_heads, with_edited_outputs(two_heads, list.pop, keep_signatures=keep_signatures))
    assert result.verdict == "different"
    assert "has lost the output" in result.reason
