"""Other people's ONNX optimisers. They are imported only in the worker, so a crash or a hang costs one call."""

from graphcheck.engines.optimisers.optimiser import OPTIMISERS, Optimiser
from graphcheck.engines.optimisers.tracing import Optimised

__all__ = ["OPTIMISERS", "Optimised", "Optimiser"]
