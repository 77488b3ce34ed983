"""Real PyTorch models against their exports, beside `torch.onnx.verification`: python -m benchmarks.exports [NAME ...]

Each fault is planted in the module that the export is checked against, so one export serves for all ten.
"""

import argparse
import json
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measuring import measure

NAMES = {
    "resnet50": "microsoft/resnet-50",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilgpt2": "distilbert/distilgpt2",
}
_FOLDER = Path(__file__).parent / "models"

Fault = Callable[[Any], object]


def _module(name: str) -> Any:
    import torch
    import transformers

    kinds = {"resnet50": "AutoModelForImageClassification", "minilm": "AutoModel", "distilgpt2": "AutoModelForCausalLM"}
    model = getattr(transformers, kinds[name]).from_pretrained(NAMES[name])

    class Images(torch.nn.Module):
        def forward(self, pixel_values: Any) -> Any:
            return self.model(pixel_values).logits

    class Tokens(torch.nn.Module):
        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            return self.model(input_ids, attention_mask=attention_mask, use_cache=False)[0]

    module = Images() if name == "resnet50" else Tokens()
    module.model = model
    return module.eval()


def _example(name: str) -> tuple[Any, ...]:
    import torch

    torch.manual_seed(0)
    if name == "resnet50":
        return (torch.randn(2, 3, 224, 224),)
    return torch.randint(1000, 20000, (2, 16)), torch.ones(2, 16, dtype=torch.long)


def _export(name: str, module: Any) -> Any:
    import torch

    sizes = ({0: "batch"},) if name == "resnet50" else ({0: "batch", 1: "sequence"},) * 2
    return torch.onnx.export(module, _example(name), dynamic_shapes=sizes, verbose=False)


def _faults(name: str) -> dict[str, Fault]:
    """Five change numbers or ops, and five are Python that a trace would have frozen."""
    import torch

    def of_kind(module: Any, *kinds: str) -> list[Any]:
        return [each for each in module.modules() if type(each).__name__ in kinds]

    def middle(module: Any, *kinds: str) -> Any:
        return (found := of_kind(module, *kinds))[len(found) // 2]

    products, norms = ("Conv2d", "Linear", "Conv1D"), ("BatchNorm2d", "LayerNorm")

    def changing(kinds: tuple[str, ...], change: Callable[[Any, Any], Any]) -> Fault:
        return lambda module: middle(module, *kinds).register_forward_hook(lambda _, x, y: change(x[0], y))

    def on_the_inputs(change: Callable[..., tuple[Any, ...]]) -> Fault:
        return lambda module: module.register_forward_pre_hook(lambda _, inputs: change(*inputs))

    def other_gelu(x: Any, _: Any) -> Any:
        return torch.nn.functional.gelu(x, approximate="tanh" if name == "minilm" else "none")

    def epsilon(module: Any) -> None:
        norm = middle(module, *norms)
        norm.eps = 1e-3 if norm.eps > 1e-6 else 1e-5

    shared = {
        "a weight off by 0.1%": lambda module: middle(module, *products).weight.data.mul_(1.001),
        "a weight off by 0.01%": lambda module: middle(module, *products).weight.data.mul_(1.0001),
        "another epsilon": epsilon,
        "a bias off by 0.001": lambda module: middle(module, *norms).bias.data.add_(1e-3),
        "a frozen batch size": changing(products, lambda x, y: y * (2 / len(y)) ** 0.5),
        "a branch for one row": changing(products, lambda x, y: y * 1.1 if len(y) == 1 else y),
    }
    if name == "resnet50":
        return shared | {
            "a leaky Relu": changing(("ReLU",), lambda x, y: torch.nn.functional.leaky_relu(x, 0.001)),
            "a branch on bytes": on_the_inputs(lambda x: (x / 255 if x.max() > 50 else x,)),
            "a branch on [0, 1]": on_the_inputs(lambda x: (2 * x - 1 if x.min() >= 0 else x,)),
            "a branch on darkness": on_the_inputs(lambda x: (4 * x if x.std().item() < 0.1 else x,)),
        }
    return shared | {
        "the other GELU": changing(("GELUActivation", "NewGELUActivation"), other_gelu),
        "a frozen length": changing(products, lambda x, y: y * (16 / y.shape[1]) ** 0.5),
        "a branch on padding": on_the_inputs(lambda ids, mask: (ids, mask if mask.all() else torch.ones_like(mask))),
        "a limit of 128 tokens": changing(products, lambda x, y: y * 1.1 if y.shape[1] > 128 else y),
    }


def _ours(name: str, module: Any) -> float:
    import graphcheck

    return float(not graphcheck.compare(module, _FOLDER / f"{name}.exported.onnx").equivalent)


def _peers(name: str, module: Any) -> float:
    """The largest error on the example. It runs a trace of the module, which cannot be made of a branch on values."""
    import onnx_ir
    import onnxruntime
    import torch
    from torch.onnx import verification

    try:
        traced = torch.export.export(module, _example(name))
    except torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode:
        return math.nan
    program = torch.onnx.ONNXProgram(onnx_ir.load(path := _FOLDER / f"{name}.exported.onnx"), traced)
    program.initialize_inference_session(lambda _: onnxruntime.InferenceSession(path))
    return max(float(each.max_abs_diff) for each in verification.verify_onnx_program(program, _example(name)))


def _run(tool: str, name: str, mode: str) -> dict[str, Any]:
    """The mode is `sound`, or how many faults to plant."""
    module, errors = _module(name), {}
    if tool == "export":
        _FOLDER.mkdir(exist_ok=True)
        _export(name, module).save(_FOLDER / f"{name}.exported.onnx")
        return {}
    check = _ours if tool == "graphcheck" else _peers
    if mode == "sound":
        start, error = time.perf_counter(), check(name, module)
        return {"seconds": time.perf_counter() - start, "error": error}
    for words, plant in list(_faults(name).items())[: int(mode)]:
        plant(module := _module(name))
        errors[words] = check(name, module)
    return errors


def _cells(tool: str, name: str, faults: int) -> list[str]:
    (sound, megabytes), (errors, _) = (_step(tool, name, mode) for mode in ("sound", str(faults)))
    if tool == "graphcheck":
        limit, verdict = 0.0, "a false alarm" if sound["error"] else "equivalent"
    else:
        # It only measures, so it is given the tightest power of ten that the sound export passes.
        limit = 10.0 ** math.ceil(math.log10(sound["error"]))
        verdict = f"within {limit:g}"
    missed = [words + " (no trace)" * math.isnan(error) for words, error in errors.items() if not error > limit]
    cost = f"{sound['seconds']:.1f} s", f"{megabytes:,.0f} MB"
    return [name, tool, verdict, *cost, f"{len(errors) - len(missed)} of {len(errors)}", ", ".join(missed)]


def _step(tool: str, name: str, mode: str) -> tuple[Any, float]:
    cost = measure(sys.executable, "-m", "benchmarks.exports", "--step", tool, name, mode, family=mode == "sound")
    return json.loads(next(line for line in cost.output.splitlines()[::-1] if line[:1] == "{")), cost.megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--faults", type=int, default=10, choices=range(1, 11), metavar="N", help="only the first N")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    print("| Model | Tool | The sound export | Time | Memory | Faults reported | Not reported |\n" + "| --- " * 7 + "|")
    for name in arguments.names or NAMES:
        if not (_FOLDER / f"{name}.exported.onnx").exists():
            _step("export", name, "")
        for tool in ("graphcheck", "torch.onnx.verification"):
            print("|", " | ".join(_cells(tool, name, arguments.faults)), "|", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--step"]:
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
        print(json.dumps(_run(*sys.argv[2:])))
    else:
        main()
