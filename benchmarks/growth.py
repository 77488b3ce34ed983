"""Times each stage on one large graph: python -m benchmarks.growth chain|fan_out NODES. Prints CPU seconds as JSON."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import networks
from graphcheck.cli import collect_rarely
from graphcheck.engines.loading import open_model
from graphcheck.formats import graphdef
from graphcheck.ir import execution_order
from graphcheck.passes.pipeline import run_pipeline
from graphcheck.verify.comparison import compare_models, diff_models
from graphcheck.verify.options import Options


def main(shape: str, nodes: str) -> None:
    collect_rarely()
    seconds = {}

    @contextmanager
    def timed(stage: str) -> Iterator[None]:
        start = time.process_time()
        yield
        seconds[stage] = time.process_time() - start

    data = graphdef.to_bytes(getattr(networks, shape)(int(nodes)))
    with timed("load"):
        before = after = graphdef.from_bytes(data).but(inputs=("image",), outputs=("logits",))
    with timed("sort"):
        execution_order(before, before.outputs, before.inputs)
    with timed("deploy"):
        for applied in run_pipeline("deploy", before):
            after = applied.graph
    with timed("prove"):
        proof = diff_models(open_model(before), open_model(after), Options())
    with timed("compare"):
        result = compare_models(open_model(before), open_model(after), Options(samples=2))
    if not (result.equivalent and proof.proved):
        sys.exit(f"{result.reason}; {proof.reason}")
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
