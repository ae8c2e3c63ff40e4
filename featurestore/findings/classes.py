"""Telling a set that does worse within its classes from one that merely consists of hard classes."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from featurestore.findings.candidates import Candidate
from featurestore.findings.descriptions import FEWEST_IMAGES
from featurestore.findings.evidence import Population
from featurestore.view.categories import Categories
from featurestore.view.where import Condition

_MUCH_OF_THE_CLASS, _MUCH_OF_THE_SET = 0.5, 0.2
_NAMED = 4


def _spelt(names: list[str]) -> str:
    if len(names) > _NAMED:
        names = [*names[: _NAMED - 1], f"{len(names) - _NAMED + 1:,} more"]
    return "label = " + " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


class Classes:
    """`strata` has a number for each row's class. Unlabelled rows and tiny classes share the number 0."""

    def __init__(self, labels: Categories) -> None:
        self._labels = labels.keeping(labels.sizes() >= FEWEST_IMAGES)
        self.strata = self._labels.codes + 1

    def behind(self, one: Candidate, rest: Population, known: Collection[str]) -> Candidate | None:
        """The hard classes that make up the set, as a candidate in its place. Those `known` are found by themselves."""
        left = np.arange(len(self.strata)) if rest.among is None else np.flatnonzero(rest.among)
        count, names = len(self._labels.names) + 1, self._labels.names
        sizes, sums = (np.bincount(self.strata[left], own, count)[1:] for own in (None, rest.values[left]))
        taken = np.bincount(self.strata[np.intersect1d(one.rows, left)], minlength=count)[1:]
        shortfall = sizes * rest.mean - sums
        is_part = (taken >= _MUCH_OF_THE_CLASS * sizes) | (taken >= _MUCH_OF_THE_SET * taken.sum())
        chosen = [at for at in np.argsort(-shortfall) if is_part[at] and shortfall[at] > 0 and names[at] not in known]
        if not chosen:
            return None
        conditions = tuple(Condition("label", "=", names[at]) for at in chosen)
        return replace(
            one,
            kind="column",
            name=_spelt([names[at] for at in chosen]),
            rows=np.flatnonzero(np.isin(self._labels.codes, chosen)),
            topic=conditions[0] if len(chosen) == 1 else conditions,
            conditions=conditions,
            pictures=None,
            also=(),
        )
