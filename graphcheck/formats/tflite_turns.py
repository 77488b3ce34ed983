"""A TFLite model whose one signature calls several of another's in turn, so that they share its variables."""

import copy
from collections.abc import Mapping
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from graphcheck.formats.tflite_parts import AlignedBuffer, packed
from graphcheck.formats.tflite_reader import OMITTED, TfliteFile, listed


def in_turn(entered: Mapping[str, TfliteFile]) -> TfliteFile:
    """`entered` is one file at each signature. The keys and tensors of the result begin with the signature's name."""
    main, signature = schema.SubGraphT(), schema.SignatureDefT()
    main.tensors, main.inputs, main.outputs, main.operators = [], [], [], []
    signature.signatureKey, signature.inputs, signature.outputs = "serving_default", [], []
    for name, file in entered.items():
        _append(main, signature, name, file)
    file = next(iter(entered.values()))
    model = copy.copy(file.model)
    # Calls go by position, and none is of the first subgraph.
    model.subgraphs, model.signatureDefs = [main, *file.model.subgraphs[1:]], [signature]
    model.buffers = [AlignedBuffer(each.data) for each in listed(file.model.buffers)]
    return TfliteFile(packed(model), file.label)


def _append(main: Any, signature: Any, name: str, file: TfliteFile) -> None:
    start, subgraph = len(main.tensors), file.model.subgraphs[file.entry]

    def moved(indexes: Any) -> list[int]:
        return [index if index == OMITTED else start + index for index in listed(indexes)]

    for tensor in file.by_index:
        main.tensors.append(copy.copy(tensor.table))
        main.tensors[-1].name = f"{name}/{tensor.name}"
    for table in map(copy.copy, listed(subgraph.operators)):
        table.inputs, table.outputs, table.intermediates = map(
            moved, (table.inputs, table.outputs, table.intermediates)
        )
        main.operators.append(table)
    main.inputs += moved(subgraph.inputs)
    main.outputs += moved(subgraph.outputs)
    indexes = {tensor.name: start + index for index, tensor in enumerate(file.by_index)}
    sides = (file.entry_point.inputs, file.entry_point.outputs) if file.entry_point else ({}, {})
    for entries, keys in zip((signature.inputs, signature.outputs), sides, strict=True):
        for key, tensor_name in keys.items():
            entries.append(schema.TensorMapT())
            entries[-1].name, entries[-1].tensorIndex = f"{name}/{key}", indexes[tensor_name]
