"""The inputs that the sweep gives to another tool's calibrator."""

import math
from itertools import takewhile

from graphcheck.engines.model import Model, Values
from graphcheck.verify.interface.pairing import pair
from graphcheck.verify.options import Options
from graphcheck.verify.samples.plan import samples

_MOST_GIVEN, _MOST_BYTES = 256, 2**28
_MOST_SAMPLES_OF_A_CHECK = 40


def calibration_feeds(model: Model, options: Options) -> list[Values]:
    """The user's data, thinned evenly if there is much, and the main samples that a check draws to be like it.

    Without those, ranges from a few samples would clip them, and the tool would be blamed for the lack of data.
    """
    pairing = pair(model, model, options) if options.data else None
    if pairing is None or not (given := pairing.interface.given):
        return []
    size = sum(each.nbytes for each in given[0].values()) * len(given)
    stride = math.ceil(max(len(given) / _MOST_GIVEN, size / _MOST_BYTES))
    main = takewhile(lambda sample: sample.main, samples(pairing, options, options.samples or _MOST_SAMPLES_OF_A_CHECK))
    return [pairing.feeds(each.values)[0] for each in main if each.index >= len(given) or each.index % stride == 0]
