"""How a PyTorch module is called, watched and left."""

import copy
import dataclasses
import random
import types

import numpy as np
import pytest

import graphcheck
from graphcheck import GraphcheckError

torch = pytest.importorskip("torch")

from tests.live import networks  # noqa: E402
from tests.live.networks import changed, export, made  # noqa: E402

nn, X, QUICK = torch.nn, torch.linspace(-1, 1, 64).reshape(2, 32), {"samples": 8, "search": 0}


def exported(model, tmp_path, example=None, **options):
    return export(model, example or {"x": X}, tmp_path / "m.onnx", "torchscript", **options)


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.calls = nn.Embedding(10, 4, max_norm=0.5), []
        self.register_buffer("total", torch.zeros(4))

    def forward(self, tokens):
        self.calls.append(random.random() + np.random.rand() + torch.rand(()))
        self.total += self.table(tokens).sum((0, 1))
        return self.total * 2


def test_the_users_module_and_random_state_are_left_as_they_were():
    model = made(Restless)
    model.table.register_forward_hook(lambda *_: None)
    weights, hooks = copy.deepcopy(model.state_dict()), [dict(each._forward_hooks) for each in model.modules()]
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()
    graphcheck.assert_equivalent(model, model, example=torch.ones(2, 3, dtype=torch.long), **QUICK)
    assert all(torch.equal(weights[name], each) for name, each in model.state_dict().items())
    assert (model.calls, [dict(each._forward_hooks) for each in model.modules()]) == ([], hooks)
    assert torch.equal(states[0], torch.get_rng_state())
    assert (states[1], list(states[2])) == (random.getstate(), list(np.random.get_state()[1]))
    assert torch.backends.mha.get_fastpath_enabled()


def test_state_that_an_export_has_lost_shows_on_later_calls(tmp_path):
    class Smooths(nn.Module):
        last = 0

        def forward(self, x):
            self.last = x + 0.5 * self.last
            return self.last

    assert graphcheck.compare(made(Smooths), exported(made(Smooths), tmp_path)).verdict == "different"


def test_training_mode_is_refused_where_it_matters_and_noted_where_it_does_not(tmp_path):
    model = made(networks.Cnn)
    path, weights = exported(model, tmp_path, {"image": torch.ones(2, 3, 8, 8)}), copy.deepcopy(model.state_dict())
    with pytest.raises(GraphcheckError, match=r"Cnn is in training mode.*\.eval\(\)"):
        graphcheck.compare(model.train(), path)
    assert model.training
    assert all(torch.equal(weights[name], each) for name, each in model.state_dict().items())
    dense = nn.Linear(32, 4)
    assert "training mode" in " ".join(graphcheck.assert_equivalent(dense, exported(dense, tmp_path), **QUICK).notes)


class Subtracts(nn.Module):
    def forward(self, a, b, scale=2.0):
        return scale * (a - b)


@pytest.mark.parametrize(("names", "verdict"), [("ab", "equivalent"), ("pq", "equivalent"), ("ba", "different")])
def test_arguments_go_by_name_and_then_by_position(names, verdict, tmp_path):
    path = exported(made(Subtracts), tmp_path, dict(zip(names, (X, -X), strict=True)))
    assert graphcheck.compare(made(Subtracts), path, **QUICK).verdict == verdict


@dataclasses.dataclass
class Parts:
    high: object
    low: object
    unused: object = None


@pytest.mark.parametrize(
    "pack", [lambda a, b: [a, (b,)], lambda a, b: {"low": b, "high": a}, Parts], ids=["nested", "dict", "dataclass"]
)
def test_outputs_may_come_in_any_structure(pack, tmp_path):
    class Gives(nn.Module):
        def __init__(self, pack):
            super().__init__()
            self.pack = pack

        def forward(self, x):
            return self.pack(x.relu(), x.tanh())

    path = exported(made(Gives, lambda a, b: (a, b)), tmp_path, outputs=["high", "low"])
    graphcheck.assert_equivalent(made(Gives, pack), path, **QUICK)
    assert graphcheck.compare(made(Gives, lambda a, b: pack(b, a)), path, **QUICK).verdict == "different"
    assert "has lost the output" in graphcheck.compare(made(Gives, lambda a, b: (a, b, a + b)), path, **QUICK).reason


def test_an_example_gives_what_the_export_cannot(tmp_path):
    class Chooses(nn.Module):
        def forward(self, x, mode):
            return x.relu() if mode == "relu" else x.tanh()

    path = exported(nn.ReLU(), tmp_path)
    with pytest.raises(GraphcheckError, match=r"missing a required argument: 'mode'.*`example`"):
        graphcheck.compare(made(Chooses), path)
    graphcheck.assert_equivalent(made(Chooses), path, example=(X, "relu"), **QUICK)
    assert graphcheck.compare(made(Chooses), path, example={"x": X, "mode": "tanh"}).verdict == "different"


@pytest.mark.parametrize("given", [{"example": X}, {"data": X}, {"data": {"x": X.numpy()}}], ids=str)
def test_two_modules_take_their_inputs_from_an_example_or_the_data(given):
    model = made(networks.Blocks)
    graphcheck.assert_equivalent(model, copy.deepcopy(model), **given, **QUICK)
    result = graphcheck.compare(model, changed(model, lambda each: each.head.bias.add_(1e-3)), **given)
    assert (result.verdict, result.divergence.layer) == ("different", "head")
    with pytest.raises(GraphcheckError, match="says nothing of its inputs"):
        graphcheck.compare(model, model)


def test_an_exported_program_declares_its_inputs_and_keeps_its_submodules(tmp_path):
    model = made(networks.Blocks)
    program = torch.export.export(model, (X,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    graphcheck.assert_equivalent(model, program, **QUICK)
    graphcheck.assert_equivalent(model, program.module(), example=X, **QUICK)
    graphcheck.assert_equivalent(program, exported(model, tmp_path), **QUICK)
    result = graphcheck.compare(program, changed(model, lambda each: each.blocks[2].up.weight.mul_(1.001)))
    assert (result.verdict, result.divergence.layer) == ("different", "blocks.2.up")


@pytest.mark.filterwarnings("ignore")
def test_torchscript_and_a_compiled_module_run_as_they_are():
    class Scales(nn.Module):
        def forward(self, x):
            return x / int(x.shape[0])

    assert graphcheck.compare(made(Scales), torch.jit.trace(made(Scales), X), example=X).verdict == "different"
    graphcheck.assert_equivalent(made(Scales), torch.jit.script(made(Scales)), example=X, **QUICK)
    wrong = torch.compile(made(nn.Tanh), backend=lambda graph, _: lambda *x: [e * 1.01 for e in graph(*x)])
    assert graphcheck.compare(made(nn.Tanh), wrong, example=X, **QUICK).verdict == "different"


def test_a_real_branch_is_followed_both_ways(tmp_path):
    class Branches(nn.Module):
        def __init__(self, factor):
            super().__init__()
            self.dense, self.factor = nn.Linear(32, 8), factor

        def forward(self, x):
            y = self.dense(x)
            return torch.cond(y.max() > 30, lambda y: y * self.factor, torch.tanh, (y,))

    pytest.importorskip("onnxscript")
    path = export(made(Branches, 2.0), {"x": X}, tmp_path / "m.onnx", "dynamo")
    graphcheck.assert_equivalent(made(Branches, 2.0), path)
    assert graphcheck.compare(made(Branches, 2.001), path).verdict == "different"


class Awkward(nn.Module):
    """It writes through views, checks its types, and goes by way of NumPy."""

    def __init__(self, by_numpy=False):
        super().__init__()
        self.first, self.lstm, self.last = nn.Linear(32, 16), nn.LSTM(16, 16), nn.Linear(16, 4)
        self.by_numpy = by_numpy

    def forward(self, x):
        y = self.first(x.float())
        y[:, :4] = y[:, 4:8].sigmoid()
        y = torch.from_numpy(np.tanh(y.numpy())) if self.by_numpy else y.tanh()
        return self.last(self.lstm(y[None])[0][0]) * 1000


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("by_numpy", [False, True])
def test_awkward_code_is_still_checked_layer_by_layer(by_numpy, tmp_path):
    path = exported(made(Awkward), tmp_path)
    graphcheck.assert_equivalent(made(Awkward, by_numpy), path)
    result = graphcheck.compare(changed(made(Awkward, by_numpy), lambda each: each.last.weight.mul_(1.001)), path)
    assert (result.verdict, result.divergence.layer) == ("different", "last")


def test_the_float64_run_is_that_of_a_copy_in_float64():
    from graphcheck.workflows.running import open_to_run
    from graphcheck.workflows.settings import Settings

    module = made(networks.Cnn)
    image = np.random.default_rng(0).normal(size=(2, 3, 8, 8)).astype(np.float32)
    model = open_to_run(module, Settings.of(example=image))
    [wide], [plain] = (model.run({"image": image}, model.outputs, precise=each).values() for each in (True, False))
    expected = copy.deepcopy(module).double()(torch.from_numpy(image).double()).detach().numpy()
    assert np.abs(wide - expected).max() < 1e-13 < np.abs(plain - expected).max()


def test_a_submodules_output_can_be_fetched_by_its_name():
    model = made(networks.Blocks)
    [got] = graphcheck.run(model, {"x": X.numpy()}, "blocks.0.norm").values()
    np.testing.assert_array_equal(got, model.blocks[0].norm(X).detach())


def test_a_result_that_cannot_be_compared_is_refused(tmp_path):
    class Wraps(nn.Module):
        def forward(self, x):
            return x.relu(), torch.distributions.Normal(x, 1)

    with pytest.raises(GraphcheckError, match="gives a Normal as '1', which cannot be compared"):
        graphcheck.compare(made(Wraps), exported(nn.ReLU(), tmp_path))


def test_commands_and_cases_name_a_module_by_a_function(tmp_path, pytester, capsys):
    from graphcheck.cli import main

    path = exported(nn.ReLU(), pytester.path)
    source = "from torch import nn\ndef relu(): return nn.ReLU().eval()\ndef elu(): return nn.ELU().eval()"
    script = pytester.makepyfile(nets=source)
    assert [main(["compare", f"{script}:{name}", str(path)]) for name in ("relu", "elu", "selu")] == [0, 1, 2]
    assert "defines no 'selu'; did you mean 'elu'?" in capsys.readouterr().err
    pytester.makefile(".graphcheck.toml", export='model = "nets.py:relu"\nagainst = "m.onnx"')
    for flags in (["--graphcheck-update"], [], ["--graphcheck=nets.py:relu", "--graphcheck-against=m.onnx"]):
        pytester.runpytest_inprocess(*flags).assert_outcomes(passed=1)


@pytest.mark.parametrize("save", ["module", "weights", "program", "pickle"])
def test_a_file_that_holds_a_pickle_is_refused(save, tmp_path):
    import pickle

    model, path = made(nn.Linear, 32, 2), tmp_path / "model.pt2"
    {
        "module": lambda: torch.save(model, path),
        "weights": lambda: torch.save(model.state_dict(), path),
        "program": lambda: torch.export.save(torch.export.export(model, (X,)), path),
        "pickle": lambda: path.write_bytes(pickle.dumps(model)),
    }[save]()
    with pytest.raises(GraphcheckError, match=r"would run a pickle.*FILE\.py:FUNCTION"):
        graphcheck.compare(path, path)


class Hooked(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.features = nn.Sequential(nn.Linear(32, 4), nn.ReLU(), nn.Linear(4, 4)), {}
        self.body[1].register_forward_hook(lambda _, __, result: self.features.update(middle=result))

    def forward(self, x):
        self.body[2].weight.data = self.body[2].weight.data.clamp(-0.3, 0.3)
        return self.body(x) + self.features.get("middle", 0)


def test_a_hook_that_closes_over_the_module_reaches_the_copy(tmp_path):
    model, other = made(Hooked), made(Hooked)
    other(X)
    weights, without_the_hook = model.body[2].weight.clone(), exported(other.body, tmp_path)
    assert graphcheck.compare(model, without_the_hook).verdict == "different"
    graphcheck.assert_equivalent(model, other, example=X, **QUICK)
    assert (model.features, torch.equal(model.body[2].weight, weights)) == ({}, True)


def test_tensors_that_the_code_caches_can_still_be_trained_with():
    tables = {}
    model = made(networks.Computes, lambda y: y * tables.setdefault(len(y), torch.ones(len(y), 1)))
    graphcheck.assert_equivalent(model, model, example=X, **QUICK)
    for rows in tables:
        model(torch.ones(rows, 32)).sum().backward()
    assert len(tables) > 2
    assert model.dense.weight.grad.any()


def test_state_that_only_shows_after_some_calls_is_found(tmp_path):
    class WarmsUp(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x.relu() * (2 if self.calls > 6 else 1)

    assert "call 7" in graphcheck.compare(made(WarmsUp), exported(nn.ReLU(), tmp_path)).reason


def test_a_forgotten_dropout_is_never_passed(tmp_path):
    model = made(networks.Computes, lambda y: nn.functional.dropout(y, 0.1))
    assert graphcheck.compare(model, exported(model.dense, tmp_path)).verdict == "inconclusive"


class Limited(nn.Module):
    def __init__(self, is_beyond):
        super().__init__()
        self.config, self.is_beyond = types.SimpleNamespace(window=2500, sizes={"side": 224}), is_beyond

    def forward(self, x):
        return x.relu() * (2 if self.is_beyond(self, *map(int, x.shape[2:])) else 1)


@pytest.mark.parametrize(
    "is_beyond",
    [
        lambda self, h, w: h > self.config.window,
        lambda self, h, w: min(h, w) > self.config.sizes["side"],
        lambda self, h, w: (h, w) == (97, 97),
    ],
)
def test_sizes_are_tried_wherever_the_code_keeps_them(is_beyond, tmp_path):
    path = exported(nn.ReLU(), tmp_path, {"x": torch.ones(1, 1, 8, 8)}, free={"x": {2: "h", 3: "w"}})
    assert graphcheck.compare(made(Limited, is_beyond), path).verdict == "different"


def test_flat_inputs_make_a_tuple_and_a_guess_is_noted(tmp_path):
    model, example = made(nn.LSTM, 32, 4), {"input": X[:, None], "state": dict.fromkeys("hc", torch.ones(1, 1, 4))}
    example["state"]["c"] = torch.zeros(1, 1, 4)
    graphcheck.assert_equivalent(model, exported(model, tmp_path, example))
    path = exported(made(Subtracts), tmp_path, {"a": X, "b": -X, "factor": X + 1})
    notes = graphcheck.assert_equivalent(made(Subtracts), path, **QUICK).notes
    assert any("passed the input 'factor' as 'scale'" in each for each in notes)
    graphcheck.assert_equivalent(made(Subtracts), path, example=(X, X, X), **QUICK)


def test_a_mask_that_is_set_at_the_padding_never_hides_a_whole_row(tmp_path):
    class Attends(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.TransformerEncoderLayer(32, 2, 8, batch_first=True)

        def forward(self, x, mask):
            return self.layer(x, src_key_padding_mask=mask)

    example = {"x": X.repeat(3, 1, 1), "mask": torch.zeros(3, 2, dtype=torch.bool)}
    path = exported(made(Attends), tmp_path, example)
    assert "set at the padding" in graphcheck.assert_equivalent(made(Attends), path).inputs["mask"]


@pytest.mark.parametrize(
    "last",
    [
        lambda y: nn.functional.group_norm(y, 2),
        lambda y: nn.functional.instance_norm(y).relu(),
        lambda y: nn.functional.interpolate(y, (75, 75), mode="bilinear"),
        lambda y: y.flatten(2).mean(2),
        lambda y: torch.stft(y.flatten(1), 64, window=torch.ones(64), return_complex=False),
        lambda y: tuple(y.flatten(1).softmax(1).topk(5)),
        lambda y: tuple(y.flatten(1).sigmoid().topk(5)),
    ],
    ids=["group_norm", "instance_norm", "resize", "mean", "stft", "softmax", "sigmoid"],
)
@pytest.mark.slow
def test_kernels_that_round_otherwise_pass_and_hide_no_fault(last, tmp_path):
    model = made(networks.Computes, last)
    model.dense = made(nn.Conv2d, 3, 8, 3)
    path = exported(model, tmp_path, {"x": torch.ones(2, 3, 34, 34)}, free={"x": {0: "batch"}})
    graphcheck.assert_equivalent(model, path)
    wrong = changed(model, lambda each: each.dense.weight[:, 0].mul_(1.001))
    assert graphcheck.compare(wrong, path).verdict == "different"
