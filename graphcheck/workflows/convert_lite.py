"""Converting a model to TFLite, and checking the file in LiteRT before it is written."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class LiteSettings:
    quantize: bool = False
    """Compute in eight bits, with float inputs and outputs."""
    inference_type: str = "FLOAT"
    """QUANTIZED_UINT8 also makes the inputs and outputs eight-bit."""
    mean_values: Sequence[float] = ()
    std_dev_values: Sequence[float] = ()
    """For each input in turn, real = (code - mean) / std_dev."""
    default_ranges: tuple[float, float] | None = None
    """For the tensors to which neither a FakeQuant op nor the data gives a range."""
