"""The decorator for a user's own op."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from graphcheck.errors import GraphcheckError
from graphcheck.ir import Array, DType
from graphcheck.ir.signatures import declare, is_tensorflow_op
from graphcheck.ops import registry, static

_KINDS = {bool: "bool", int: "int", float: "float", str: "string"}


def op(
    name: str,
    *,
    inputs: str | None = None,
    outputs: str = "output:T",
    shape: Callable[..., Any] = static.unknown,
) -> Callable[[registry.Kernel], registry.Kernel]:
    """Teach the interpreter an op. The function takes arrays by position and the node's attributes by keyword.

        @graphcheck.op("ScaledSwish")
        def scaled_swish(x, *, beta=1.0):
            return x / (1 + np.exp(-beta * x))

    An op that TensorFlow lacks gets its signature from the function: tensors of one type `T`, one output, and an
    attribute for each keyword, of the type of its default or annotation. `inputs` and `outputs` state other
    tensors, as in "x:T indices:int32". `shape` is called like the function, on what is known before a run.
    """
    if not isinstance(name, str):
        raise GraphcheckError('graphcheck.op needs the name of the op, as in @graphcheck.op("MyOp")')

    def register(kernel: registry.Kernel) -> registry.Kernel:
        known = registry.OPS.get(name)
        if known and known.is_built_in:
            raise GraphcheckError(f"graphcheck already has the op {name!r}")
        if not is_tensorflow_op(name):
            _declare_from(kernel, name, inputs, outputs)
        registry.forget(name)
        registry.op(name, shape=shape)(_on_copies(kernel))
        return kernel

    return register


def _on_copies(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Tensors are shared among readers, runs and even models, so a function that works in place must have its own."""

    @wraps(kernel)
    def run(*tensors: Array, **attrs: Any) -> Any:
        return kernel(*(tensor.copy() for tensor in tensors), **attrs)

    return run


def _declare_from(kernel: Callable[..., Any], name: str, inputs: str | None, outputs: str) -> None:
    parameters = inspect.signature(kernel, eval_str=True).parameters.values()
    if inputs is None:
        forms = {inspect.Parameter.VAR_POSITIONAL: "N*T", inspect.Parameter.POSITIONAL_OR_KEYWORD: "T"}
        inputs = " ".join(f"{each.name}:{forms[each.kind]}" for each in parameters if each.kind in forms)
    attrs = {each.name: _attribute(name, each) for each in parameters if each.kind is each.KEYWORD_ONLY}
    for argument in f"{inputs} {outputs}".split():
        count, _, dtype = argument.partition(":")[2].rpartition("*")
        if not dtype:
            raise GraphcheckError(f"the op {name}: write {argument!r} as name:type, such as x:T or indices:int32")
        if count:
            attrs.setdefault(count, "int")
        if dtype not in DType.__members__:
            attrs.setdefault(dtype, "type")
    declare(name, inputs, outputs, **attrs)


def _attribute(name: str, parameter: inspect.Parameter) -> str | tuple[str, Any]:
    has_default = parameter.default is not parameter.empty
    example = parameter.default
    if isinstance(example, tuple | list):
        return f"list({_KINDS.get(type(example[0]) if example else int, 'int')})", example
    kind = _KINDS.get(parameter.annotation) or _KINDS.get(type(example))
    if kind is None:
        raise GraphcheckError(
            f"the op {name}: annotate {parameter.name!r} as int, float, bool or str, or give a default"
        )
    return (kind, example) if has_default else kind
