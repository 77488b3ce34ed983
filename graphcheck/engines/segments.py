"""A graph cut into segments that ONNX Runtime runs, with the interpreter running the nodes between them.

The interpreter drives it all: it is handed a graph in which each segment is one node. So branches, loops, state and
the order of side effects work as they always do.
"""

from collections.abc import Container, Iterator, Mapping, Sequence

from onnx import ModelProto

from graphcheck import limits, mapping
from graphcheck.engines import onnx_runtime
from graphcheck.engines.model import Values
from graphcheck.engines.reference import Interpreter, Session
from graphcheck.engines.schedule import Loop, schedule
from graphcheck.formats.onnx_lowering.builder import OnnxNode
from graphcheck.formats.onnx_lowering.fusion import fold_into_convolutions
from graphcheck.formats.onnx_lowering.lowering import Lowering, assemble, needed_nodes
from graphcheck.ir import Array, Graph, Literal, Node, execution_order, node_of, tensor_name
from graphcheck.ir.flattening import flatten
from graphcheck.ir.names import NameSupply
from graphcheck.ir.traversal import initializers_for
from graphcheck.ops.static import Static


class _Segment:
    def __init__(self, model: ModelProto, weights: Values, label: str) -> None:
        """`weights` are those that the model lacks."""
        self.seed = 0
        self._inputs, self._outputs = ([each.name for each in side] for side in (model.graph.input, model.graph.output))
        self._model, self._weights, self._label = model, weights, label
        self._is_random = any(node.op_type.startswith("Random") for node in model.graph.node)
        self._session: onnx_runtime.Session | None = None

    def __call__(self, *values: Array) -> list[Array]:
        # A session's random streams go on from run to run, so only a new one repeats them.
        if self._session is None or self._is_random:
            self._session = onnx_runtime.Session(self._model, self._label, seed=self.seed, mapped=self._weights)
        return self._session.run(dict(zip(self._inputs, values, strict=True)), self._outputs)


def _shared(constants: Values) -> Values:
    """A large model's weights, in a file that the runtime's process maps. In the model they are copied six times."""
    floats = ((name, each) for name, each in constants.items() if each.dtype.kind == "f")
    large = {name: each for name, each in floats if each.nbytes >= mapping.SMALLEST_ARRAY}
    is_worth_it = sum(each.nbytes for each in large.values()) >= mapping.SMALLEST_FILE
    return mapping.spilled(large.items()) if is_worth_it else {}


class Segmented:
    def __init__(self, graph: Graph, given: Mapping[str, Static], fetches: Sequence[str]) -> None:
        graph = flatten(graph, given, fetches)
        lowering = self._lowering = Lowering(graph, given, fetches)
        self._fetches, self._names = fetches, NameSupply(graph.nodes)
        for name, value in lowering.values.items():
            if value.size and value.dtype:
                limits.check_tensor([value.size], value.dtype.numpy.itemsize, f"{graph.label}: the tensor {name!r}")
        declined = [node for node in lowering.order if node.name in lowering.declined]
        self.fallbacks = {node.name: node.op for node in declined if node.op not in ("Const", "VarHandleOp")}
        setup = execution_order(graph, initializers_for(graph, {node.name for node in lowering.order}))
        kept = {node.name for node in (*declined, *setup)}
        self._exported = {*fetches, *(tensor for node in declined for tensor in node.inputs)} - given.keys()
        self._ports: dict[str, str] = {}
        """For each ONNX value that leaves its segment, the tensor that the interpreter knows it as."""
        self._segments: dict[str, _Segment] = {}
        nodes = list(self._segment_nodes())
        awaited = set(kept)
        for node in lowering.order:
            if node.name not in kept:
                waits = self._waits(node, awaited)
                nodes += self._stand_ins(node, waits)
                awaited.update([node.name] if waits else [])
        joined = graph.but(nodes={**graph.nodes, **{node.name: node for node in nodes}})
        self._interpreter = Interpreter(joined, kernels=self._segments)

    def run(self, feeds: Values, forced: Values, session: Session) -> dict[str, Array]:
        for segment in self._segments.values():
            segment.seed = session.seed
        return self._interpreter.run(feeds, self._fetches, forced=forced, session=session)

    def _stages(self) -> dict[str, int]:
        """For each node, how many turns the interpreter must have had before its outputs are there."""
        lowering, stages = self._lowering, dict[str, int]()
        running = {node.name for node in lowering.order}
        for unit in schedule(lowering.order, set(map(node_of, lowering.values)) - running, lowering.graph.label):
            nodes = list(unit.nodes()) if isinstance(unit, Loop) else [unit]
            stage = max((stages.get(name, 0) for node in nodes for name in node.predecessors()), default=0)
            stages |= {node.name: stage + (node.name in lowering.declined) for node in nodes}
        return stages

    def _segment_nodes(self) -> Iterator[Node]:
        lowering, b = self._lowering, self._lowering.builder
        leaving = {lowering.values[tensor].name for tensor in self._exported if tensor in lowering.values}
        node_stages = self._stages()
        stages = {name: node_stages.get(node_of(name), 0) for name in lowering.outside}
        by_stage: dict[int, list[OnnxNode]] = {}
        for node in fold_into_convolutions(b, needed_nodes(b.nodes, leaving), leaving, scales=False):
            stage = max((stages.get(name, 0) for name in node.inputs), default=0)
            leaving.update(name for name in node.inputs if stages.get(name, stage) != stage)
            stages |= dict.fromkeys(node.outputs, stage)
            by_stage.setdefault(stage, []).append(node)
        for _, nodes in sorted(by_stage.items()):
            made = dict.fromkeys(name for node in nodes for name in node.outputs)
            read = (name for node in nodes for name in node.inputs)
            inputs = dict.fromkeys(name for name in read if name and name not in made and name not in b.constants)
            outputs = dict.fromkeys(name for name in made if name in leaving)
            name = self._names.fresh("onnxruntime")
            weights = _shared(
                {each: b.constants[each] for node in nodes for each in node.inputs if each in b.constants}
            )
            model = assemble(b, nodes, inputs, outputs, {}, weights)
            self._segments[name] = _Segment(model, weights, lowering.graph.label)
            sources = tuple(self._ports.get(each, each) for each in inputs)
            self._ports |= {each: tensor_name(name, port) for port, each in enumerate(outputs)}
            yield Node(name, "IdentityN", sources, {"T": tuple(b.dtypes[each] for each in outputs)})

    def _waits(self, node: Node, awaited: Container[str]) -> tuple[str, ...]:
        """Of what it waited for, only that which the interpreter runs, or which waits for that in turn."""
        sources = (node_of(tensor) for tensor in node.inputs if tensor not in self._lowering.given)
        return tuple(dict.fromkeys(name for name in (*node.controls, *sources) if name in awaited))

    def _stand_ins(self, node: Node, waits: tuple[str, ...]) -> Iterator[Node]:
        """In place of a lowered node: one that waits for what it waited for, and hands on the outputs that are read."""
        lowering, sources = self._lowering, {}
        for tensor in self._exported.intersection(node.outputs):
            value = lowering.values[tensor]
            sources[tensor] = self._ports.get(value.name, value.name)
            if value.value is not None:
                sources[tensor] = self._names.fresh(f"{node.name}/value")
                yield Node(
                    sources[tensor], "Const", (), {"dtype": value.dtype, "value": Literal.of(value.value, value.dtype)}
                )
        inputs = (
            tuple(sources.get(tensor) or next(iter(sources.values())) for tensor in node.outputs) if sources else ()
        )
        yield Node(node.name, "IdentityN", inputs, {"T": (None,) * len(inputs)}, waits)
