import numpy as np
import pytest

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.loading import open_model
from graphcheck.fidelity import ANNOTATION, ROUNDING
from graphcheck.ir import Range
from graphcheck.passes.driver import apply
from graphcheck.passes.registry import Pass
from graphcheck.steps import check_step
from graphcheck.verify.comparison import compare_models
from graphcheck.verify.diagnose.reproducer import write_reproducer
from graphcheck.verify.diagnose.symptoms import looks_like
from graphcheck.verify.options import Options
from graphcheck.workflows.data_sources import load_data
from tests.verify.nets import compared, edited, mlp, normal, transformed

IMAGE = normal(2, 8, 8, 4)


@pytest.mark.parametrize(
    ("got", "description"),
    [
        (IMAGE * 1.2, "a constant factor of 1.2"),
        (IMAGE + 0.5, "a constant offset of 0.5"),
        (IMAGE.transpose(0, 2, 1, 3), "a transposition with the axes [0, 2, 1, 3]"),
        (np.minimum(IMAGE, 1), "saturation: AFTER cuts off values above 1"),
        (IMAGE * [1, 1, 0, 1], "one channel: index 2 of axis 3"),
        (
            np.pad(IMAGE[:, 1:-1, 1:-1], [(0, 0), (1, 1), (1, 1), (0, 0)]),
            "the borders only: the outer 1 of axes 1 and 2",
        ),
        (np.add(IMAGE, [1, -1, 2, -2]), "an offset for each channel of axis 3, like a wrong or missing bias"),
        (normal(2, 8, 8, 4, seed=1), ""),
    ],
)
def test_a_plain_difference_is_described(got, description):
    assert looks_like(IMAGE, got) == description


@pytest.mark.parametrize("recipe", ["obfuscate_names", "quantize_weights(minimum_size=16) obfuscate_names"])
def test_the_reproducer_holds_one_layer_and_still_fails(recipe, tmp_path):
    wrong = transformed(edited(mlp(), "fc3/weights", lambda w: w * 1.1), recipe)
    written = write_reproducer(compared(mlp(), wrong), GraphModel(mlp()), GraphModel(wrong), tmp_path)
    before, after = open_model(written.before), open_model(written.after)
    assert before.graph.compute_ops() == ["MatMul"]
    again = compare_models(before, after, Options(data=load_data(written.data)))
    assert again.divergence.before.name == "fc3/MatMul"


def test_the_one_harmful_application_of_a_rule_is_named():
    def leaky(node, rw):
        return rw.LeakyRelu(node.inputs[0], alpha=0.01 if node.name == "fc2/Relu" else 0)

    result = check_step(apply(Pass("leaky", leaky, ROUNDING, frozenset({"Relu"})), mlp()), Options())
    assert "leaky rewrote 'fc2/Relu' (application 2 of 3)" in result.reason
    assert result.divergence.after.rewrite == "leaky"


def test_an_untrue_annotation_fails_its_postcondition():
    def outside(graph, values):
        return [name for name, note in graph.annotations.items() if values[name].max() > note.range.high]

    def bounded_by(high):
        def annotate(node, rw):
            rw.annotate(node.name, range=Range(0, high))

        return apply(Pass("bound", annotate, ANNOTATION, frozenset({"Relu"}), postcondition=outside), mlp())

    assert check_step(bounded_by(1000), Options()).equivalent
    assert "recorded something untrue: fc1/Relu" in check_step(bounded_by(0.1), Options()).reason
