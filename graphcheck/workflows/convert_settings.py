"""What a user can ask of a conversion, beyond the options of its check."""

import math
from collections.abc import Sequence

from graphcheck.errors import GraphcheckError
from graphcheck.records import record
from graphcheck.workflows.lite_quantizing import Spans

_INFERENCE_TYPES = ("FLOAT", "QUANTIZED_UINT8", "INT8")


@record
class LiteSettings:
    quantize: bool = False
    """Compute in uint8, with float inputs and outputs."""
    inference_type: str = "FLOAT"
    """The other two also make the inputs and outputs eight-bit."""
    mean_values: Sequence[float] = ()
    std_dev_values: Sequence[float] = ()
    """For each input in turn, real = (code - mean) / std_dev."""
    default_ranges: tuple[float, float] | None = None
    """For the tensors to which neither a FakeQuant op nor the data gives a range."""
    int8: bool = False
    """Compute in int8, with float inputs and outputs."""
    keep_float: Sequence[str] = ()
    keep_signatures: bool = False
    fuse_lstms: bool = False
    """In int8, write even a short LSTM as one op."""

    def __post_init__(self) -> None:
        if self.inference_type not in _INFERENCE_TYPES:
            raise GraphcheckError(f"--inference_type is {' or '.join(_INFERENCE_TYPES)}, not {self.inference_type!r}")
        has_uint8_ranges = self.mean_values or self.std_dev_values or self.default_ranges
        if self.in_int8 and self.in_uint8:
            raise GraphcheckError("--int8 writes int8, and --quantize and QUANTIZED_UINT8 write uint8; choose one")
        if self.in_int8 and has_uint8_ranges:
            raise GraphcheckError("--int8 takes ranges from --data and --range; leave out means and default ranges")
        if self.keep_float and not self.in_int8:
            raise GraphcheckError("--keep-float names the layers that --int8 is to leave out; add --int8")
        if self.fuse_lstms and not self.in_int8:
            raise GraphcheckError("--fuse-lstms is for --int8, since an LSTM in float is fused anyway; add --int8")
        if has_uint8_ranges and not self.in_uint8:
            raise GraphcheckError("means, deviations and default ranges are for quantizing; add --quantize")
        if not all(0 <= mean <= 255 for mean in self.mean_values):
            raise GraphcheckError("--mean_values are the codes of real 0, so each must be from 0 to 255")
        if not all(0 < deviation < math.inf for deviation in self.std_dev_values):
            raise GraphcheckError("--std_dev_values must be above 0")

    @property
    def integer_interface(self) -> bool:
        return self.inference_type != "FLOAT"

    @property
    def in_uint8(self) -> bool:
        return self.quantize or self.inference_type == "QUANTIZED_UINT8"

    @property
    def in_int8(self) -> bool:
        return self.int8 or self.inference_type == "INT8"

    @property
    def goes_by_keys(self) -> bool:
        return self.keep_signatures or self.in_int8

    def input_ranges(self, inputs: Sequence[str]) -> Spans:
        if not self.mean_values and not self.std_dev_values:
            return {}
        if not len(self.mean_values) == len(self.std_dev_values) == len(inputs):
            raise GraphcheckError(f"--mean_values and --std_dev_values need one number for each of {', '.join(inputs)}")
        stated = zip(inputs, self.mean_values, self.std_dev_values, strict=True)
        return {name: (-mean / deviation, (255 - mean) / deviation) for name, mean, deviation in stated}
