import threading

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

import graphcheck
from graphcheck import cores
from graphcheck.engines.reference import Interpreter
from graphcheck.ir import GraphBuilder


@pytest.fixture
def threads(monkeypatch):
    return lambda count: monkeypatch.setenv("OMP_NUM_THREADS", str(count))


def blas_threads():
    return min((each["num_threads"] for each in ThreadpoolController().select(user_api="blas").info()), default=0)


def test_a_run_uses_one_blas_thread_and_gives_the_others_back():
    if not blas_threads():
        pytest.skip("this BLAS has no setting for threads")
    g = GraphBuilder()
    graph = g.build(y=g.Neg(g.input("x", ())))
    interpreter = Interpreter(graph, kernels={"y": lambda x: np.float32(blas_threads())})

    with threadpool_limits(2):
        assert interpreter.run({"x": np.zeros((), np.float32)}, ["y"])["y"] == 1
        assert blas_threads() == 2


@pytest.mark.parametrize(
    ("stated", "workers", "expected"), [("", "", 8), ("", "2", 4), ("", "16", 1), (" 3", "2", 3), ("many", "", 8)]
)
def test_xdist_workers_divide_the_cores_unless_a_number_is_stated(monkeypatch, threads, stated, workers, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setenv("PYTEST_XDIST_WORKER_COUNT", workers)
    threads(stated)

    assert cores.usable() == expected


def test_items_run_side_by_side_with_the_callers_error_state(threads):
    threads(2)
    both = threading.Barrier(2, timeout=60)

    def work(item):
        both.wait()
        return item, np.geterr()["over"]

    with np.errstate(over="ignore"):
        assert cores.spread(work, "ab") == [("a", "ignore"), ("b", "ignore")]


def test_work_can_be_spread_again_while_every_thread_is_busy(threads):
    threads(2)

    assert cores.spread(lambda n: sum(cores.spread(abs, range(n))), range(6)) == [0, 0, 1, 3, 6, 10]


def test_an_error_in_another_thread_reaches_the_caller(threads):
    threads(2)
    both, caller = threading.Barrier(2, timeout=60), threading.current_thread()

    def work(_):
        both.wait()
        if threading.current_thread() is not caller:
            raise ValueError("elsewhere")

    with pytest.raises(ValueError, match="elsewhere"):
        cores.spread(work, range(2))


def test_the_number_of_threads_does_not_change_a_bit(threads):
    g, rng = GraphBuilder(), np.random.default_rng(0)
    x = g.input("x", (1, 56, 56, 64))
    for taps in (3, 1):
        x = g.Conv2D(x, rng.standard_normal((taps, taps, 64, 64), np.float32), strides=(1, 1, 1, 1), padding="SAME")
    interpreter, feeds = Interpreter(g.build(y=x)), {"x": rng.standard_normal((1, 56, 56, 64), np.float32)}

    results = set()
    for count in (1, 2, 5):
        threads(count)
        results.add(interpreter.run(feeds, ["y"])["y"].tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(
    ("before_holds", "after_holds", "verdict"),
    [(True, True, "equivalent"), (True, False, "different"), (False, False, "")],
)
def test_models_that_run_side_by_side_are_judged_as_ever(threads, before_holds, after_holds, verdict):
    def model(layer, holds):
        g = GraphBuilder()
        x = layer(g, g.input("x", (200, 200)))
        return g.build(y=g.Identity(x, controls=[g.Assert(g.Equal(g.Size(x), 200**2 * holds), [1])]))

    threads(2)
    pair = model(lambda g, x: g.AddV2(x, x), before_holds), model(lambda g, x: g.Mul(x, 2.0), after_holds)
    if verdict:
        assert graphcheck.compare(*pair, samples=3).verdict == verdict
    else:
        with pytest.raises(graphcheck.GraphcheckError, match="assertion failed"):
            graphcheck.compare(*pair, samples=3)
