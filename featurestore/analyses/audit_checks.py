"""The verdict of `audit`, from its counts."""

from collections.abc import Iterator
from dataclasses import dataclass

from featurestore.analyses.checks import FAIL, PASS, UNSURE, Check
from featurestore.analyzers.tails import SIGNIFICANCE, binomial_surprise, critical_surprise

_FLAGGED_WHEN_CLEAN = 0.05  # Clean datasets get up to about this share of each flag. A leak has no such allowance.
_LEAST_POWER, _MOST_JUDGED = 0.5, 0.9


@dataclass(frozen=True, kw_only=True)
class Flags:
    """`leaks` is None where none were looked for. `power` is the share of wrong labels that would be doubted."""

    rows: int
    copies: int
    leaks: int | None
    labelled: int
    judged: int
    doubted: int
    confirmed: int
    power: float


def _counted(flagged: int, among: int, what: str, tolerance: float, *, is_default: bool) -> Check:
    """The default stands for flags that fall by chance, so only clearly more than that fails."""
    count = f"{flagged:,} of {among:,} {what} ({flagged / among:.1%})"
    accepted = f"the {100 * tolerance:g}% that is accepted"
    if flagged <= tolerance * among:
        return Check(PASS, f"{count}, which is within {accepted}." if flagged else f"{count}.")
    if is_default and binomial_surprise(flagged, among, tolerance) <= critical_surprise(SIGNIFICANCE):
        return Check(UNSURE, f"{count}, a little over {accepted}. Look at them, and then mend them or set --tolerance.")
    return Check(FAIL, f"{count}, which is over {accepted}.")


def _of_labels(flags: Flags, tolerance: float, *, is_default: bool) -> Iterator[Check]:
    if not flags.labelled:
        yield Check(PASS, "There are no labels to check.")
        return
    if flags.judged:
        yield _counted(flags.doubted, flags.judged, "labels are doubtful", tolerance, is_default=is_default)
    if flags.confirmed == flags.labelled:
        yield Check(PASS, "A person has confirmed every label.")
    elif flags.judged < _MOST_JUDGED * flags.labelled:
        reason = f"Only {flags.judged:,} of {flags.labelled:,} labels could be judged."
        yield Check(UNSURE, f"{reason} That takes 50 labelled images, two classes, and five images in a class.")
    elif flags.power < _LEAST_POWER:
        yield Check(
            UNSURE,
            f"The labels hardly follow from the pictures, so only {flags.power:.0%} of wrong ones would be noticed. "
            "They may be shuffled, or about something that the encoder can't see. Add --predictions of a model that "
            "wasn't trained on them.",
        )
    else:
        yield Check(PASS, f"Of labels that were swapped at random, about {flags.power:.0%} would have been noticed.")


def audit_checks(flags: Flags, tolerance: float | None) -> Iterator[Check]:
    """`tolerance` is the share of the images that may have each kind of flag."""
    if flags.leaks is not None:
        what = "images have a copy in the other dataset"
        yield _counted(flags.leaks, flags.rows, what, tolerance or 0, is_default=False)
        yield Check(PASS, "Only leaks were checked. To check copies and labels, leave out --against.")
        return
    accepted, is_default = _FLAGGED_WHEN_CLEAN if tolerance is None else tolerance, tolerance is None
    yield _counted(flags.copies, flags.rows, "images are copies or near-copies", accepted, is_default=is_default)
    yield from _of_labels(flags, accepted, is_default=is_default)
