"""Drawing small models in each format, and holding the normal form of each to what its runtime gives."""

from random import Random
from unittest.mock import patch

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphcheck.engines.loading import open_model
from graphcheck.errors import GraphcheckError
from graphcheck.ir import DType
from graphcheck.proof.question import End, Input, Question
from graphcheck.proof.rules import Rules
from graphcheck.proof.terms import Table
from tests.conformance.draft import PLAIN, Draft, Example
from tests.proof.evaluation import Evaluation, Opaque
from tests.proof.plain import run
from tests.tflite_sketch import Sketch, schema, table

DRAWS, _MOST_TRIED = 8, 150


class Cases(dict):
    """For each op, the functions `(draft, op)` that draw a use of it."""

    def of(self, ops):
        def register(function):
            for op in ops.split():
                self.setdefault(op, []).append(function)
            return function

        return register


class GraphDraft(Draft):
    """Unlike a plain draft, it needs no TensorFlow, and often makes constants of the operands after the first."""

    ADD, MULTIPLY, RELU = "AddV2", "Mul", "Relu"
    INDEX = np.int32

    def __init__(self, seed):
        super().__init__(Random(seed).randint, None)
        self._constants = self.choice(0, 2, 4, 4)

    def dtype_for(self, op, among=PLAIN, attribute="T"):
        return DType.float32 if DType.float32 in among else DType.int32

    def ints(self, values):
        return self.const(np.asarray(values, self.INDEX))

    def indices(self, values, dtypes=None):
        return self.ints(values)

    def weights(self, *shape, low=None):
        return self.const(self.array(shape, low=low))

    def fed(self, array):
        return Draft.feed(self, array)

    def transposed(self, x, order):
        return self.op("Transpose", x, self.ints(order))

    def feed(self, value, dtype=None):
        if self.feeds and self.integer(0, 3) < self._constants:
            return self.const(value, dtype)
        return super().feed(value, dtype)

    def tensor(self, shape, dtype=DType.float32, low=None, high=None):
        is_ordinary = dtype is DType.float32 and (low or -1) < 0 and 0 not in shape
        if not is_ordinary or (self.feeds and self.integer(0, 3) < self._constants):
            return super().tensor(shape, dtype, low, high)
        return self.x(*shape)

    def x(self, *shape):
        """A computed tensor. Rules look into what made their operands, so it may be moved, scaled, summed or cut."""
        order = self.permutation(len(shape)) if len(shape) > 1 and self.integer(0, 2) == 0 else None
        x = self.fed(self.array([shape[at] for at in np.argsort(order)] if order else shape))
        x = self.transposed(x, order) if order else x
        for _ in range(self.choice(0, 0, 1, 2, 3)):
            along = self.choice((), shape[-1:], [self.choice(1, size) for size in shape])
            match self.integer(0, 5):
                case 0 | 1:
                    x = self.op(self.MULTIPLY, x, self.const(self.array(along, low=-1.5, high=1.5)))
                case 2 | 3:
                    x = self.op(self.ADD, x, self.weights(*along))
                case 4:
                    x = self.op(self.ADD, x, self.fed(self.array(along)))
                case 5:
                    x = self.op(self.RELU, x)
        return x

    def model(self, results):
        return self.build(*results)


class OnnxDraft(GraphDraft):
    ADD, INDEX = "Add", np.int64

    def __init__(self, seed):
        super().__init__(seed)
        self.opset, self._graph = 21, onnx.GraphProto(name="drawn")

    def fed(self, array):
        name, kind = f"input_{len(self.feeds)}", helper.np_dtype_to_tensor_dtype(array.dtype)
        self._graph.input.append(helper.make_tensor_value_info(name, kind, [None] * array.ndim))
        self.feeds[name] = array
        return name

    def const(self, value):
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), f"c{len(self._graph.initializer)}"))
        return self._graph.initializer[-1].name

    def transposed(self, x, order):
        return self.op("Transpose", x, perm=order)

    def op(self, op, *operands, results=None, **attrs):
        """An attribute that is None is left out."""
        domain, _, op = op.rpartition(".")
        names = [f"t{len(self._graph.node)}_{at}" for at in range(results or 1)]
        self._graph.node.append(helper.make_node(op, operands, names, domain=domain, **attrs))
        return names if results else names[0]

    def model(self, results):
        self._graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(self._graph, ir_version=10, opset_imports=opsets)


class TfliteDraft(GraphDraft):
    ADD, MULTIPLY, RELU = "ADD", "MUL", "RELU"

    def __init__(self, seed=0):
        super().__init__(seed)
        self._sketch, self._index = Sketch(), {}

    def _named(self, make, *arguments):
        name = f"t{len(self._index)}"
        self._index[name] = make(name, *arguments)
        return name

    def fed(self, array):
        self.feeds[name := self._named(self._sketch.tensor, array.shape, array.dtype.name)] = array
        return name

    def const(self, value):
        return self._named(self._sketch.constant, np.asarray(value))

    def transposed(self, x, order):
        return self.op("TRANSPOSE", x, self.ints(order))

    def op(self, op, *operands, results=None, dtype="float32", options=None, **fields):
        """`options` names the table of the fields, where that is not called as the op is."""
        kind = f"{options or op.title().replace('_', '')}Options"
        names = [self._named(self._sketch.tensor, (), dtype) for _ in range(results or 1)]
        made = table(kind, **fields) if fields or hasattr(schema, kind) else None
        self._sketch.op(op, [self._index[name] for name in operands], None, made)
        self._sketch.codes[-1].version = 2 if op == "BROADCAST_TO" else 1
        self._sketch.operators[-1].outputs = [self._index[name] for name in names]
        return names if results else names[0]

    def model(self, results):
        return self._sketch.content(*([self._index[name] for name in names] for names in (self.feeds, results)))


def _normal_forms(model, feeds, results, choice):
    """Those of the results with some of the inputs' sizes left free, what the sizes are, and the rules that fired."""
    inputs, sizes, fired, share = [], {}, set(), choice(0, 1, 3)
    for name, array in feeds.items():
        spelt = [choice(f"n{size}", f"n{size}", f"{name}/{at}") for at, size in enumerate(array.shape)]
        sizes |= dict(zip(spelt, array.shape, strict=True))
        shape = (each if sizes[each] and choice(0, 1, 2, 3) < share else sizes[each] for each in spelt)
        inputs.append(Input(End(name, name), tuple(shape)))

    def noting(rules, op, *arguments, apply=Rules.apply, **context):
        made = apply(rules, op, *arguments, **context)
        fired.add(op)
        return made

    question = Question(opened := open_model(model), opened, inputs, [End(name, name) for name in results])
    with patch.object(Rules, "apply", noting):
        values = question.read(question.reader(Table(), after=False), after=False).values
    return [values[name] for name in results], sizes, fired


def check_normal_form(op, model, feeds, results, expected, choice):
    """Whether there was one to check: the op's rule fired, and no op was left opaque."""
    with np.errstate(all="ignore"):
        values, sizes, fired = _normal_forms(model, feeds, results, choice)
        evaluation = Evaluation(list(feeds.values()), sizes)
        try:
            found = [evaluation.value(each) for each in values]
        except Opaque:
            return False
    for value, got, wanted in zip(values, found, expected, strict=True):
        assert (value.dtype.numpy, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "iubO":
            np.testing.assert_array_equal(got, wanted)
            continue
        wide, share = wanted.astype(got.dtype), 2e-5 if wanted.itemsize > 2 else 2e-2
        np.testing.assert_allclose(got, wide, share, share * np.abs(wide[np.isfinite(wide)]).max(initial=1))
    return op in fired


def check_rule(op, draft, drawers, draws=DRAWS):
    """On that many drawn models. A rule may decline a draw, and the interpreter may refuse one, but not most."""
    checked = 0
    for seed in range(_MOST_TRIED * draws // DRAWS):
        d = draft(f"{op} {seed}")
        made = drawers[seed % len(drawers)](d, op)
        results = made.fetches if isinstance(made, Example) else [made] if isinstance(made, str) else list(made)
        model = d.model(results)
        try:
            expected = run(model, d.feeds)
        except GraphcheckError:
            continue
        try:
            checked += check_normal_form(op, model, d.feeds, results, expected, d.choice)
        except AssertionError as error:
            error.add_note(f"in draw {seed} of {op}")
            raise
        if checked == draws:
            return
    raise AssertionError(f"the rule for {op} fired on only {checked} draws")
