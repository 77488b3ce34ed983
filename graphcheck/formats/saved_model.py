"""SavedModels and MetaGraphs, of TensorFlow 1 and 2, as graphs with their variables' values."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphcheck.errors import GraphcheckError, InvalidModelError, suggestion
from graphcheck.formats import graphdef
from graphcheck.formats.assets import Assets
from graphcheck.formats.checkpoint import read_checkpoint
from graphcheck.formats.file_kinds import first_text_field
from graphcheck.formats.messages import Message, message_class, parse_binary, parse_text
from graphcheck.formats.restoring import Restorer
from graphcheck.ir import Graph, canonical, node_of
from graphcheck.ir.graph import EntryPoint
from graphcheck.ir.variables import VARIABLES

DEFAULT_SIGNATURE = "serving_default"

_SavedModel = message_class("SavedModel")
_MetaGraph = message_class("MetaGraphDef")
_Asset = message_class("AssetFileDef")
_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")
_SPELT_OUT_ANY = re.compile(r"^\s*\[[\w.]+/([\w.]+)\]", re.MULTILINE)


def read_saved_model(data: bytes, folder: Path, label: str, signature: str | None) -> Graph:
    """Of several MetaGraphs, the one for serving on a CPU."""
    message = _parse(_SavedModel, data, label)
    if message is None or not message.meta_graphs:
        raise GraphcheckError(f"{label}: not a SavedModel, or a truncated or damaged one; export it again")
    tags = [set(each.meta_info_def.tags) for each in message.meta_graphs]
    best = min(range(len(tags)), key=lambda index: ("serve" not in tags[index], len(tags[index])))
    return _read(message.meta_graphs[best], folder, folder / "variables/variables", label, signature)


def read_meta_graph(data: bytes, file: Path, label: str, signature: str | None) -> Graph | None:
    """None if it is not one. NAME.meta takes its values from the checkpoint NAME, if that is there."""
    message = _parse(_MetaGraph, data, label)
    if message is None or not message.graph_def.node or not all(node.op for node in message.graph_def.node):
        return None
    prefix = file.with_suffix("")
    return _read(message, file.parent, prefix if Path(f"{prefix}.index").is_file() else None, label, signature)


def _parse(kind: Any, data: bytes, label: str) -> Message | None:
    if not first_text_field(data):
        return parse_binary(kind, data)
    try:
        text = _SPELT_OUT_ANY.sub(
            lambda match: "spelt_out" if match[1].endswith(".AssetFileDef") else "unused", data.decode("utf-8-sig")
        )
        return parse_text(kind, text, skip_unknown=True)
    except ValueError as error:
        raise GraphcheckError(f"{label}: the text is truncated or damaged ({error}); export it again") from None


def _read(meta: Message, folder: Path, prefix: Path | None, label: str, signature: str | None) -> Graph:
    graph = graphdef.from_message(meta.graph_def, label)
    if not graph.nodes:
        raise GraphcheckError(f"{label}: the model holds no nodes; export it again")
    restore_op = meta.saver_def.restore_op_name
    restores = prefix is not None and restore_op and _has_checkpoint(graph, prefix)
    restorer = Restorer(graph, read_checkpoint(prefix) if prefix and restores else {}, _assets(meta, folder))
    for root in [restore_op] * bool(restores) + _init_ops(meta):
        restorer.follow(root)
    return _with_interface(restorer.result(), meta, signature)


def _has_checkpoint(graph: Graph, prefix: Path) -> bool:
    """A model without variables is whole without one."""
    if Path(f"{prefix}.index").is_file():
        return True
    if any(node.op in VARIABLES for node in graph):
        raise InvalidModelError(f"{graph.label}: its weights are missing: {prefix}.index; copy the whole model folder")
    return False


def _init_ops(meta: Message) -> list[str]:
    if _INIT_SIGNATURE in meta.signature_def:
        return [info.name for info in meta.signature_def[_INIT_SIGNATURE].outputs.values()]
    listed = (meta.collection_def[key].node_list.value for key in _INIT_COLLECTIONS if key in meta.collection_def)
    return list(next(listed, ()))


def _assets(meta: Message, folder: Path) -> Assets:
    packed = meta.collection_def["saved_model_assets"].any_list.value
    listed = [
        *meta.asset_file_def,
        *(parse_binary(_Asset, each.value) if each.value else each.spelt_out for each in packed),
    ]
    return Assets(folder, {node_of(each.tensor_info.name): each.filename for each in listed if each is not None})


def _with_interface(graph: Graph, meta: Message, name: str | None) -> Graph:
    """With several signatures and no default, the graph declares no interface."""
    names = sorted(key for key in meta.signature_def if not key.startswith("__saved_model_"))
    graph = graph.but(signatures=tuple(names))
    if name is None:
        name = names[0] if len(names) == 1 else DEFAULT_SIGNATURE
        if name not in names:
            return graph
    if name not in names:
        hint = suggestion(name, names) or f"; it has {', '.join(map(repr, names)) or 'none'}"
        raise GraphcheckError(f"{graph.label} has no signature {name!r}{hint}")

    def tensors(infos: Message) -> tuple[str, ...]:
        spelt = (tensor for key in sorted(infos) for tensor in _tensor_names(infos[key]))
        return tuple(dict.fromkeys(graph.resolve(tensor, "signature tensor") for tensor in spelt))

    sides = meta.signature_def[name].inputs, meta.signature_def[name].outputs
    inputs, outputs = ({key: canonical(infos[key].name) for key in infos if infos[key].name} for infos in sides)
    entry_point = EntryPoint(name, inputs, outputs)
    return graph.but(inputs=tensors(sides[0]), outputs=tensors(sides[1]), entry_point=entry_point)


def _tensor_names(info: Message) -> Iterator[str]:
    """A sparse or ragged tensor is made of several."""
    sparse = info.coo_sparse
    yield from filter(
        None, (info.name, sparse.indices_tensor_name, sparse.values_tensor_name, sparse.dense_shape_tensor_name)
    )
    for component in info.composite_tensor.components:
        yield from _tensor_names(component)
