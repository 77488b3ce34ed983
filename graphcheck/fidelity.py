"""How close a rewrite promises to stay to the model that it was given."""

import enum
from collections.abc import Iterable


class Fidelity(enum.StrEnum):
    """Ordered from the strictest promise to none."""

    ANNOTATION = "annotation"
    EXACT = "exact"
    ROUNDING = "rounding"
    APPROXIMATE = "approximate"
    QUANTIZING = "quantizing"
    EDITING = "editing"

    @staticmethod
    def loosest(fidelities: Iterable["Fidelity"]) -> "Fidelity":
        return max(fidelities, key=list(Fidelity).index, default=Fidelity.EXACT)


ANNOTATION, EXACT, ROUNDING, APPROXIMATE, QUANTIZING, EDITING = Fidelity
