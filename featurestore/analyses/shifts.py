"""The sets of images on which a paired outcome got worse or better."""

from dataclasses import dataclass

import numpy as np

from featurestore.analyses.harm import Harm
from featurestore.analyzers.bounded_means import effective_units
from featurestore.analyzers.tails import SIGNIFICANCE
from featurestore.findings.candidates import Finding, typical
from featurestore.findings.evidence import honest_gap
from featurestore.findings.finder import Finder
from featurestore.findings.search import Pick
from featurestore.findings.tested import Described

_SIGNIFICANCE = 0.6 * SIGNIFICANCE


@dataclass(frozen=True, kw_only=True)
class Shift(Finding):
    """`gap` is the size of the change from `before` to `after`. `performance` is `after`.

    `cautious` is an estimate of the true change that allows for the set's having been picked, as does its 95%
    interval from `low` to `high`.
    """

    performance: float
    before: float
    after: float
    gap: float
    cautious: float
    low: float
    high: float
    examples: list[str]


def shift(finder: Finder, harm: Harm, pick: Pick, *, sign: int = 1) -> Shift | None:
    """A set that merely gained less than the rest has not got worse."""
    members, critical = finder.members(pick.candidate), pick.candidate.critical
    rows = harm.tested(members)
    surprise = harm.surprise(rows, pick.redundancy, sign=sign)
    if surprise <= critical:
        return None
    before, after = harm.means(members)
    moves = sign * harm.falls[rows]
    residuals = np.bincount(harm.units[rows], moves - moves.mean())
    # A set that was picked for having no exception may still have some, as in Wilson's interval.
    unseen = 2 * critical * np.square(moves.mean()) * len(rows) / effective_units(harm.units[rows])
    error = float(np.sqrt(pick.redundancy * (residuals @ residuals + unseen))) / len(rows)
    seen = abs(after - before)
    gap = honest_gap(seen, error, seen * np.sqrt(critical / surprise))
    return Shift(
        **finder.finding(pick, members).shared_fields(),
        performance=after,
        before=before,
        after=after,
        gap=gap.seen,
        cautious=gap.cautious,
        low=gap.low,
        high=min(gap.high, max(seen, harm.old.best or np.inf)),
        examples=finder.tested.view.ids_at(typical(members)),
    )


def shifts(finder: Finder, harm: Harm, described: Described | None, *, sign: int) -> list[Shift]:
    """Those that got worse, or with a `sign` of -1 better, and did so by more than the rest."""
    picks = finder.below_the_rest(-sign * harm.falls, _SIGNIFICANCE, described)
    return list(filter(None, (shift(finder, harm, pick, sign=sign) for pick in picks)))
