"""A model as the checker sees it, whatever its format: operations, constants, encodings and a way to run a part."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType

from graphcheck.ir import Array, Attrs, Origin, Quantization
from graphcheck.ops.static import Static

Values = Mapping[str, Array]
Names = Mapping[str, str]
SAME_NAMES: Names = MappingProxyType({})


class Role(enum.Enum):
    """What the checker needs to know of an operation."""

    CONVERT = enum.auto()
    """Output 0 holds the real values of input 0, perhaps rounded or clamped to another encoding: Identity, a cast
    between floats, and every kind of quantize, dequantize, requantize and fake-quant."""
    MOVE = enum.auto()
    """Only rearranges or selects elements: reshape, transpose, slice, concat, and casts that are not CONVERT."""
    LOOKUP = enum.auto()
    """Gathers from the table in input 0 at the indices in input 1, along `attrs["axis"]`."""
    COMPARE = enum.auto()
    """Has a kink or a jump where its operands meet: comparisons, minimum, maximum and clip."""
    MONOTONE = enum.auto()
    """A strictly increasing function of each element: exp, log, sqrt, sigmoid, tanh."""
    SOFTMAX = enum.auto()
    """Softmax or log-softmax over the last axis."""
    ARGMAX = enum.auto()
    """Argmax or argmin along `attrs["axis"]`."""
    RANDOM = enum.auto()
    """Draws random numbers, itself or in a function that it calls."""
    OTHER = enum.auto()


def role_table(**ops: str) -> dict[str, Role]:
    """The role of each op, from the names of each role's ops."""
    return {op: Role[role] for role, names in ops.items() for op in names.split()}


def spelt_in(name: str, known: Container[str]) -> str | None:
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
    origin: Origin | None = None
    quantizes_inside: bool = False
    """A loop or call with quantized tensors of its own, which cannot be fetched."""


class Held(enum.Enum):
    CODES = enum.auto()
    """The tensor holds integer codes."""
    ROUNDED = enum.auto()
    """The tensor holds floats that lie on the grid, as a fake-quant's output does."""
    UNTIL_READ = enum.auto()
    """The tensor holds ordinary floats, and an operation that reads it quantizes them inside."""


@dataclass(frozen=True)
class Encoding:
    """The grid of real values that a tensor is confined to."""

    held: Held
    read: Callable[[Values], Quantization]
    """Given the values of the tensor itself and of `needs`."""
    needs: tuple[str, ...] = ()
    """The tensors that carry its range or scale at run time."""
    dynamic: bool = False
    """Whether the range follows the data in each run, so that it cannot clip."""

    @staticmethod
    def fixed(quantization: Quantization, held: Held = Held.CODES) -> "Encoding":
        return Encoding(held, lambda _: quantization)


class Model(ABC):
    label: str
    """What messages call it: its path, if it came from a file."""
    format: str
    """graphdef, onnx or tflite."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    """The interface that the file declares. A plain GraphDef declares none."""
    has_float64: bool = False
    """Whether `run` honours `precise`."""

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

    @abstractmethod
    def static(self, tensor: str) -> Static:
        """Its type and shape as far as they are known. For a stored constant, and only then, also its value."""

    @abstractmethod
    def encoding(self, tensor: str) -> Encoding | None: ...

    @abstractmethod
    def run(
        self,
        feeds: Values,
        fetches: Sequence[str],
        *,
        forced: Values | None = None,
        precise: bool = False,
        seed: int = 0,
    ) -> dict[str, Array]:
        """The fetched tensors as they are stored (codes stay codes), less those on a branch that was not taken.

        Any tensor can be fed or fetched. A `forced` tensor, which may also be a constant or a fed one, is still
        computed, and fetching it gives that result, but its readers see the forced value. Fetching only the model's
        own outputs with nothing forced runs the model exactly as it is. Each run starts from the initial state.
        Raises InvalidModelError if the runtime refuses, and UnsupportedError if only graphcheck cannot run it.
        """

    def run_steps(self, steps: Sequence[Values], fetches: Sequence[str]) -> list[dict[str, Array]]:
        """Consecutive runs, each starting from the state that the one before left."""
        return [self.run(feeds, fetches) for feeds in steps]

    def is_stateful(self, inputs: Sequence[str], outputs: Sequence[str]) -> bool:
        """Whether a run changes what the next one gives."""
        return False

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

    def notes(self) -> list[str]:
        """What a user should know of how it has been run, such as nodes that fell back to another engine."""
        return []
