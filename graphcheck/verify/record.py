"""What the samples have shown so far. It holds sums, so it does not grow with their number."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from graphcheck.verify.interface.pairing import Link
from graphcheck.verify.outputs.accuracy import Agreement
from graphcheck.verify.result import Accuracy
from graphcheck.verify.trial import Trial

_GIVEN = "given data"


class Record:
    def __init__(self) -> None:
        self.agreements: dict[Link, Agreement] = {}
        """On the main samples."""
        self.set_aside: dict[int, str] = {}
        self.main_count = 0
        self._on_given_data: dict[Link, Agreement] = {}
        self._groups: Counter[str] = Counter()
        self._digests: set[tuple[Link, int]] = set()
        """Of the outputs that cannot be subtracted, so that their variation still shows."""

    def add(self, trial: Trial) -> None:
        sample = trial.sample
        numeric = {link: value for link, value in trial.expected.items() if value.dtype.kind == "f"}
        if (
            not sample.main
            and numeric
            and not any(np.isfinite(value).any() or not value.size for value in numeric.values())
        ):
            self.set_aside[sample.index] = f"{sample}: BEFORE's outputs are not finite"
            return
        self._groups[sample.group] += 1
        if not sample.main:
            return
        self.main_count += 1
        self._digests |= {
            (link, hash(tuple(value.flat))) for link, value in trial.expected.items() if link not in numeric
        }
        for link, expected in numeric.items():
            if expected.shape != trial.got[link].shape:
                self._digests.add((link, hash(expected.tobytes())))
            else:
                discrete = trial.ours[link.before].dtype.kind in "iub" and np.array_equal(
                    expected, trial.ours[link.before]
                )
                for table in (self.agreements, *([self._on_given_data] if sample.group == _GIVEN else [])):
                    table.setdefault(link, Agreement()).add(expected, trial.got[link], discrete=discrete)

    @property
    def varies(self) -> bool:
        return any(each.varies for each in self.agreements.values()) or len(self._digests) > len(
            {link for link, _ in self._digests}
        )

    @property
    def total(self) -> int:
        return self._groups.total()

    def groups(self) -> tuple[str, ...]:
        return tuple(f"{group} ({count})" if count > 1 else group for group, count in self._groups.items())

    def accuracy(self, outputs: Iterable[Link]) -> list[Accuracy]:
        table = self._on_given_data or self.agreements
        return [table[link].summary(link.before) for link in outputs if link in table]
