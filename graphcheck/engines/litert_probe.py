"""A trial run of a TFLite model in a process of its own.

LiteRT's kernels abort, or divide by zero, on many parameters that no structural check can judge. Run as a script,
this file takes the model on its standard input, and imports nothing of graphcheck so that it starts quickly.
"""

import subprocess
import sys
from contextlib import suppress

_SECONDS = 60
_ABORTED_ON_WINDOWS = 3


def crashes(content: bytes) -> bool:
    """Whether loading the model or running it once kills the process. A refusal is no crash, nor is a slow run."""
    try:
        done = subprocess.run([sys.executable, "-P", __file__], input=content, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return done.returncode < 0 or done.returncode >= _ABORTED_ON_WINDOWS


def _run_once(content: bytes) -> None:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    with suppress(ValueError, RuntimeError):
        interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver)
        interpreter.allocate_tensors()
        for details in interpreter.get_input_details():
            # A free size is stored as 1, which says nothing of how the model runs on real inputs.
            if (details["shape_signature"][1:] < 0).any():
                return
            interpreter.tensor(details["index"])().fill(1)
        interpreter.invoke()


if __name__ == "__main__":
    _run_once(sys.stdin.buffer.read())
