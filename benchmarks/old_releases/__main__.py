"""How many of ten faults that the trackers record as fixed does the fuzzer find again, given no example?

python -m benchmarks.old_releases [TOOL ...] [--examples N] [--seed N]

A fault counts as found if a counterexample has the ops that it needs, crashes the tool only if the fault does, and is
handled rightly by the release with the fix.
"""

import argparse
from itertools import groupby

import onnx

from benchmarks.old_releases.environments import Release
from benchmarks.old_releases.faults import FAULTS
from graphcheck.fuzz.campaign import Effort
from graphcheck.fuzz.onnx_graphs.models import Scope
from graphcheck.fuzz.onnx_trials.examples import OnnxExample
from graphcheck.fuzz.onnx_trials.targets import Function
from graphcheck.fuzz.onnx_trials.trial import OnnxCheck
from graphcheck.fuzz.outcomes import Kind
from graphcheck.workflows.onnx_fuzzing import fuzz_on_onnx


def release_of(fault):
    return fault.tool, fault.faulty


def _judged(release, example):
    return OnnxCheck(Function(release), timeout=60)(example).kind


def rediscovered(faults, examples, seed):
    """For each fault, the smallest counterexample that shows it, if there is one."""
    with Release(*release_of(faults[0])) as old:
        scope = Scope.up_to(old.environment.highest_opset)
        campaign = fuzz_on_onnx(old, None, Effort(examples, seed, keep_going=True), scope=scope)
        crashes = {each.name for each in faults if _judged(old, OnnxExample(each.witness())) is Kind.CRASH}
    print(f"{old.name}: {len(campaign.findings)} groups of faults in {campaign.examples} examples", flush=True)
    outcomes = sorted((each.outcome for each in campaign.findings), key=lambda each: len(each.example.ops))
    for fault in faults:
        with Release(fault.tool, fault.fixed) as fixed:
            alike = (each for each in outcomes if (each.kind is Kind.CRASH) == (fault.name in crashes))
            suspects = (each for each in alike if fault.could_explain(each.example.graph))
            yield fault, next((each for each in suspects if not _judged(fixed, each.example).is_fault), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tools", nargs="*")
    parser.add_argument("--examples", type=int, default=3000, help="for each release")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="print each counterexample")
    arguments = parser.parse_args()
    chosen = sorted((each for each in FAULTS if each.tool in (arguments.tools or [each.tool])), key=release_of)
    found = 0
    for _, faults in groupby(chosen, release_of):
        for fault, outcome in rediscovered(list(faults), arguments.examples, arguments.seed):
            found += outcome is not None
            how = f"{outcome.kind} on {', '.join(outcome.example.ops)}" if outcome else "NOT FOUND"
            print(f"  {fault.name}: {how}", flush=True)
            if outcome and arguments.show:
                print(onnx.printer.to_text(outcome.example.graph))
    print(f"found {found} of {len(chosen)}")


if __name__ == "__main__":
    main()
