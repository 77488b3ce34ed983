"""The examples of docs/fuzzing.md, run in order."""

import re
from pathlib import Path

import pytest

from graphcheck.passes import registry

PAGE = Path(__file__).parents[2].joinpath("docs/fuzzing.md").read_text(encoding="utf-8")


@pytest.fixture
def namespace():
    yield {"__name__": "reader"}
    registry._passes.pop("relu_first", None)


def test_from_a_pass_to_a_counterexample(namespace, tmp_path):
    def run(code, name):
        # Hypothesis reads the source of a test.
        tmp_path.joinpath(name).write_text(code, encoding="utf-8")
        exec(compile(code, tmp_path / name, "exec"), namespace)

    wrong, test, guarded, own_property = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (shown,) = re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)
    run(wrong + test, "wrong.py")
    with pytest.raises(AssertionError, match="wrong result, on 4 nodes") as failure:
        namespace["test_relu_first"]()
    for report in (shown, str(failure.value)):
        with pytest.raises(AssertionError, match="DIFFERENT"):
            exec(report[report.index("import graphcheck") :], {})
    run(guarded + own_property, "guarded.py")
    namespace["test_relu_first"]()
    namespace["test_deploy_adds_no_ops"]()
