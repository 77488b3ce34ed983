import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from graphcheck.engines.reference import Interpreter
from graphcheck.ir import GraphBuilder


def blas_threads():
    return min((each["num_threads"] for each in ThreadpoolController().select(user_api="blas").info()), default=0)


@pytest.mark.parametrize(("stated", "expected"), [("", 1), ("2", 2)])
def test_a_run_uses_one_blas_thread_unless_the_environment_says_otherwise(monkeypatch, stated, expected):
    if not blas_threads():
        pytest.skip("this BLAS has no setting for threads")
    for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.setenv(variable, stated)
    g = GraphBuilder()
    graph = g.build(y=g.Neg(g.input("x", ())))
    interpreter = Interpreter(graph, kernels={"y": lambda x: np.float32(blas_threads())})

    with threadpool_limits(2):
        assert interpreter.run({"x": np.zeros((), np.float32)}, ["y"])["y"] == expected
        assert blas_threads() == 2
