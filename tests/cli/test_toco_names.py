import json

from graphcheck.cli import main

TOCO_CLASSES = """
    ConvertExpandDimsToReshape ConvertPureConvToDepthwise ConvertReorderAxes ConvertSqueezeToReshape
    ConvertTrivialAddNToAdd ConvertTrivialPackToReshape ConvertTrivialTileToConcat ConvertTrivialTransposeToReshape
    CreateIm2colArrays Dequantize DropFakeQuant DropIm2colArrays EnsureBiasVectors
    EnsureUint8WeightsSafeForFastInt8Kernels FuseActivationFunctions FuseBinaryIntoFollowingAffine
    FuseBinaryIntoPrecedingAffine FuseBroadcastIntoFollowingBinary GroupBidirectionalSequenceLstm
    GroupBidirectionalSequenceRnn GroupDynamicBidirectionalSequenceLstm GroupDynamicBidirectionalSequenceRnn
    HardcodeMinMax IdentifyDilatedConv IdentifyL2Normalization IdentifyL2Pool IdentifyLstmCell IdentifyPRelu
    IdentifyRelu1 MakeInitialDequantizeOperator MergeLstmCellInputs MergeReshapeIntoPrecedingTranspose
    MoveBinaryOperatorBeforeReshape PropagateActivationFunctionIntoConstants PropagateArrayDataTypes
    PropagateDefaultMinMax PropagateFakeQuantNumBits PropagateFixedSizes Quantize
    ReadArrayMinmaxAndNarrowRangeFromFakeQuant RemoveFinalDequantizeOp RemoveTensorFlowAssert RemoveTensorFlowIdentity
    RemoveTrivialBinaryOperator RemoveTrivialConcatenation RemoveTrivialConcatenationInput RemoveTrivialFakeQuant
    RemoveTrivialQuantizedActivationFunc RemoveTrivialQuantizedMinMax RemoveTrivialReshape RemoveTrivialSlice
    RemoveUnusedOp ReorderElementwiseUnary ReorderReshapeTranspose ResolveBatchNormalization
    ResolveBatchToSpaceNDAttributes ResolveConstantBinaryOperator ResolveConstantConcatenation
    ResolveConstantFakeQuant ResolveConstantFill ResolveConstantGather ResolveConstantPack
    ResolveConstantRandomUniform ResolveConstantRange ResolveConstantReshape ResolveConstantSelect
    ResolveConstantShapeOrRank ResolveConstantSlice ResolveConstantStridedSlice ResolveConstantTile
    ResolveConstantTranspose ResolveConstantUnaryOperator ResolveFakeQuantArgsFromVars ResolveGatherAttributes
    ResolveMultiplyByZero ResolvePadAttributes ResolvePadV2Attributes ResolveReduceAttributes ResolveReorderAxes
    ResolveReshapeAttributes ResolveSliceAttributes ResolveSpaceToBatchNDAttributes ResolveSqueezeAttributes
    ResolveStridedSliceAttributes ResolveTensorFlowConcat ResolveTensorFlowMatMul ResolveTensorFlowMerge
    ResolveTensorFlowSwitch ResolveTransposeAttributes ShuffleFCWeights SplitLstmCellInputs UnfuseActivationFunctions
    UnpartitionEmbeddingLookup UnrollBatchMatMul
"""


def test_passes_lists_every_class_name_of_toco_once(capsys):
    assert main(["passes", "--json"]) == 0
    listed = [alias for entry in json.loads(capsys.readouterr().out) for alias in entry["aliases"]]
    names = TOCO_CLASSES.split()
    assert len(set(names)) == 94
    assert [name for name in [*names, "SvdfCluster"] if listed.count(name) != 1] == []
