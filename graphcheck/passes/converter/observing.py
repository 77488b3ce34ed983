"""What the passes that calibrate share: runs on the user's data."""

from collections.abc import Iterable, Iterator

from graphcheck.engines.reference import Interpreter, Session
from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, Graph, Node, execution_order
from graphcheck.passes.job import Job


def running(graph: Graph, job: Job) -> list[Node]:
    return execution_order(graph, job.wanted(graph), job.inputs)


def runs(graph: Graph, job: Job, tensors: Iterable[str]) -> Iterator[dict[str, Array]]:
    """Those tensors on each sample."""
    fetches = list(dict.fromkeys(tensors))
    if fetches and not job.data:
        raise GraphcheckError(f"{job.pass_name} needs real inputs to calibrate on; give them with --data FILE.npz")
    interpreter, session = Interpreter(graph), Session(log=lambda line: None)
    for sample in job.data if fetches else ():
        yield interpreter.run(sample, fetches, session=session)


def observed(graph: Graph, job: Job, tensors: Iterable[str]) -> Iterator[tuple[str, Array]]:
    return (each for values in runs(graph, job, tensors) for each in values.items())
