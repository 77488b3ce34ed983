import pytest

from graphcheck.ir import Graph, GraphBuilder, Node
from graphcheck.ir.flattening import writes_variables
from graphcheck.passes.effects import writes_state


@pytest.fixture
def graph() -> Graph:
    g = GraphBuilder()
    return g.build(g.input("x", (1,)))


@pytest.mark.parametrize(
    ("op", "writes"),
    [
        ("AssignAdd", True),
        ("ScatterNdUpdate", True),
        ("SparseApplyAdagrad", True),
        ("StridedSliceAssign", True),
        ("ResourceSparseApplyAdagrad", True),
        ("ScatterNd", False),
        ("ScatterNdNonAliasingAdd", False),
    ],
)
def test_passes_and_flattening_agree_on_what_writes_a_variable(graph, op, writes):
    node = Node("node", op, ("x",))
    assert writes_state(node) == writes_variables(graph, node) == writes
