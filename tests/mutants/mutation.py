"""Planting one fault in a pass, and letting the fuzzer hunt it."""

import ast
import sys
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from types import CodeType

from graphcheck.fuzz.campaign import Effort, run_campaign
from graphcheck.fuzz.examples import from_picks, pattern_example, patterns_of
from graphcheck.fuzz.outcomes import Kind, Outcome
from graphcheck.fuzz.properties import check_passes
from graphcheck.passes.registry import PASSES


@dataclass(frozen=True)
class Mutant:
    """`old` is text as `ast.unparse` spells it. It becomes `new`, or with none its statement is taken out."""

    pass_name: str
    old: str
    new: str | None = None
    within: str = ""
    """The function or method that holds it, if not the pass's own."""

    def __str__(self):
        return f"{self.pass_name}: " + (f"without {self.old}" if self.new is None else f"{self.old} -> {self.new}")


@cache
def _definitions():
    """Each function and method under graphcheck.passes: what owns it, and its syntax."""
    found = []
    for name, module in list(sys.modules.items()):
        if name.startswith("graphcheck.passes."):
            for top in ast.parse(Path(module.__file__).read_bytes()).body:
                owner, body = (
                    (getattr(module, top.name), top.body) if isinstance(top, ast.ClassDef) else (module, [top])
                )
                found += [(owner, each.name, ast.unparse(each)) for each in body if isinstance(each, ast.FunctionDef)]
    return found


class _Remover(ast.NodeTransformer):
    def __init__(self, text):
        self.text, self.count = text, 0

    def visit_Expr(self, statement):
        if isinstance(statement.value, ast.Constant) or self.text not in ast.unparse(statement):
            return statement
        self.count += 1
        return ast.copy_location(ast.Pass(), statement)


def _mutated(mutant, source):
    if mutant.new is not None:
        return ast.parse(source.replace(mutant.old, mutant.new)), source.count(mutant.old)
    remover = _Remover(mutant.old)
    return remover.visit(ast.parse(source)), remover.count


@cache
def _compiled(mutant):
    """The function to change, and its new code."""
    name = mutant.within or mutant.pass_name
    targets = [(owner, *_mutated(mutant, source)) for owner, each, source in _definitions() if each == name]
    targets = [target for target in targets if target[2]]
    if [count for _, _, count in targets] != [1]:
        raise LookupError(f"the mutant '{mutant}' must match exactly one place in {name}; bring it up to date")
    owner, tree, _ = targets[0]
    codes = compile(tree, "<mutant>", "exec").co_consts
    function = getattr(getattr(owner, name), "function", getattr(owner, name))
    return function, next(code for code in codes if isinstance(code, CodeType) and code.co_name == name)


@contextmanager
def planted(mutant):
    function, code = _compiled(mutant)
    original, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = original


@dataclass(frozen=True)
class Hunt:
    outcome: Outcome | None
    """The smallest counterexample, if the mutant was caught."""
    examples: int


def hunt(mutant, examples=200, seed=0, shrinks=Effort.shrinks):
    """Firing on a declared near miss only counts once the examples have shown nothing worse."""
    near_misses = []

    def check(example, hasty):
        with planted(mutant):
            outcome = check_passes(example, hasty)
        if outcome.kind.is_fault and check_passes(example, hasty).kind.is_fault:
            return replace(outcome, kind=Kind.INCONCLUSIVE)  # The sound pass fails too, so the mutant is not the cause.
        if outcome.kind is Kind.NEAR_MISS:
            near_misses.append(outcome)
            return replace(outcome, kind=Kind.HELD)
        return outcome

    drawn = from_picks(partial(pattern_example, patterns=patterns_of(PASSES[mutant.pass_name])))
    campaign = run_campaign(str(mutant), drawn, check, Effort(examples, seed, shrinks=shrinks))
    found = [finding.outcome for finding in campaign.findings] or near_misses
    return Hunt(min(found, key=lambda each: len(each.example.graph), default=None), campaign.examples)
