"""Writing a graph as a TFLite model. Importing this package needs LiteRT, and registers every op's entry."""

import importlib
import pkgutil

from graphcheck.formats.tflite_writer.writer import to_bytes

__all__ = ["to_bytes"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
