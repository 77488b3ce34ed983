"""Did this rewrite change the model?"""

from graphcheck.engines.model import Model
from graphcheck.passes.registry import Fidelity
from graphcheck.verify.options import Options
from graphcheck.verify.result import Result


def compare_models(
    before: Model, after: Model, options: Options, *, fidelity: Fidelity | None = None, bound: float | None = None
) -> Result:
    raise NotImplementedError
