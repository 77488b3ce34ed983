"""A pass of your own, checked on one graph and then on fuzzed variations of it.

pytest examples/own_pass.py
"""

import graphcheck


@graphcheck.rule(roots={"Relu"}, fidelity="exact")
def drop_second_relu(node, rw):
    """Relu(Relu(x)) -> Relu(x)."""
    return rw.producer(node.inputs[0], "Relu").name


def two_relus():
    g = graphcheck.GraphBuilder()
    return g.build(y=g.Neg(g.Relu(g.Relu(g.input("x", (None, 3))))))


def test_on_one_graph(graph_equivalence):
    assert graphcheck.transform(two_relus(), drop_second_relu, verify=False).compute_ops() == ["Relu", "Neg"]
    graph_equivalence(two_relus(), drop_second_relu)


def test_on_variations():
    graphcheck.assert_sound(drop_second_relu, two_relus(), examples=20)
