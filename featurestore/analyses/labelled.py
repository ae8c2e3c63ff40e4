"""Whether the labelled images can stand for the others."""

from typing import Literal

import numpy as np

from featurestore.analyzers.bounded_means import effective_units
from featurestore.analyzers.tails import critical_surprise
from featurestore.scoring.subject import Subject
from featurestore.scoring.verdicts import Verdict
from featurestore.view.view import Units

_FAR_APART = 0.1  # Kolmogorov's distance. A review queue of a tenth has 0.9.
_SIGNIFICANCE = 0.001
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


def why_unrepresentative(subject: Subject, verdict: Verdict, units: Units | None = None) -> str | None:
    """They are told from a random sample by their confidences, with Dvoretzky, Kiefer and Wolfowitz's bound."""
    labelled = verdict.judged_by.known
    if labelled.all() or not labelled.any() or not verdict.has_confidence:
        return None
    every = verdict.rank[labelled | ~subject.zero_shot.seen] if subject.zero_shot else verdict.rank
    own, every = np.sort(verdict.rank[labelled]), np.sort(every)
    leads = np.concatenate(
        [np.searchsorted(own, own, side) / len(own) - np.searchsorted(every, own, side) / len(every) for side in _SIDES]
    )
    lead = leads[np.abs(leads).argmax()]
    independent = effective_units((units or subject.view.units()).of_row[labelled])
    if abs(lead) < _FAR_APART or 2 * independent * lead**2 <= critical_surprise(_SIGNIFICANCE, len(_SIDES)):
        return None
    how = "lower, as in a review queue" if lead > 0 else "higher"
    return f"The {len(own):,} labelled images are no random sample of all {len(every):,}: their confidences are {how}."
