"""`deploy` must hold, and leave no batch norm after a convolution: python .ci/deployments.py SAVED_MODEL ...

It looks for batch norms in its own way, since the pipeline's account of them is part of what is checked.
"""

import sys

import graphcheck

CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv")
ON_THE_WAY = ("BiasAdd", "Add", "AddV2", "Squeeze", "Reshape", "Transpose", "BatchToSpaceND", "Identity")


def biases_since_a_convolution(node, graph, biases=0):
    """None if the node follows no convolution."""
    source = next(graph[tensor] for tensor in node.inputs if graph[tensor].op != "Const")
    if source.op.startswith(CONVOLUTIONS):
        return biases
    if source.op in ON_THE_WAY and takes_one_tensor(source, graph):
        return biases_since_a_convolution(source, graph, biases + ("Add" in source.op))
    return None


def takes_one_tensor(node, graph):
    return sum(graph[tensor].op != "Const" for tensor in node.inputs) == 1


def is_left_over(node, graph):
    """A call that could hide one, a scale or batch norm after a convolution, or a second bias."""
    if node.op.endswith("PartitionedCall"):
        return True
    is_scale = node.op == "Mul" or "BatchNorm" in node.op
    if not (is_scale or "Add" in node.op) or not takes_one_tensor(node, graph):
        return False
    biases = biases_since_a_convolution(node, graph)
    return biases is not None and (is_scale or biases > 0)


def main(paths):
    convolutions, failures = 0, 0
    for path in paths:
        graph = graphcheck.transform(path, "deploy")  # It raises unless every step is shown to hold.
        convolutions += sum(node.op.startswith(CONVOLUTIONS) for node in graph)
        if left := [node.name for node in graph if is_left_over(node, graph)]:
            print(f"{path}: deploy left {left}")
            failures += 1
    print(f"deploy: {len(paths) - failures} of {len(paths)} models hold, with {convolutions} convolutions in all")
    return 1 if failures or not convolutions else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
