"""PyTorch modules against what each of its exporters makes of them."""

import pytest

import graphcheck

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")

from tests.live import networks  # noqa: E402
from tests.live.networks import Computes, changed, export, int8, made  # noqa: E402

pytestmark = [pytest.mark.parametrize("exporter", networks.EXPORTERS), pytest.mark.slow]
ROWS, FREE = {"x": torch.ones(2, 5, networks.WIDTH)}, {"x": {0: "batch", 1: "sequence"}}


def test_a_cnn_passes_in_float_and_int8_but_not_with_a_wrong_layer(exporter, tmp_path):
    model, example, free = made(networks.Cnn), {"image": torch.ones(2, 3, 16, 16)}, {"image": {0: "batch"}}
    path = export(model, example, tmp_path / "cnn.onnx", exporter, free)
    graphcheck.assert_equivalent(model, path)
    assert graphcheck.assert_equivalent(model, int8(path, (4, 3, 16, 16))).fidelity == "quantizing"
    result = graphcheck.compare(
        changed(model, lambda each: each.conv.weight.mul_(1.05)), path.with_suffix(".int8.onnx")
    )
    assert (result.verdict, result.divergence.layer) == ("different", "conv")


@pytest.mark.parametrize(
    ("build", "write", "layer"),
    [
        (networks.bert, networks.export_bert, "encoder.layer.1.intermediate.dense"),
        (networks.llama, networks.export_decoder, "model.layers.1.mlp.up_proj"),
    ],
    ids=["bert", "llama"],
)
def test_a_transformer_passes_in_float_and_int8_but_not_with_a_wrong_layer(exporter, build, write, layer, tmp_path):
    pytest.importorskip("transformers")
    model = build()
    path = write(model, tmp_path / "model.onnx", exporter)
    assert "took the inputs of" in " ".join(graphcheck.assert_equivalent(model, path).notes)
    graphcheck.assert_equivalent(model, quantized := int8(path))
    for factor, after in ((1.001, path), (1.05, quantized)):
        result = graphcheck.compare(
            changed(model, lambda each, by=factor: each.get_submodule(layer).weight.mul_(by)), after
        )
        assert (result.verdict, result.divergence.layer) == ("different", layer)


@pytest.mark.parametrize(
    ("change", "layer"),
    [
        (lambda model: model.blocks[2].up.weight.mul_(1.001), "blocks.2.up"),
        (lambda model: setattr(model.blocks[1].act, "approximate", "tanh"), "blocks.1.act"),
        (lambda model: setattr(model.blocks[3].norm, "eps", 1e-6), "blocks.3.norm"),
    ],
    ids=["weight", "gelu", "epsilon"],
)
def test_a_slight_change_is_blamed_on_its_submodule_and_line(exporter, change, layer, tmp_path):
    model = made(networks.Blocks)
    result = graphcheck.compare(model, export(changed(model, change), ROWS, tmp_path / "m.onnx", exporter, FREE))
    assert (result.verdict, result.divergence.layer) == ("different", layer)
    assert f"in {layer!r} at {networks.__file__}:" in result.reason


def test_two_exports_name_the_submodule_too(exporter, tmp_path):
    model = made(networks.Blocks)
    models = {"a": model, "b": changed(model, lambda each: each.blocks[2].up.weight.mul_(1.001))}
    paths = [export(each, ROWS, tmp_path / f"{name}.onnx", exporter, FREE) for name, each in models.items()]
    where = graphcheck.compare(*paths).divergence
    assert where.layer == "blocks.2.up"
    assert where.source.startswith(networks.__file__) == (exporter == "dynamo")


def unless_exporting(decide, taken):
    """The newer exporter refuses what the older one freezes, and this is how people get past it."""
    return taken if torch.compiler.is_exporting() else decide()


def by_value(y):
    return y / y.abs().max() if unless_exporting(lambda: y.abs().max() > 40, False) else y


def by_item(y):
    return -y if unless_exporting(lambda: 3 < y.mean().item() < 3.2, False) else y


def by_size(y):
    return y.sum(1) / unless_exporting(lambda: int(y.shape[1]), 5)


def by_length(y):
    return y.flip(1) if unless_exporting(lambda: int(y.shape[1]) == 300, False) else y


def by_turns(y):
    return sum(y[:, at] for at in range(unless_exporting(lambda: y.shape[1], 5)))


def by_table(y):
    length = unless_exporting(lambda: int(y.shape[1]), 5)
    return (y[:, :length] + torch.tensor(list(range(length)))[:, None]).mean(1)


@pytest.mark.parametrize("function", [by_value, by_item, by_size, by_length, by_turns, by_table])
def test_what_tracing_froze_is_found(exporter, function, tmp_path):
    model = made(Computes, function)
    path = export(model, ROWS, tmp_path / "m.onnx", exporter, FREE)
    assert graphcheck.compare(model, path).verdict == "different"


def test_the_same_computed_by_ops_is_not_frozen(exporter, tmp_path):
    model = made(Computes, lambda y: torch.where(y.abs().max() > 40, y / y.abs().max(), y).sum(1) / y.shape[1])
    graphcheck.assert_equivalent(model, export(model, ROWS, tmp_path / "m.onnx", exporter, FREE))


def test_an_export_of_one_shape_says_that_it_holds_only_for_that(exporter, tmp_path):
    model = made(Computes, by_size)
    result = graphcheck.assert_equivalent(model, export(model, ROWS, tmp_path / "m.onnx", exporter))
    assert "only for 'x' of the shape [2,5,32]" in result.reason
