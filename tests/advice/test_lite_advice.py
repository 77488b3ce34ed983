"""The list for TFLite, given to its own debugger."""

import numpy as np
import pytest

from benchmarks import outliers
from graphcheck.engines.loading import open_model
from graphcheck.verify.options import Budget, Options
from graphcheck.workflows.advising import advised


@pytest.mark.filterwarnings("ignore")
def test_the_debugger_gives_what_the_advice_measured(tf, tmp_path):
    from benchmarks import lite_outliers as lite

    inputs = outliers.examples("dense", 64, 1)
    saved = lite.save_as_keras(model := outliers.classifier("dense", 4, 0, channels=[1]), tmp_path / "saved")
    after = lite.converted(saved, tmp_path / "int8.tflite", inputs)
    advice = advised(open_model(saved), open_model(after), Options(data={"x": inputs}, budget=Budget(min_snr_db=25)))
    logits = outliers.run(model, inputs)
    expected = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    got = lite.run(lite.converted(saved, tmp_path / "mixed.tflite", inputs, advice.kept), inputs)

    assert advice.option == "denylisted_nodes"
    assert [name.split("/")[1] for name in advice.kept] == ["layer1", "layer2"]
    error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    assert error == pytest.approx(advice.mixtures[advice.chosen].accuracy[0].error, rel=0.05)
