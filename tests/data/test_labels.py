"""The accuracy of both models on the user's labels."""

import json
from pathlib import Path

import numpy as np
import pytest

import graphcheck
from graphcheck import GraphcheckError, Verdict
from graphcheck.cli import main
from graphcheck.report import json_report
from tests.data.models import WEIGHTS, classifier, onnx_model, rows

X = rows(40, 4)
OTHER = WEIGHTS + rows(4, 6, seed=9)
LABELS = np.where(np.arange(40) < 30, (X @ WEIGHTS).argmax(1), (X @ WEIGHTS).argmin(1))
"""The sound model gets three in four, and the others are its last guess."""


def accuracy(weights, k=1):
    return float((np.argsort(-(X @ weights), 1)[:, :k] == LABELS[:, None]).any(1).mean())


def saved(name, save):
    def write():
        save(name)
        return {"data": X, "labels": name}

    return write


def in_a_folder():
    for at in range(20):
        np.save(f"{at}.npy", X[2 * at : 2 * at + 2])
    np.save("labels.npy", LABELS)
    return {"data": ".", "labels": "labels.npy"}


def named_files():
    np.save("x.npy", X), np.save("class.npy", LABELS)
    return {"data": ".", "labels": "class"}


FORMS = {
    "array": lambda: {"data": X, "labels": LABELS},
    "list": lambda: {"data": list(X), "labels": LABELS.tolist()},
    "batches": lambda: {"data": iter([X[:7], X[7:]]), "labels": iter([LABELS[:7], LABELS[7:]])},
    "one-hot": lambda: {"data": list(X), "labels": np.eye(6)[LABELS]},
    "by output": lambda: {"data": X, "labels": {"y:0": LABELS}},
    "key": lambda: {"data": ({"x": x, "y": y} for x, y in zip(X, LABELS, strict=True)), "labels": "y"},
    "npy": saved("labels.npy", lambda name: np.save(name, LABELS[:, None])),
    "npz": saved("labels.npz", lambda name: np.savez(name, y=LABELS)),
    "savetxt": saved("labels.txt", lambda name: np.savetxt(name, LABELS)),
    "spreadsheet": saved(
        "labels.csv", lambda name: Path(name).write_text("".join(f'"{n}",\r\n' for n in LABELS) + "\r\n", "utf-8-sig")
    ),
    "in the folder": in_a_folder,
    "named files": named_files,
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("weights", "verdict"), [(WEIGHTS, Verdict.EQUIVALENT), (OTHER, Verdict.DIFFERENT)])
def test_both_models_are_scored_on_all_the_data_whatever_the_verdict(form, weights, verdict):
    result = graphcheck.compare(classifier(), classifier(weights=weights), **FORMS[form]())
    [found] = result.label_accuracy
    assert (result.verdict, found.output, found.labels) == (verdict, "y", 40)
    assert (found.before, found.after) == (0.75, accuracy(weights))
    assert (found.before_top5, found.after_top5) == (0.75, accuracy(weights, 5))


@pytest.mark.parametrize(
    ("output", "body", "labels"),
    [
        ("int64[N] y", "y = ArgMax<axis=1, keepdims=0>(h)", LABELS),
        ("float[N,6,1,1] y", "axes = Constant<value_ints=[2,3]>() y = Unsqueeze(h, axes)", LABELS),
        (
            "float[N] y",
            "at = Constant<value_int=0>() one = Gather<axis=1>(h, at) y = Sigmoid(one)",
            ((X @ WEIGHTS)[:, 0] > 0) ^ (np.arange(40) >= 30),
        ),
    ],
)
def test_classes_channels_and_single_scores(output, body, labels):
    before, after = (
        onnx_model(f"(float[N,4] x) => ({output}) {{h = MatMul(x, w) {body}}}", w=w) for w in (WEIGHTS, -WEIGHTS)
    )
    [found] = graphcheck.compare(before, after, data=X, labels=labels).label_accuracy
    assert (found.before, found.after) == (0.75, 0.25)


def test_negative_labels_are_left_out_and_equal_scores_earn_nothing():
    labels = np.where((np.arange(40) < 30) & (LABELS > 0), LABELS, -100)
    [found] = graphcheck.compare(classifier(), classifier(weights=0 * WEIGHTS), data=X, labels=labels).label_accuracy
    assert (found.labels, found.before, found.after) == ((labels >= 0).sum(), 1, 0)


@pytest.mark.parametrize(
    "pipeline", ["fold_old_batch_norms", "obfuscate_names", "obfuscate_names quantize_weights(minimum_size=1)"]
)
@pytest.mark.parametrize("labels", [LABELS, {"y": LABELS}])
def test_a_pipeline_is_scored_from_end_to_end(pipeline, labels):
    [found] = graphcheck.compare(classifier(), pipeline, data=iter([X]), labels=labels).label_accuracy
    last = graphcheck.run(graphcheck.transform(classifier(), pipeline, verify=False), X)["y"]
    assert (found.before, found.after) == (0.75, (last.argmax(1) == LABELS).mean())


def test_an_after_of_another_shape_keeps_its_verdict_and_is_not_scored():
    result = graphcheck.compare(classifier(), classifier(weights=WEIGHTS[:, :5]), data=X, labels=LABELS)
    assert (result.verdict, result.label_accuracy) == (Verdict.DIFFERENT, ())
    assert "the accuracy on the labels was not measured" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": LABELS[:39]}, "40 answers on the data, for 39 labels"),
        ({"labels": np.tile(LABELS, 2)}, "40 answers on the data, for 80 labels"),
        ({"labels": LABELS + 1}, "classes 0 to 5, and one label is 6"),
        ({"labels": LABELS + 0.5}, "must be the numbers of classes"),
        ({"labels": ["cat"] * 40}, "must be the numbers of classes"),
        ({"labels": []}, "for 0 labels"),
        ({"labels": {"dense": LABELS}}, "labels are given for 'dense', but the outputs are 'y'"),
        ({"labels": "lable", "data": {"x": X, "label": LABELS}}, "no 'lable' to take the labels from; did you mean"),
        ({"labels": "x", "data": {"x": X}}, "nothing but the labels"),
        ({"labels": "header.csv"}, r"header\.csv: line 1 is 'label'"),
        ({"labels": LABELS, "data": None}, "give --data as well"),
    ],
)
def test_labels_that_do_not_fit_are_an_error(options, message):
    Path("header.csv").write_text("label\n1\n")
    with pytest.raises(GraphcheckError, match=message):
        graphcheck.compare(classifier(), classifier(), **{"data": X, **options})


def test_each_report_has_both_figures():
    graphcheck.save(classifier(), "a.pb"), graphcheck.save(classifier(weights=OTHER), "b.pb")
    np.savez("test.npz", x=X, label=LABELS)
    reports = [f"--report=report.{kind}" for kind in ("txt", "md", "html", "json")]
    assert main(["compare", "a.pb", "b.pb", "--data=test.npz", "--labels=label", *reports]) == 1
    for kind in ("txt", "md", "html"):
        text = Path(f"report.{kind}").read_text(encoding="utf-8").partition("Accuracy on the labels")[2]
        assert all(words in text for words in ("75.00%", f"{accuracy(OTHER):.2%}", "--labels=label"))
    text = Path("report.json").read_text()
    assert json.loads(text)["version"] == 1
    assert json_report.parse(text).entries[0].result.label_accuracy[0].after == accuracy(OTHER)


def test_channels_come_first_where_the_labels_say_so_although_the_width_is_as_long():
    model, x = onnx_model("(float[N,3,5,3] x) => (float[N,3,5,3] y) {y = Identity(x)}"), rows(2, 3, 5, 3)
    for axis in (1, 3):
        assert graphcheck.compare(model, model, data=x, labels=x.argmax(axis)).label_accuracy[0].before == 1


def test_text_labels_do_not_fit_numbered_classes():
    model = onnx_model("(float[N,4] x) => (int64[N] y) {y = ArgMax<axis=1, keepdims=0>(x)}")
    with pytest.raises(GraphcheckError, match="one of them is text"):
        graphcheck.compare(model, model, data=X, labels=np.array(["cat"] * len(X)))
