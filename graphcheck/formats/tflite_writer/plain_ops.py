"""The ops that are one TFLite builtin on the same operands, whose options are copies of attributes."""

from collections.abc import Callable, Mapping
from dataclasses import field

from graphcheck.errors import UnsupportedError
from graphcheck.formats.tflite_writer.subgraph import Subgraph
from graphcheck.formats.tflite_writer.writer import writes
from graphcheck.ir import DType, Node
from graphcheck.records import record


@record
class _Builtin:
    name: str
    options: str = ""
    fields: Mapping[str, str] = field(default_factory=dict)
    """The attribute that each option is taken from."""
    int32: tuple[int, ...] = ()
    """The operands that TensorFlow also allows as int64."""
    takes: Callable[[Node, Subgraph], bool] = lambda node, out: True
    """Whether LiteRT's kernel does all that this node asks of TensorFlow's."""

    def __call__(self, node: Node, out: Subgraph) -> None:
        if not self.takes(node, out):
            raise UnsupportedError("in this form")
        inputs = [out.as_int32(tensor) if at in self.int32 else tensor for at, tensor in enumerate(node.inputs)]
        fields = {name: node[attribute] for name, attribute in self.fields.items()}
        out.emit(self.name, inputs, node.outputs, self.options, **fields)


_BARE = """
Abs:ABS Add:ADD AddN:ADD_N AddV2:ADD BroadcastArgs:BROADCAST_ARGS Cast:CAST Ceil:CEIL Cos:COS Div:DIV
Elu:ELU Equal:EQUAL Exp:EXP Fill:FILL Floor:FLOOR FloorDiv:FLOOR_DIV FloorMod:FLOOR_MOD GatherNd:GATHER_ND
Greater:GREATER GreaterEqual:GREATER_EQUAL Less:LESS LessEqual:LESS_EQUAL Log:LOG LogSoftmax:LOG_SOFTMAX
LogicalAnd:LOGICAL_AND LogicalNot:LOGICAL_NOT LogicalOr:LOGICAL_OR
Maximum:MAXIMUM Minimum:MINIMUM Mul:MUL Neg:NEG NotEqual:NOT_EQUAL Pow:POW Range:RANGE
Rank:RANK RealDiv:DIV Relu:RELU Relu6:RELU6 Rint:ROUND Round:ROUND Rsqrt:RSQRT Select:SELECT SelectV2:SELECT_V2
Sigmoid:LOGISTIC Sign:SIGN Sin:SIN Sqrt:SQRT Square:SQUARE SquaredDifference:SQUARED_DIFFERENCE Sub:SUB Tanh:TANH
Where:WHERE ZerosLike:ZEROS_LIKE
lite.HardSwish:HARD_SWISH lite.PRelu:PRELU lite.Relu1:RELU_N1_TO_1
"""
_INDEXED = """
ExpandDims:EXPAND_DIMS Reshape:RESHAPE ReverseV2:REVERSE_V2 SegmentSum:SEGMENT_SUM
Slice:SLICE Tile:TILE Transpose:TRANSPOSE Pad:PAD
UnsortedSegmentMax:UNSORTED_SEGMENT_MAX UnsortedSegmentMin:UNSORTED_SEGMENT_MIN
UnsortedSegmentProd:UNSORTED_SEGMENT_PROD UnsortedSegmentSum:UNSORTED_SEGMENT_SUM
"""
_REDUCTIONS = "All:REDUCE_ALL Any:REDUCE_ANY Max:REDUCE_MAX Mean:MEAN Min:REDUCE_MIN Prod:REDUCE_PROD Sum:SUM"

_ACTIVATION = {"fusedActivationFunction": "activation"}
_RESIZING = {"alignCorners": "align_corners", "halfPixelCenters": "half_pixel_centers"}
_SEEDS = {"seed": "seed", "seed2": "seed2"}
_MASKS = {
    "beginMask": "begin_mask",
    "endMask": "end_mask",
    "ellipsisMask": "ellipsis_mask",
    "newAxisMask": "new_axis_mask",
    "shrinkAxisMask": "shrink_axis_mask",
}
_BATCH_MATMUL = _Builtin("BATCH_MATMUL", "BatchMatMulOptions", {"adjX": "adj_x", "adjY": "adj_y"})


def _blocks_are_spatial(node: Node, out: Subgraph) -> bool:
    shape, blocks = out.static(node.inputs[0]).shape, out.static(node.inputs[1]).size
    return shape is None or (len(shape) in (3, 4) and blocks == len(shape) - 2)


def _pairs(text: str) -> list[list[str]]:
    return [word.split(":") for word in text.split()]


_BUILTINS: Mapping[str, _Builtin] = {
    **{op: _Builtin(name) for op, name in _pairs(_BARE)},
    **{op: _Builtin(name, int32=(1, 2)) for op, name in _pairs(_INDEXED)},
    **{op: _Builtin(name, "ReducerOptions", {"keepDims": "keep_dims"}, (1,)) for op, name in _pairs(_REDUCTIONS)},
    **{f"lite.{op}": _Builtin(op.upper(), f"{op}Options", _ACTIVATION) for op in ("Add", "Sub", "Mul", "Div")},
    **{f"BatchMatMul{version}": _BATCH_MATMUL for version in ("", "V2", "V3")},
    "ArgMax": _Builtin("ARG_MAX", "ArgMaxOptions", {"outputType": "output_type"}),
    "ArgMin": _Builtin("ARG_MIN", "ArgMinOptions", {"outputType": "output_type"}),
    "BatchToSpaceND": _Builtin("BATCH_TO_SPACE_ND", int32=(1, 2), takes=_blocks_are_spatial),
    "BroadcastTo": _Builtin("BROADCAST_TO"),
    "Bucketize": _Builtin("BUCKETIZE", "BucketizeOptions", {"boundaries": "boundaries"}),
    "Cumsum": _Builtin("CUMSUM", "CumsumOptions", {"exclusive": "exclusive", "reverse": "reverse"}, (1,)),
    "DepthToSpace": _Builtin("DEPTH_TO_SPACE", "DepthToSpaceOptions", {"blockSize": "block_size"}),
    "FakeQuantWithMinMaxArgs": _Builtin(
        "FAKE_QUANT",
        "FakeQuantOptions",
        {"min": "min", "max": "max", "numBits": "num_bits", "narrowRange": "narrow_range"},
    ),
    "Gather": _Builtin("GATHER", "GatherOptions"),
    "lite.Gelu": _Builtin("GELU", "GeluOptions", {"approximate": "approximate"}),
    "LeakyRelu": _Builtin("LEAKY_RELU", "LeakyReluOptions", {"alpha": "alpha"}),
    "LRN": _Builtin(
        "LOCAL_RESPONSE_NORMALIZATION",
        "LocalResponseNormalizationOptions",
        {"radius": "depth_radius", "bias": "bias", "alpha": "alpha", "beta": "beta"},
    ),
    "MatMul": _Builtin("BATCH_MATMUL", "BatchMatMulOptions", {"adjX": "transpose_a", "adjY": "transpose_b"}),
    "MirrorPad": _Builtin("MIRROR_PAD", "MirrorPadOptions", {"mode": "mode"}, (1,)),
    "OneHot": _Builtin("ONE_HOT", "OneHotOptions", {"axis": "axis"}, (0,)),
    "Pack": _Builtin("PACK", "PackOptions", {"valuesCount": "N", "axis": "axis"}),
    "PadV2": _Builtin("PADV2", int32=(1,)),
    "RandomStandardNormal": _Builtin("RANDOM_STANDARD_NORMAL", "RandomOptions", _SEEDS, (0,)),
    "RandomUniform": _Builtin("RANDOM_UNIFORM", "RandomOptions", _SEEDS, (0,)),
    "ResizeBilinear": _Builtin("RESIZE_BILINEAR", "ResizeBilinearOptions", _RESIZING),
    "ResizeNearestNeighbor": _Builtin("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions", _RESIZING),
    "ReverseSequence": _Builtin(
        "REVERSE_SEQUENCE", "ReverseSequenceOptions", {"seqDim": "seq_dim", "batchDim": "batch_dim"}
    ),
    "ScatterNd": _Builtin("SCATTER_ND", int32=(0, 2)),
    "Shape": _Builtin("SHAPE", "ShapeOptions", {"outType": "out_type"}),
    "SpaceToBatchND": _Builtin("SPACE_TO_BATCH_ND", int32=(1, 2), takes=_blocks_are_spatial),
    "SpaceToDepth": _Builtin("SPACE_TO_DEPTH", "SpaceToDepthOptions", {"blockSize": "block_size"}),
    "SparseToDense": _Builtin("SPARSE_TO_DENSE", "SparseToDenseOptions", {"validateIndices": "validate_indices"}),
    "Split": _Builtin(
        "SPLIT", "SplitOptions", {"numSplits": "num_split"}, takes=lambda node, _: node["T"] is not DType.bool
    ),
    "SplitV": _Builtin("SPLIT_V", "SplitVOptions", {"numSplits": "num_split"}, (1,)),
    "Squeeze": _Builtin("SQUEEZE", "SqueezeOptions", {"squeezeDims": "squeeze_dims"}),
    "StridedSlice": _Builtin("STRIDED_SLICE", "StridedSliceOptions", _MASKS, (1, 2, 3)),
    "TopKV2": _Builtin("TOPK_V2", int32=(1,), takes=lambda node, _: node["index_type"] is DType.int32),
    "Unique": _Builtin("UNIQUE", "UniqueOptions", {"idxOutType": "out_idx"}),
    "Unpack": _Builtin("UNPACK", "UnpackOptions", {"num": "num", "axis": "axis"}),
}

for _op, _builtin in _BUILTINS.items():
    writes(_op)(_builtin)
