"""A model as the checker sees it, whatever its format: operations, constants, encodings and a way to run a part."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from graphcheck.engines.facts import Facts, Role
from graphcheck.errors import UnsupportedError
from graphcheck.ir import Array, Attrs, Origin, Quantization, Shape
from graphcheck.ir.graph import Container, EntryPoint
from graphcheck.ops.static import Static
from graphcheck.records import record

if TYPE_CHECKING:
    from graphcheck.engines.bodies import Body, Call
    from graphcheck.engines.ends import Discovery
    from graphcheck.engines.graph_shapes import ShapeInference
    from graphcheck.engines.tap import Tap

Values = Mapping[str, Array]
Names = Mapping[str, str]
SAME_NAMES: Names = MappingProxyType({})
_NO_FACTS = Facts()


class Runner(Protocol):
    def __call__(
        self, feeds: Values, fetches: Sequence[str], *, forced: Values | None = None, shifted: Values | None = None
    ) -> dict[str, Array]: ...


def spelt_in(name: str, known: Collection[str]) -> str | None:
    """The known name that `name` stands for, with or without `:0`."""
    name = name if name in known else name.strip()
    return next((each for each in (name, name.removesuffix(":0"), f"{name}:0") if each in known), None)


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Attrs = field(default_factory=dict)
    role: Role = Role.OTHER
    facts: Facts = _NO_FACTS
    origin: Origin | None = None
    rounds_unseen: bool = False
    """It has coarse tensors of its own, which cannot be fetched unless it has `bodies`."""
    carried: tuple[str, ...] = ()
    """What it takes from the previous turn of its loop, or from the previous call."""
    slack: Callable[[Sequence[Array], Array], Array] | None = None
    """From its operands and a result: by how many roundings another runtime's kernel may differ in each element."""


class Place(NamedTuple):
    """Where a node comes from, in the terms of whoever wrote the model."""

    layer: str
    """A submodule or a Keras layer, such as `blocks.2.up`."""
    source: str
    """A Python file and line."""


class Held(enum.Enum):
    CODES = enum.auto()
    """The tensor holds integer codes."""
    ROUNDED = enum.auto()
    """The tensor holds floats that lie on the grid, as a fake-quant's output does."""
    UNTIL_READ = enum.auto()
    """The tensor holds ordinary floats, and an operation that reads it quantizes them inside."""


@record
class Encoding:
    """The grid of real values that a tensor is confined to."""

    held: Held
    read: Callable[[Values], Quantization]
    """Given the values of the tensor itself and of `needs`."""
    needs: tuple[str, ...] = ()
    """The tensors that carry its range or scale at run time."""
    dynamic: bool = False
    """Whether the range follows the data in each run, so that it cannot clip."""
    is_rough_sum: bool = False
    """Whether its kernel adds its first two operands with an error far beyond its spacing."""

    @staticmethod
    def fixed(quantization: Quantization, held: Held = Held.CODES) -> "Encoding":
        return Encoding(held, lambda _: quantization)


class Model(ABC):
    label: str
    """What messages call it: its path, if it came from a file."""
    format: str
    """graphdef, onnx, tflite or python."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """The interface that the file declares. A plain GraphDef declares none."""
    entry_point: EntryPoint | None = None
    signature_names: tuple[str, ...] = ()
    signatures: Mapping[str, Callable[[], "Model"]] = MappingProxyType({})
    """Opens its file at each signature, unless the user chose one."""
    containers: Mapping[str, Container] = MappingProxyType({})
    has_float64: bool = False
    """Whether `run` honours `precise`."""
    has_open_ends: bool = False
    """Whether those who deploy it can feed and fetch any tensor, and fetching one changes nothing else."""
    has_ordered_ends: bool = True
    """Whether the order of its inputs and outputs is meant."""
    keeps_free_sizes: bool = False
    """Whether the tools that write its format leave free sizes free. For the others, fixing them is the custom."""
    has_channels_first: bool = False
    is_provable: bool = True
    """Whether its structure says all that it computes. That of Python code does not, nor that of a runtime on trial."""
    is_opaque: bool = False
    """Whether it is a black box, with no tensors but its inputs and outputs."""
    is_fused: bool = False
    """Whether its runtime fuses ops, so that forcing a tensor may change which kernels compute the others."""
    described_by: "tuple[Model, Names] | None" = None
    """Of Python code: a model whose operations show what the inputs mean, and its names for the ends."""

    @cached_property
    def memo(self) -> dict[object, Any]:
        """For what is worked out about this model, and should last no longer than it does."""
        return {}

    @property
    @abstractmethod
    def discovery(self) -> "Discovery": ...

    @property
    def is_code(self) -> bool:
        return self.format == "python"

    @property
    def on_a_device(self) -> "Model":
        """The same model, with each float16 tensor really held in float16, if its runtime would keep it wider."""
        return self

    @property
    def as_it_is(self) -> "Model":
        """The model that this one is `on_a_device`."""
        return self

    def with_tensor_ends(self, pair: Sequence["Model"]) -> "Model":
        """With tensors in place of the containers among its inputs and outputs, alike for both models of the pair."""
        return self

    def at_signature(self, name: str) -> "Model":
        return self if self.entry_point and self.entry_point.name == name else self.signatures[name]()

    def in_turn(self, entered: Mapping[str, "Model"]) -> "Model":
        """One model that calls those signatures of its file in order. Its keys are spelt `signature/key`."""
        raise UnsupportedError(f"{self.label} has no signatures")

    def shape_inference(self, shapes: Mapping[str, Shape], outputs: Sequence[str]) -> "ShapeInference | None":
        """A way to rule out shapes of the inputs without a run."""
        return None

    @abstractmethod
    def find(self, name: str) -> str | None:
        """The tensor that a user means by `name`, with or without `:0`."""

    @abstractmethod
    def tensor_names(self) -> Sequence[str]: ...

    @abstractmethod
    def problems(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
        """Why the model's own runtime would refuse to load it."""

    @abstractmethod
    def operations(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[Operation]:
        """The operations between those tensors in execution order, each of whose outputs `run` can fetch.

        A constant is no operation, and a loop counts as one.
        """

    def bodies(self, operation: Operation) -> Sequence["Body"]:
        """Of a loop, a branch or a call."""
        return ()

    def drive(self, operation: Operation, operands: Values, call: "Call") -> dict[str, Array]:
        """The results of an operation with bodies, which `call` runs. It serves where the model cannot be `watched`."""
        raise NotImplementedError

    def watched(self, tap: "Tap", *, precise: bool, seed: int) -> Callable[[Values, Sequence[str]], object] | None:
        """Like `running`, with each tensor passing through the tap, those in bodies too."""
        return None

    @abstractmethod
    def static(self, tensor: str) -> Static:
        """Its type and shape as far as they are known. For a stored constant, and only then, also its value."""

    def size_names(self, tensor: str) -> Sequence[str | None]:
        """Of an input's axes. Free sizes that have the same name are one size, and `a + b` is the sum of two."""
        return ()

    @abstractmethod
    def encoding(self, tensor: str) -> Encoding | None: ...

    @abstractmethod
    def run(
        self,
        feeds: Values,
        fetches: Sequence[str],
        *,
        forced: Values | None = None,
        shifted: Values | None = None,
        precise: bool = False,
        seed: int = 0,
    ) -> dict[str, Array]:
        """The fetched tensors as they are stored (codes stay codes), less those on a branch that was not taken.

        Any tensor can be fed or fetched. A `forced` tensor, which may also be a constant or a fed one, is still
        computed, and fetching it gives that result, but its readers see the forced value. The readers of a `shifted`
        tensor, which must be a computed one, see it with that much added, in codes if it holds codes. Fetching only the
        model's own outputs with nothing changed runs the model exactly as it is. Each run starts from the initial
        state. Raises InvalidModelError if the runtime refuses, and UnsupportedError if only graphcheck cannot.
        """

    def running(self, seed: int = 0) -> Runner:
        """Like `run`, but each call starts from the state that the one before left, if both name the same tensors."""
        return partial(self.run, seed=seed)

    @property
    def runs_in_windows(self) -> bool:
        """Whether its runtime holds all that is fetched at once, and a run can go on from an earlier one's tensors."""
        return False

    def is_stateful(self, inputs: Sequence[str], outputs: Sequence[str]) -> bool:
        """Whether a run changes what the next one gives."""
        return False

    @property
    def writes_variables(self) -> bool:
        """Whether a call may change what another signature gives."""
        return self.is_stateful(self.inputs, self.outputs)

    @abstractmethod
    def write_part(self, feeds: Values, outputs: Sequence[str], stem: Path, names: Names = SAME_NAMES) -> Path:
        """Write the part between the fed tensors and `outputs` as a model of its own.

        Its inputs and outputs take other `names` where the format lets them.
        """

    @property
    @abstractmethod
    def size(self) -> tuple[int, int]:
        """The number of nodes, and of bytes when saved."""

    def unexercised(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
        """The branches that no run so far has taken, and with them the nodes inside."""
        return []

    def place_of(self, node: str) -> Place | None:
        return None

    def notes(self) -> list[str]:
        """What a user should know of how it has been run, such as nodes that fell back to another engine."""
        return []
