"""What an op needs of an operand if it is to run at all: a position inside a tensor, an axis, a shape, and so on.

ONNX and TensorFlow give some names, such as Slice and Split, to ops with other operands, so each has a table. TFLite's
operands are TensorFlow's.
"""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

RESULT = -1
"""In place of an operand: the op's first result."""


class Want(enum.Enum):
    """Those from `AXES` on are arguments: a few numbers that must fit each other, listed after those they depend on."""

    POSITION = enum.auto()
    COORDINATES = enum.auto()
    """The last axis holds a position for each axis from the subject's `axis` on."""
    FLAT_POSITION = enum.auto()
    OFFSET = enum.auto()
    """A position from which operand 1 still fits into the subject."""
    LENGTH = enum.auto()
    TOTAL_LENGTH = enum.auto()
    """The length of the subject's `axis` and that of the op's cache, added up."""
    LAST_POSITION = enum.auto()
    """One less than that."""
    POSITIVE = enum.auto()
    """A scale or a variance."""
    BITS = enum.auto()
    """Is read as the result's type."""
    AXES = enum.auto()
    UNIT_AXES = enum.auto()
    NEW_AXES = enum.auto()
    STEPS = enum.auto()
    STARTS = enum.auto()
    ENDS = enum.auto()
    EXTENTS = enum.auto()
    PADS = enum.auto()
    """All those in front and then all those behind, or in a matrix a row for each axis."""
    SHAPE = enum.auto()
    """Has as many elements as the subject."""
    BROADCAST = enum.auto()
    SIZES = enum.auto()
    """Of the result: all, or those of an image."""
    SCALES = enum.auto()
    REGION = enum.auto()
    """As shares of each axis: all the starts and then all the ends."""
    BLOCK = enum.auto()
    """Sizes whose product divides the subject's `axis`."""
    PARTS = enum.auto()
    """Sizes that add up to the subject's `axis`."""
    REPEATS = enum.auto()
    COUNT = enum.auto()
    """How many are taken along the subject's `axis`."""

    @property
    def is_argument(self) -> bool:
        return self.value >= Want.AXES.value


class Need(NamedTuple):
    want: Want
    subject: int = 0
    """The operand that it refers to."""
    axis: int = 0
    axis_attrs: str = "axis"
    """The attributes that may state another axis."""
    overwrites: bool = False
    """Whether a position that occurs twice leaves the result up to the runtime."""

    def axis_in(self, attrs: Mapping[str, Any]) -> int:
        return int(next((attrs[name] for name in self.axis_attrs.split() if name in attrs), self.axis))


Needs = Mapping[int, Need]


def _table(by_kinds: Mapping[str, Mapping[int, Want | Need]]) -> dict[str, Needs]:
    return {
        kind: {port: Need(need) if isinstance(need, Want) else need for port, need in needs.items()}
        for kinds, needs in by_kinds.items()
        for kind in kinds.split()
    }


ONNX = _table(
    {
        "gathernd": {1: Need(Want.COORDINATES, axis_attrs="batch_dims")},
        "scatternd": {1: Need(Want.COORDINATES, overwrites=True)},
        "scatter scatterelements": {1: Need(Want.POSITION, overwrites=True)},
        "negativeloglikelihoodloss softmaxcrossentropyloss": {1: Need(Want.POSITION, axis=1)},
        "arrayfeatureextractor": {1: Need(Want.POSITION, axis=-1)},
        "roialign": {2: Want.POSITION},
        "rotaryembedding": {3: Need(Want.POSITION, 1)},
        "com.microsoft.rotaryembedding": {1: Need(Want.POSITION, 2)},
        "com.microsoft.groupqueryattention": {5: Need(Want.LAST_POSITION, axis=1), 6: Need(Want.TOTAL_LENGTH, axis=1)},
        "com.microsoft.embedlayernormalization": {
            0: Need(Want.POSITION, 2),
            1: Need(Want.POSITION, 4),
            8: Need(Want.POSITION, 3),
        },
        "com.microsoft.gatherblockquantized": {1: Need(Want.POSITION, axis_attrs="gather_axis")},
        "maxunpool": {1: Need(Want.FLAT_POSITION, RESULT, overwrites=True), 2: Want.SIZES},
        "tensorscatter": {2: Need(Want.OFFSET, axis=-2)},
        "lstm gru rnn com.microsoft.dynamicquantizelstm": {4: Need(Want.LENGTH, axis_attrs="layout")},
        "reversesequence": {1: Need(Want.LENGTH, axis_attrs="time_axis")},
        "attention": {6: Need(Want.LENGTH, 1, -2)},
        "batchnormalization": {4: Want.POSITIVE},
        "quantizelinear dequantizelinear": {1: Want.POSITIVE},
        "qlinearconv qlinearmatmul": dict.fromkeys((1, 4, 6), Want.POSITIVE),
        "bitcast": {0: Want.BITS},
        "reducesum reducemean reducemax reducemin reduceprod reducel1 reducel2 reducelogsum reducelogsumexp "
        "reducesumsquare cumsum cumprod": {1: Want.AXES},
        "dft": {1: Need(Want.COUNT, axis=1), 2: Want.AXES},
        "squeeze": {1: Want.UNIT_AXES},
        "unsqueeze": {1: Want.NEW_AXES},
        "slice": {1: Want.STARTS, 2: Want.ENDS, 3: Want.AXES, 4: Want.STEPS},
        "pad": {1: Want.PADS, 3: Want.AXES},
        "reshape": {1: Want.SHAPE},
        "expand": {1: Want.BROADCAST},
        "constantofshape": {0: Need(Want.SIZES, RESULT)},
        "centercroppad": {1: Want.SIZES},
        "resize": {1: Want.REGION, 2: Want.SCALES, 3: Want.SIZES},
        "upsample": {1: Want.SCALES},
        "col2im": {1: Need(Want.SIZES, RESULT), 2: Need(Want.BLOCK, axis=1)},
        "split": {1: Want.PARTS},
        "tile": {1: Want.REPEATS},
        "topk": {1: Need(Want.COUNT, axis=-1)},
    }
)
TENSORFLOW = _table(
    {
        "gathernd": {1: Want.COORDINATES},
        "tensorscatterupdate": {1: Need(Want.COORDINATES, overwrites=True)},
        "tensorscatteradd tensorscattersub tensorscattermin tensorscattermax": {1: Want.COORDINATES},
        "scatternd": {0: Need(Want.COORDINATES, RESULT)},
        "unsortedsegmentsum unsortedsegmentprod unsortedsegmentmax unsortedsegmentmin": {
            1: Need(Want.POSITION, RESULT)
        },
        "sparsesoftmaxcrossentropywithlogits intopk intopkv2": {1: Need(Want.POSITION, axis=1)},
        "cropandresize": {2: Want.POSITION, 3: Want.SIZES},
        "reversesequence": {1: Need(Want.LENGTH, axis_attrs="seq_dim seqDim")},
        "fusedbatchnorm fusedbatchnormv2 fusedbatchnormv3": {4: Want.POSITIVE},
        "bitcast": {0: Want.BITS},
        "sum mean max min prod all any reducemax reducemin reduceprod reduceall reduceany argmax argmin cumsum cumprod "
        "reversev2 transpose": {1: Want.AXES},
        "gatherv2": {2: Want.AXES},
        "expanddims": {1: Want.NEW_AXES},
        "slice": {1: Want.STARTS, 2: Want.EXTENTS},
        "stridedslice": {1: Want.STARTS, 2: Want.ENDS, 3: Want.STEPS},
        "pad padv2 mirrorpad": {1: Want.PADS},
        "reshape": {1: Want.SHAPE},
        "broadcastto": {1: Want.BROADCAST},
        "fill": {0: Need(Want.SIZES, RESULT)},
        "resizebilinear resizenearestneighbor resizebicubic resizearea": {1: Want.SIZES},
        "split": {0: Need(Want.AXES, 1)},
        "splitv": {1: Want.PARTS, 2: Want.AXES},
        "tile": {1: Want.REPEATS},
        "topkv2": {1: Need(Want.COUNT, axis=-1)},
    }
)
