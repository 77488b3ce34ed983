"""What can be found out about where a model starts and ends. This much holds where the file declares its interface."""

from collections.abc import Collection, Iterator, Sequence

from graphcheck.engines import landmarks
from graphcheck.engines.facts import Port
from graphcheck.engines.model import Model, Operation
from graphcheck.ir import Array, Shape


class Discovery:
    def __init__(self, model: Model) -> None:
        self._model = model

    def outputs(self, fed: Collection[str]) -> list[str]:
        """For a model that declares none."""
        return []

    def declared_inputs(self, outputs: Sequence[str]) -> tuple[str, ...]:
        return self._model.inputs

    def further_inputs(self, fed: Sequence[str], outputs: Sequence[str]) -> list[str]:
        """What is to be fed besides `fed`."""
        read = self.tensors_read(fed, outputs)
        return [name for name in self._model.inputs if name in read and name not in fed]

    def needed_inputs(self, fed: Sequence[str], outputs: Sequence[str]) -> list[str]:
        """Those of them that it cannot run without."""
        return [name for name in self.further_inputs(fed, outputs) if self.default(name) is None]

    def stand_in_input(self, outputs: Sequence[str]) -> list[str]:
        """What to feed to a model that needs nothing."""
        return []

    def settings_of_randomness(self, fed: Sequence[str], outputs: Sequence[str]) -> dict[str, Array]:
        """If the model draws random numbers: the single values that it takes unless they are fed."""
        return {}

    def optional_inputs(self, fed: Sequence[str], outputs: Sequence[str]) -> list[str]:
        """What else a caller may feed, though a rewrite is free to make it a constant."""
        return []

    def optional_outputs(self, fed: Collection[str]) -> list[str]:
        """What else a caller may fetch, though a rewrite is free to drop it."""
        return []

    def tensors_read(self, inputs: Sequence[str], outputs: Sequence[str]) -> set[str]:
        """The outputs and every tensor that is read on the way to them."""
        return {*outputs, *(tensor for each in self._model.operations(inputs, outputs) for tensor in each.inputs)}

    def default(self, tensor: str) -> Array | None:
        """What an input is when it is not fed, if that is a constant."""
        return None

    def variable(self, tensor: str) -> Array | None:
        """The first value of the variable that the tensor refers to."""
        return None

    def shape(self, tensor: str) -> Shape:
        return self._model.static(tensor).shape

    def sizes_compared(self) -> Sequence[int]:
        """By Python code, where no operation shows them. The likeliest to matter come first."""
        return ()

    def example(self, tensor: str) -> Array | None:
        """A value of an input on which the model is known to run."""
        return None

    def meaning(self, tensor: str) -> Port | None:
        """Of an input, where no operation shows it, as when it takes the place of a decoder's result."""
        return None

    def keys(self, operation: Operation) -> list[float | bytes]:
        """The values that it knows by name, other than those among its operands."""
        return landmarks.keys(operation)

    def entries(self, operation: Operation) -> dict[float | bytes, object]:
        """What each of those keys stands for, where that is known."""
        return dict.fromkeys(self.keys(operation)) | landmarks.entries(operation)

    def words(self) -> Iterator[bytes]:
        """The text in its constants."""
        return iter(())
