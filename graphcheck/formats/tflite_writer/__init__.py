"""Writing a graph as a TFLite model. Importing this package needs LiteRT, and registers every op's entry."""

import importlib
import pkgutil

from graphcheck.formats.tflite_writer.writer import Part, parts_to_bytes, to_bytes

__all__ = ["Part", "parts_to_bytes", "to_bytes"]

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
