"""Fuzzing on ONNX's own graphs."""

from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import hypothesis
import onnx
from hypothesis import strategies as st

from graphcheck.engines.graph_model import GraphModel
from graphcheck.engines.loading import open_model
from graphcheck.engines.onnx_model import OnnxModel
from graphcheck.engines.optimisers import OPTIMISERS
from graphcheck.errors import GraphcheckError
from graphcheck.formats.onnx_parts import with_weights
from graphcheck.fuzz.campaign import Effort, run_campaign
from graphcheck.fuzz.onnx_graphs.hints import likeliest
from graphcheck.fuzz.onnx_graphs.models import EVERYTHING, Scope
from graphcheck.fuzz.onnx_trials.examples import SHRINKS, OnnxExample
from graphcheck.fuzz.onnx_trials.isolation import CAN_ISOLATE, Isolated
from graphcheck.fuzz.onnx_trials.steering import Steering
from graphcheck.fuzz.onnx_trials.targets import Function, Installed, Rules, Target
from graphcheck.fuzz.onnx_trials.trial import OnnxCheck
from graphcheck.fuzz.outcomes import Campaign
from graphcheck.fuzz.screen import Domain
from graphcheck.fuzz.tools import comes_from, model_for, with_named_outputs
from graphcheck.ir import Graph
from graphcheck.verify.interface.choosing import choose_ends
from graphcheck.verify.options import Options
from graphcheck.workflows.running import main_feeds, require_valid

_MOST_NODES, _MOST_BYTES = 500, 2**22
_SHRINKS, _SHRINK_SECONDS, _MOST_REDUCED = 150, 10, 400


def fuzz_on_onnx(
    rewrite: Any,
    example: object,
    effort: Effort,
    domain: Domain = None,
    *,
    isolate: bool = False,
    timeout: float = 60,
    scope: Scope = EVERYTHING,
) -> Campaign:
    target = _target(rewrite)
    effort = replace(effort, shrinks=_SHRINKS, shrink_seconds=_SHRINK_SECONDS, most_reduced=_MOST_REDUCED)
    with ExitStack() as stack:
        if isolate and CAN_ISOLATE and not isinstance(target, Installed):
            target = stack.enter_context(closing(Isolated(target, timeout)))
        check, passes = OnnxCheck(target, timeout), target.passes()
        if isinstance(example, st.SearchStrategy):
            drawn = example.map(lambda model: OnnxExample(_in_onnx(model), domain))
            campaign = run_campaign(target.name, drawn, check, effort, SHRINKS)
        else:
            like = None if example is None else example_model(example)
            campaign = _steered(check, effort, domain, like, scope._replace(wanted=likeliest(target.ops)))
    campaign.passes.update(dict.fromkeys(passes, 0))
    campaign.fired_title = "fired" if passes else "ops that it changed"
    return campaign


def _target(rewrite: Any) -> Target:
    if isinstance(rewrite, str):
        return Installed(OPTIMISERS[rewrite.lower()])
    return Function(rewrite) if callable(rewrite) and not comes_from(rewrite, "onnxscript.rewriter") else Rules(rewrite)


def _steered(check: OnnxCheck, effort: Effort, domain: Domain, like: onnx.ModelProto | None, scope: Scope) -> Campaign:
    """Hypothesis could not draw a steered example again, so its database is given the counterexamples themselves."""
    database = hypothesis.settings().database if effort.seed is None else None
    key = f"graphcheck onnx {check.target.name}".encode(errors="replace")
    remembered = sorted(database.fetch(key)) if database else []
    steering = Steering(effort.seed, domain, like, [*map(onnx.ModelProto.FromString, remembered)], scope)
    drawn = st.binary(min_size=8, max_size=8).map(steering.draw)
    campaign = run_campaign(check.target.name, drawn, check, effort, SHRINKS, steering.observe)
    if database:
        for content in remembered:
            database.delete(key, content)
        for finding in campaign.findings:
            database.save(key, finding.outcome.example.graph.SerializeToString())
    return campaign


def _in_onnx(model: Any) -> onnx.ModelProto:
    lowered: onnx.ModelProto = model_for(with_named_outputs(model), "onnx") if isinstance(model, Graph) else model
    return lowered


def example_model(example: object) -> onnx.ModelProto:
    """The user's example. It must be small, and run."""
    model = open_model(example)
    if not isinstance(model, OnnxModel | GraphModel):
        raise GraphcheckError(f"{model.label}: an example must be an ONNX model or a GraphDef, not {model.format}")
    if model.size[0] > _MOST_NODES or model.size[1] > _MOST_BYTES:
        raise GraphcheckError(
            f"{model.label} is too large to vary: an example may have {_MOST_NODES} nodes and {_MOST_BYTES // 2**20} "
            "MiB; cut out the part on which the rewrite fires, as with onnx.utils.extract_model"
        )
    ends = choose_ends(model, Options())
    require_valid(model, ends.inputs, ends.outputs)
    model.run(main_feeds(model, Options())[0], ends.outputs)
    if isinstance(model, GraphModel):
        return _in_onnx(model.graph.but(inputs=tuple(ends.inputs), outputs=tuple(ends.outputs)))
    return with_weights(model.file.model, model.file.mapped)
