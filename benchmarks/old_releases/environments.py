"""Pinned environments that hold releases of ONNX optimisers, and each release as a rewrite.

An environment is made on first use, which needs `uv` on the path and Python 3.11.
"""

import multiprocessing
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from onnx import ModelProto

from benchmarks.old_releases import serve

_FOLDER = Path(__file__).parent.parent / "models" / "releases"
_START_SECONDS, _HANG_SECONDS = 120, 10
_COMMON = "flatbuffers==26.12.11 mpmath==1.3.0 packaging==26.4 sympy==1.14.0"


@dataclass(frozen=True)
class Environment:
    name: str
    highest_opset: int
    highest_ir_version: int
    pins: str

    @property
    def requirements(self) -> list[str]:
        return f"{self.pins} {_COMMON}".split()

    def python(self) -> Path:
        """Makes the environment, unless it stands already with these pins."""
        folder, wanted = _FOLDER / self.name, "\n".join(self.requirements)
        python, record = folder / "bin" / "python", folder / "installed.txt"
        if not record.exists() or record.read_text() != wanted:
            uv = shutil.which("uv")
            if uv is None:
                raise FileNotFoundError(f"Making the environment {folder} needs uv: pip install uv")
            subprocess.run([uv, "venv", "--quiet", "--clear", "--python", "3.11", folder], check=True)
            install = [uv, "pip", "install", "--quiet", "--no-deps", "--only-binary", ":all:", "--python", python]
            subprocess.run([*install, *self.requirements], check=True)
            record.write_text(wanted)
        return python


ENVIRONMENTS = (
    Environment(
        "older",
        highest_opset=21,
        highest_ir_version=10,
        pins="""onnxruntime==1.19.2 onnxslim==0.1.32 onnx==1.16.2 numpy==1.26.4 protobuf==4.25.9
        coloredlogs==15.0.2 humanfriendly==10.1""",
    ),
    Environment(
        "old",
        highest_opset=23,
        highest_ir_version=11,
        pins="""onnxruntime==1.23.2 onnxslim==0.1.77 onnxscript==0.5.6 onnxoptimizer==0.3.13 onnx==1.19.1
        onnx-ir==0.1.12 numpy==2.4.6 protobuf==7.37.1 ml-dtypes==0.5.4 typing-extensions==4.16.0 colorama==0.4.6
        coloredlogs==15.0.2 humanfriendly==10.1""",
    ),
    Environment(
        "fixed",
        highest_opset=23,
        highest_ir_version=11,
        pins="""onnxruntime==1.32.0 onnxslim==0.1.99 onnxscript==0.7.2 onnxoptimizer==0.4.2 onnx==1.24.0
        onnx-ir==1.2.0 numpy==2.4.6 protobuf==7.37.1 ml-dtypes==0.7.0 typing-extensions==4.16.0 colorama==0.4.6""",
    ),
)


class Release:
    """One version of one tool as a function from model to model, served by one child process. Close it after use.

    Raises NotImplementedError where the tool cannot load the model as it is, and RuntimeError where it fails,
    crashes or hangs. The next call then starts a new child, if it needs one.
    """

    def __init__(self, tool: str, version: str):
        self.tool, self.name = tool, f"{tool} {version}"
        holders = [each for each in ENVIRONMENTS if f"{tool}=={version}" in each.requirements]
        if not holders:
            raise LookupError(f"No environment holds {self.name}: add it to ENVIRONMENTS")
        self.environment = holders[0]
        self._child: subprocess.Popen | None = None

    def __call__(self, model: ModelProto) -> ModelProto:
        opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
        if opset > self.environment.highest_opset or model.ir_version > self.environment.highest_ir_version:
            raise NotImplementedError(f"{self.name} does not take opset {opset} with IR version {model.ir_version}")
        if self._child is None:
            self._start()
        try:
            self._pipe.send_bytes(model.SerializeToString())
            answer = self._receive(_HANG_SECONDS)
        except (EOFError, OSError) as error:
            self.close()
            raise RuntimeError(f"{self.name} {'hung' if isinstance(error, TimeoutError) else 'crashed'}") from None
        status, content = answer[:1], answer[1:]
        if status == serve.OPTIMISED:
            return ModelProto.FromString(content)
        raise (NotImplementedError if status == serve.CANNOT_LOAD else RuntimeError)(f"{self.name}: {content.decode()}")

    def _start(self) -> None:
        python = self.environment.python()
        self._scratch = tempfile.TemporaryDirectory()
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            command = [python, "-I", serve.__file__, self.tool, str(theirs.fileno()), self._scratch.name]
            silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            self._child = subprocess.Popen(command, pass_fds=[theirs.fileno()], cwd=self._scratch.name, **silent)
        try:
            self._receive(_START_SECONDS)
        except (EOFError, OSError):
            self.close()
            # Not a RuntimeError, which would be counted as a fault of the tool.
            raise ChildProcessError(f"{self.name} does not start: delete {python.parent.parent} to remake it") from None

    def _receive(self, seconds: float) -> bytes:
        if not self._pipe.poll(seconds):
            raise TimeoutError
        return self._pipe.recv_bytes()

    def close(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.wait()
            self._pipe.close()
            self._scratch.cleanup()
            self._child = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_) -> None:
        self.close()
