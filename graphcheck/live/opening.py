"""Tells the objects of frameworks from other things, without importing any framework."""

import sys

from graphcheck.live.program import Program


def _is_a(source: object, module: str, *names: str) -> bool:
    """An object of a framework's class can exist only once that is imported."""
    return any(isinstance(source, getattr(sys.modules.get(module), name, ())) for name in names)


def program_of(source: object) -> Program | None:
    if isinstance(source, Program):
        return source
    if _is_a(source, "keras", "Layer") or _is_a(source, "tf_keras", "Model"):
        from graphcheck.live.keras_models import KerasProgram

        return KerasProgram(source)
    if _is_a(source, "torch.nn", "Module") or _is_a(source, "torch.export", "ExportedProgram"):
        from graphcheck.live.torch_modules import TorchProgram

        return TorchProgram(source)
    if "tensorflow" in sys.modules and isinstance(source, sys.modules["tensorflow"].types.experimental.Callable):
        from graphcheck.live.tensorflow_functions import FunctionProgram

        return FunctionProgram(source)
    return None
