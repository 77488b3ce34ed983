"""The subgraphs of WHILE and IF as models of their own, and how those ops run them."""

from collections.abc import Callable, Sequence
from itertools import count

from graphcheck import limits
from graphcheck.engines.bodies import Body, Call, Part, called, while_loop
from graphcheck.engines.model import Model, Values
from graphcheck.formats.tflite_reader import Operator, TfliteFile
from graphcheck.ir import Array

_SUBGRAPHS = {"WHILE": ("cond", "body"), "IF": ("then", "else")}


class Subgraphs:
    """Of one operator. It has none if its op has none that graphcheck can run."""

    def __init__(self, file: TfliteFile, operator: Operator, open_file: Callable[[TfliteFile], Model]) -> None:
        self._operator = operator
        self._operands = [each.name for each in operator.operands if each]
        self._results = [each.name for each in operator.results]
        self._parts: list[Part] = []
        for name in _SUBGRAPHS.get(operator.op, ()):
            inner = file.subgraph(operator.attrs[f"{name}SubgraphIndex"])
            self._parts.append((name, open_file(inner), *inner.ends))
        self.bodies: Sequence[Body] = [called(part, self._operands[1:], self._results) for part in self._parts]
        if operator.op == "WHILE":
            self.bodies = while_loop(self._parts[0], self._parts[1], self._operands, self._results)

    def drive(self, operands: Values, call: Call) -> dict[str, Array]:
        def run(position: int, arguments: Sequence[Array]) -> list[Array]:
            *_, inputs, outputs = self._parts[position]
            made = call(self.bodies[position], dict(zip(inputs, arguments, strict=True)))
            return [made[name] for name in outputs]

        values = [operands[name] for name in self._operands]
        if self._operator.op == "IF":
            return dict(zip(self._results, run(not values[0].item(), values[1:]), strict=True))
        for turns in count():
            limits.LOOP_ITERATIONS.check(turns, f"the loop that makes {self._results[0]!r}")
            if not run(0, values)[0].item():
                break
            values = run(1, values)
        return dict(zip(self._results, values, strict=True))
