"""A Python object that is to be compared, before it is known how to call it."""

import inspect
import random
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from graphcheck import deadline
from graphcheck.engines.ends import Discovery
from graphcheck.engines.model import SAME_NAMES, Encoding, Model, Names, Operation, Values
from graphcheck.errors import GraphcheckError, InvalidModelError, LimitError
from graphcheck.ir import Array, DType, Shape
from graphcheck.live import structures
from graphcheck.ops.static import Static
from graphcheck.records import record

if TYPE_CHECKING:
    from graphcheck.live.model import LiveModel


@record
class End:
    """An input or an output."""

    name: str
    dtype: DType | None
    shape: Shape
    other_names: tuple[str, ...] = ()
    size_names: tuple[str | None, ...] = ()
    examples: tuple[Array, ...] = ()
    """Of an input: two values on which the model is likely to run. They serve only to find out what it does."""


@record
class Calling:
    """The arguments of a call, with an `End` in place of each tensor."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @property
    def ends(self) -> list[End]:
        return [leaf for _, leaf in structures.leaves((self.args, self.kwargs)) if isinstance(leaf, End)]

    def example(self, turn: int) -> dict[str, Array]:
        return {end.name: end.examples[turn] for end in self.ends}

    def changed(self, change: Callable[[End], object], *, builds: bool = False) -> "Calling":
        def leaf(_: object, value: object) -> object:
            return change(value) if isinstance(value, End) else value

        return Calling(*structures.mapped((self.args, self.kwargs), leaf, builds=builds))

    def call(self, function: Callable[..., object], tensor_for: Callable[[str], object]) -> object:
        filled = self.changed(lambda end: tensor_for(end.name), builds=True)
        return function(*filled.args, **filled.kwargs)


Caller = Callable[[Calling, Values], object]


class Program(Model):
    """It has no inputs or outputs until it is `bound`, and only stands where a `Model` is handed on."""

    format, is_provable = "python", False
    inputs = outputs = ()
    signature: inspect.Signature
    declared: Calling | None = None
    """What it says of its own inputs."""
    float_type: DType | None = None
    """What its weights are held in, and so what it takes."""
    takes_cache_object = False

    @abstractmethod
    def start(self) -> Caller:
        """A way to make consecutive calls, from the state that the user left it in."""

    @abstractmethod
    def bound(self, calling: Calling) -> "LiveModel": ...

    def limits_of_sizes(self) -> dict[str, tuple[int, int]]:
        """Those that it declares, by their names."""
        return {}

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Around each call: it sets the generators of random numbers, puts them back, and words any exception."""
        deadline.check(self.label)
        states = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        except GraphcheckError:
            raise
        except MemoryError:
            raise LimitError(f"{self.label}: its tensors do not fit in memory") from None
        except (Exception, SystemExit) as error:
            cause = " ".join(str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").split())[:400]
            raise InvalidModelError(f"{self.label} raised {type(error).__name__}: {cause}") from error
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])

    def _refuse(self) -> NoReturn:
        raise GraphcheckError(f"{self.label} is Python code, which can only be run, or compared with another model")

    @property
    def discovery(self) -> Discovery:
        return Discovery(self)

    def find(self, name: str) -> str | None:
        self._refuse()

    def tensor_names(self) -> Sequence[str]:
        self._refuse()

    def problems(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
        self._refuse()

    def operations(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[Operation]:
        self._refuse()

    def static(self, tensor: str) -> Static:
        self._refuse()

    def encoding(self, tensor: str) -> Encoding | None:
        self._refuse()

    def run(self, feeds: Values, fetches: Sequence[str], **changes: Any) -> dict[str, Array]:
        self._refuse()

    def write_part(self, feeds: Values, outputs: Sequence[str], stem: Path, names: Names = SAME_NAMES) -> Path:
        self._refuse()

    @property
    def size(self) -> tuple[int, int]:
        self._refuse()


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """A function in native code may not tell, and is then given its inputs by position."""
    try:
        return inspect.signature(function)
    except (ValueError, TypeError):
        return inspect.signature(lambda *inputs: None)
