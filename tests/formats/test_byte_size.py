import numpy as np
import pytest

from graphcheck.formats import graphdef
from graphcheck.ir import GraphBuilder


@pytest.mark.parametrize("length", [0, 1, 100, 127, 128, 16_370, 16_384, 2**21])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_the_counted_size_is_that_of_the_file(length, dtype):
    g = GraphBuilder()
    text = g.const(np.array([b"text"], object))
    graph = g.build(text, g.const(1.5), y=g.Identity(g.const(np.ones(length, dtype), controls=[text])))
    data = graphdef.to_bytes(graph)

    assert graphdef.byte_size(graph) == graphdef.byte_size(graphdef.from_bytes(data)) == len(data)
