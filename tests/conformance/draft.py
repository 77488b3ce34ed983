"""Drawing one example. Every choice comes from one source of integers: Hypothesis, or a seeded generator."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from graphcheck.formats import graphdef
from graphcheck.ir import FLOATS, INTEGERS, DType, Graph, GraphBuilder, ShapeAttr, canonical, is_float
from graphcheck.ir.cutting import prune
from graphcheck.ir.dtypes import COMPLEX, as_array
from graphcheck.ir.graph import PRODUCER
from graphcheck.ir.signatures import signature_of

REAL = FLOATS | INTEGERS
NUMBERS = REAL | COMPLEX
PLAIN = NUMBERS | {DType.bool, DType.string}
WIDE_FLOATS = (DType.float32, DType.float64)
INDICES = (DType.int32, DType.int64)
_WORDS = (b"", b"a", b"Ab", b"cat", b" two words ", b"a,b,,c", "\N{GREEK CAPITAL LETTER OMEGA}mega".encode())


@dataclass
class Example:
    graph: Graph
    feeds: dict
    fetches: list
    stand_in: "Example | None" = None
    """What TensorFlow runs instead, where it has no plain CPU kernel for the example itself."""

    def __repr__(self):
        nodes = [
            f"{node.name} = {node.literal.array.tolist()}"
            if node.literal
            else f"{node.name} = {node.op}({', '.join(node.inputs)}) {dict(node.attrs)}"
            for node in self.graph
        ]
        return "\n".join([*nodes[:40], *(f"{name} is fed {value!r}" for name, value in self.feeds.items())])

    def declaring(self, shapes):
        """The graph, with these shapes on its placeholders."""
        declared = {name: self.graph[name].with_attrs(shape=ShapeAttr(shape)) for name, shape in shapes.items()}
        return self.graph.but(nodes={**self.graph.nodes, **declared})


@cache
def _kernel_dtypes(op, attribute):
    """The types that the signature allows and that TensorFlow has a CPU kernel for."""
    from tensorflow.python.framework.kernels import get_registered_kernels_for_op

    found = set()
    for kernel in get_registered_kernels_for_op(op).kernel:
        if kernel.device_type == "CPU":
            listed = [each.allowed_values.list.type for each in kernel.constraint if each.name == attribute]
            found |= {dtype for dtype in DType if not listed or dtype.value in listed[0]}
    return found & set(signature_of(op).attrs[attribute].allowed or DType)


class Draft(GraphBuilder):
    def __init__(self, integer, tf):
        super().__init__()
        self.integer = integer
        """integer(low, high) draws from both ends inclusive."""
        self.tf = tf
        self.rng = np.random.default_rng(integer(0, 2**32))
        """For the contents of tensors."""
        self.feeds = {}
        self.producer = PRODUCER
        """The graph's version. TensorFlow runs a retired op only in a graph from before it was retired."""

    def choice(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def flag(self):
        return self.choice(False, True)

    def rarely(self):
        return self.integer(0, 7) == 5

    def integers(self, low, high, count):
        return [self.integer(low, high) for _ in range(count)]

    def permutation(self, count):
        return self.rng.permutation(count).tolist()

    def axis(self, rank):
        """Counted from either end, and rarely out of range."""
        return rank if self.rarely() or not rank else self.integer(-rank, rank - 1)

    def shape(self, least_rank=0, most_rank=4, *, least=1, most=4, empty=False):
        """With `empty`, a size is now and then 0."""
        sizes = self.integers(least, most, self.integer(least_rank, most_rank))
        if empty and sizes and self.rarely():
            sizes[self.integer(0, len(sizes) - 1)] = 0
        return tuple(sizes)

    def dtype_for(self, op, among=PLAIN, attribute="T"):
        """One of the types `among` that TensorFlow can run the op in."""
        return self.choice(*sorted(_kernel_dtypes(op, attribute) & set(among), key=lambda dtype: dtype.value))

    def array(self, shape, dtype=DType.float32, low=None, high=None):
        """Uniform noise. Floats default to [-3, 3], and integers to the whole range of their type."""
        kind = DType.of(dtype).numpy
        if kind.kind == "O":
            return np.array(np.array(_WORDS, object)[self.rng.integers(len(_WORDS), size=shape)], object)
        if kind.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if kind.kind in "iu":
            limits = np.iinfo(kind)
            low, high = limits.min if low is None else max(low, limits.min), limits.max if high is None else high
            return self.rng.integers(low, high, shape, kind, endpoint=True)
        real, imaginary = self.rng.uniform(-3 if low is None else low, 3 if high is None else high, (2, *shape))
        return np.asarray(real if is_float(kind) else real + 1j * imaginary).astype(kind)

    def feed(self, value, dtype=None):
        """A placeholder that is fed `value`."""
        array = as_array(value, dtype and DType.of(dtype))
        name = self.input(f"input_{len(self.feeds)}", array.shape, dtype or array.dtype)
        self.feeds[name] = array
        return name

    def tensor(self, shape, dtype=DType.float32, low=None, high=None):
        return self.feed(self.array(shape, dtype, low, high), dtype)

    def indices(self, values, dtypes=INDICES):
        """Sizes, axes or indices of either width: mostly a constant, and now and then fed."""
        array = np.asarray(values).astype(self.choice(*dtypes).numpy)
        return self.feed(array) if self.rarely() else self.const(array)

    def traced(self, function, *arrays, functional=True):
        """The graph that TensorFlow builds for `function(tf, *placeholders)`, with If and While or Switch and Merge."""
        tf, v1 = self.tf, self.tf.compat.v1
        feeds = {f"input_{index}": as_array(array) for index, array in enumerate(arrays)}
        if not functional:
            v1.disable_control_flow_v2()
        try:
            with tf.Graph().as_default() as graph:
                results = function(tf, *(v1.placeholder(x.dtype, x.shape, name) for name, x in feeds.items()))
        finally:
            v1.enable_control_flow_v2()
        fetches = [canonical(tensor.name) for tensor in tf.nest.flatten(results)]
        return Example(graphdef.from_bytes(graph.as_graph_def().SerializeToString()), feeds, fetches)

    def meaning(self, tensor, spelt_out):
        """An example of `tensor`, for which TensorFlow is asked for `spelt_out`."""
        graph = self.build(tensor, spelt_out)
        ours, theirs = (prune(graph, [each, *self.feeds]) for each in (tensor, spelt_out))
        return Example(ours, self.feeds, [tensor], Example(theirs, self.feeds, [spelt_out]))

    def example(self, case):
        built = case.build(self)
        if isinstance(built, Example):
            return built
        fetches = self.outputs(built) if isinstance(built, str) else list(built)
        return Example(self.build(*fetches).but(producer=self.producer), self.feeds, fetches)
