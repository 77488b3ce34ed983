"""What can be fuzzed with ONNX models: a function or command, an installed optimiser, or onnxscript's rules."""

import importlib
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

import onnx

from graphcheck.engines import worker
from graphcheck.engines.loading import open_model
from graphcheck.engines.optimisers import Optimiser
from graphcheck.errors import GraphcheckError, UnsupportedError
from graphcheck.fuzz.onnx_graphs.hints import Hints, ops_named_in
from graphcheck.fuzz.tools import Crash, comes_from, file_of


class Made(NamedTuple):
    content: bytes
    fired: tuple[str, ...] | None = None
    """The passes that changed something, if the tool tells."""
    suffix: str = ".onnx"


class NotAModel(Exception):
    """What the rewrite returned cannot be read."""


class Target(Protocol):
    name: str
    is_the_runtime: bool
    """Whether a wrong kernel of ONNX Runtime is its fault too."""
    ops: Hints
    """Those that it is likely to match, if that can be told."""

    def passes(self) -> Sequence[str]:
        """Those that can be switched off."""

    def apply(self, content: bytes, without: Collection[str] = (), *, traced: bool = False) -> Made:
        """It refuses a model by raising NotImplementedError. Any other exception is a crash."""


class Function:
    is_the_runtime = False

    def __init__(self, rewrite: Callable[[Any], object]) -> None:
        self._rewrite, self.name = rewrite, getattr(rewrite, "__name__", type(rewrite).__name__)
        self.ops = ops_named_in(rewrite)

    def passes(self) -> Sequence[str]:
        return ()

    def apply(self, content: bytes, without: Collection[str] = (), *, traced: bool = False) -> Made:
        made = self._rewrite(onnx.ModelProto.FromString(content))
        if comes_from(made, "onnx_ir"):
            made = importlib.import_module("onnx_ir").to_proto(made)
        if isinstance(made, onnx.ModelProto):
            return Made(made.SerializeToString())
        try:
            suffix, content = file_of(made, open_model(made))
        except UnsupportedError:
            raise
        except GraphcheckError as error:
            raise NotAModel(str(error)) from None
        return Made(content, suffix=suffix)


class Installed:
    def __init__(self, optimiser: Optimiser) -> None:
        if not optimiser.is_installed:
            raise UnsupportedError(optimiser.absence)
        self._optimiser, self.name = optimiser, f"{optimiser.name} {optimiser.version}"
        self.is_the_runtime = optimiser.name == "onnxruntime"
        self.ops: Hints = ()

    def passes(self) -> Sequence[str]:
        return self._optimiser.passes()

    def apply(self, content: bytes, without: Collection[str] = (), *, traced: bool = False) -> Made:
        try:
            made = self._optimiser.run(content, without, traced=traced)
        except worker.Refusal as error:
            raise Crash(str(error)) from None
        return Made(made.content, made.fired if traced and self.passes() else None)


class Rules:
    """They get the shapes that inference gives, as they do in onnxscript's optimizer."""

    is_the_runtime = False

    def __init__(self, given: Any) -> None:
        self._ir, self._rewriter = map(importlib.import_module, ("onnxscript.ir", "onnxscript.rewriter"))
        self._clean_up = importlib.import_module("onnxscript.optimizer").remove_unused_nodes
        self._rules: dict[str, Any] = {}
        for count, rule in enumerate(_rules_in(given), 1):
            name = rule.name or f"rule_{count}"
            self._rules[f"{name}_{count}" if name in self._rules else name] = rule
        self.name = ", ".join(self._rules) if len(self._rules) < 4 else f"{len(self._rules)} rules"
        patterns = " ".join(str(getattr(rule, "_target_pattern", "")) for rule in self._rules.values())
        self.ops = ops_named_in(re.findall(r"= (\w+)", patterns))

    def passes(self) -> Sequence[str]:
        return list(self._rules)

    def apply(self, content: bytes, without: Collection[str] = (), *, traced: bool = False) -> Made:
        model = self._ir.from_proto(onnx.shape_inference.infer_shapes(content, data_prop=True))
        fired = tuple(
            name
            for name, rule in self._rules.items()
            if name not in without and self._rewriter.pattern.RewriteRuleSet([rule]).apply_to_model(model)
        )
        if not fired:
            return Made(content, ())
        self._clean_up(model)
        return Made(self._ir.to_proto(model).SerializeToString(), fired)


def _rules_in(given: Any) -> list[Any]:
    """A rule, a class that makes one, a set, or a list of those."""
    if isinstance(given, list | tuple) or hasattr(given, "rules"):
        return [rule for each in getattr(given, "rules", given) for rule in _rules_in(each)]
    if hasattr(given, "rule"):
        return [given.rule()]
    if not hasattr(given, "try_rewrite"):
        raise GraphcheckError(f"a {type(given).__name__} is no rewrite rule; give a RewriteRule or a RewriteRuleSet")
    return [given]
