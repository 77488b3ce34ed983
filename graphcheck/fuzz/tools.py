"""Other tools under test: a Python function from model to model, or a command."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphcheck import files
from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.loading import open_model
from graphcheck.engines.model import Model
from graphcheck.errors import GraphcheckError, UnsupportedError
from graphcheck.formats import graphdef
from graphcheck.fuzz.edits import Draft, needed_for
from graphcheck.fuzz.examples import Example
from graphcheck.fuzz.outcomes import Kind, Outcome
from graphcheck.fuzz.properties import described, fingerprint, options_for
from graphcheck.fuzz.screen import Look, screen
from graphcheck.ir import Graph
from graphcheck.records import record
from graphcheck.verify.comparison import compare_models

FORMATS = ("graphdef", "onnx")
_TAIL_BYTES = 4096


class Crash(Exception):
    """The command died or ran out of time."""


def comes_from(given: object, package: str) -> bool:
    """Whether it is, or derives from, a class of that package, which need not be installed."""
    classes = (given if isinstance(given, type) else type(given)).__mro__
    return any(f"{each.__module__}.".startswith(f"{package}.") for each in classes)


def with_named_outputs(graph: Graph) -> Graph:
    """A file does not say which tensors are outputs, so each is made a node that nothing reads."""
    draft = Draft(lambda _: 0, needed_for(graph, graph.outputs))
    used = {name for node in draft.graph for name in node.predecessors()}
    plain = {name for name, node in draft.nodes.items() if name not in used and node.inputs and len(node.outputs) == 1}
    draft.results = [tensor if tensor in plain else draft.Identity(tensor) for tensor in graph.outputs]
    return draft.finish()


def model_for(graph: Graph, format: str) -> Any:
    """What a tool that takes this format is handed."""
    if format == "graphdef":
        return graph
    from graphcheck.formats.onnx_lowering import lower

    return lower(graph, graph.inputs, graph.outputs)


@record
class Tool:
    """`rewrite` refuses a model by raising NotImplementedError. Any other exception is a crash."""

    rewrite: Callable[[Any], object]
    format: str = "graphdef"

    def check(self, example: Example, hasty: bool = False) -> Outcome[Example]:
        example = replace(example, graph=with_named_outputs(example.graph))
        try:
            given = model_for(example.graph, self.format)
            before = open_model(given)
        except Exception as error:
            return Outcome(Kind.REFUSED, example, f"it has no ONNX form: {described(error)}")
        untouched = fingerprint(example.graph)
        try:
            made = self.rewrite(given)
        except (NotImplementedError, UnsupportedError) as error:
            return Outcome(Kind.REFUSED, example, str(error).strip().partition("\n")[0])
        except Exception as error:
            return Outcome(Kind.CRASH, example, str(error) if isinstance(error, Crash) else described(error))
        if fingerprint(example.graph) != untouched:
            return Outcome(Kind.MUTATED, example, "the graph that the function was given is no longer the same")
        try:
            after = open_model(made)
        except GraphcheckError as error:
            return Outcome(
                Kind.INCONCLUSIVE if isinstance(error, UnsupportedError) else Kind.INVALID, example, str(error)
            )
        outcome = _compare(example, before, after, hasty)
        return replace(outcome, made=file_of(made, after)) if outcome.kind is Kind.WRONG else outcome


def file_of(made: Any, model: Model) -> tuple[str, bytes]:
    if isinstance(model, GraphModel):
        return ".pbtxt", graphdef.to_bytes(model.graph, text=True)
    content = files.read_bytes(made) if isinstance(made, str | os.PathLike) else made
    return f".{model.format}", content.SerializeToString() if hasattr(content, "SerializeToString") else bytes(content)


def _outline(model: Model) -> object:
    if isinstance(model, GraphModel):
        return fingerprint(model.graph.but(inputs=(), outputs=()))
    return model.format, model.size, model.tensor_names()


def _compare(example: Example, before: Model, after: Model, hasty: bool) -> Outcome[Example]:
    if isinstance(before, GraphModel) and isinstance(after, GraphModel):
        if _outline(before) == _outline(after):
            return Outcome(Kind.UNCHANGED, example)
        is_valid = all(map(after.find, before.outputs)) and not after.problems(before.inputs, before.outputs)
        look = screen(before, after, example.domain, exact=False) if is_valid else Look.UNSURE
        if look is Look.ALIKE or (look is Look.APART and hasty and not _is_quantized(after)):
            return Outcome(Kind.HELD if look is Look.ALIKE else Kind.WRONG, example)
    try:
        outcome = Outcome.of(
            compare_models(before, after, options_for(example), sensitivity=False, prove=False), example
        )
    except Exception as error:  # One graph that cannot be judged must not cost a long run its findings.
        return Outcome(Kind.INCONCLUSIVE, example, described(error))
    is_same = not outcome.kind.is_fault and _outline(before) == _outline(after)
    return Outcome(Kind.UNCHANGED, example) if is_same else outcome


def _is_quantized(model: GraphModel) -> bool:
    return any(map(model.encoding, model.tensor_names()))


class Command:
    """A rewrite that runs a program, with no shell. A status other than 0 is a refusal, and a signal a crash."""

    def __init__(self, template: str, timeout: float) -> None:
        try:
            self._words = shlex.split(template)
        except ValueError as error:
            raise GraphcheckError(f"the command cannot be split into words: {error}") from None
        if "{before}" not in template or "{after}" not in template:
            raise GraphcheckError("the command must name {before} and {after}, as in 'tool {before} {after}'")
        if not shutil.which(self._words[0]):
            raise GraphcheckError(f"there is no program {self._words[0]!r}; the command runs with no shell")
        self._timeout = timeout
        self.__name__ = template

    def __call__(self, model: Any) -> bytes:
        if isinstance(model, Graph):
            suffix, content, ends = ".pb", graphdef.to_bytes(model), (model.inputs, model.outputs)
        else:
            names = (tuple(each.name for each in listed) for listed in (model.graph.input, model.graph.output))
            suffix, content, ends = ".onnx", model.SerializeToString(), (next(names), next(names))
        with tempfile.TemporaryDirectory(prefix="graphcheck-") as folder:
            before, after = Path(folder, f"before{suffix}"), Path(folder, f"after{suffix}")
            files.write_file(before, content)
            fields = {"before": before, "after": after, "inputs": ",".join(ends[0]), "outputs": ",".join(ends[1])}
            field = re.compile(r"\{(" + "|".join(fields) + r")\}")
            self._run([field.sub(lambda found: str(fields[found[1]]), word) for word in self._words])
            # A tool that goes by the suffix is given `{after}.tflite` or the like.
            for written in sorted(Path(folder).glob(f"{after.name}*")):
                return files.read_bytes(written)
        raise Crash("the command ended with status 0 but did not write {after}")

    def _run(self, words: list[str]) -> None:
        with tempfile.TemporaryFile() as log:
            # Its own session lets a time-out end the program's children too.
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
            try:
                status = process.wait(self._timeout)
            except subprocess.TimeoutExpired:
                raise Crash(f"the command took more than {self._timeout:g} s") from None
            finally:
                if process.poll() is None:
                    _end(process)
            log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        if status < 0:
            raise Crash(f"the command died of signal {-status} ({signal.strsignal(-status)}): {last_line}")
        if status:
            raise NotImplementedError(f"status {status}: {last_line}")


def _end(process: "subprocess.Popen[bytes]") -> None:
    if os.name == "posix":
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()
