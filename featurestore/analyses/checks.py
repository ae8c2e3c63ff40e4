"""The verdict that `compare`, `drift` and `audit` share. A check passes only on evidence."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from featurestore.errors import UsageError

Word = Literal["pass", "unsure", "fail"]
PASS: Word = "pass"
UNSURE: Word = "unsure"
FAIL: Word = "fail"
_FROM_BEST = (PASS, UNSURE, FAIL)


class Check(NamedTuple):
    """For a pass, the `reason` says what is ruled out. For an unsure one, also what would settle it."""

    verdict: Word
    reason: str


def overall(checks: Iterable[Check]) -> tuple[Word, list[str]]:
    """The worst verdict, and its reasons."""
    worst_first = sorted(checks, key=lambda one: _FROM_BEST.index(one.verdict), reverse=True)
    verdict = worst_first[0].verdict
    return verdict, list(dict.fromkeys(one.reason for one in worst_first if one.verdict == verdict))


def parse_tolerance(value: float | str | None, *, scale: float = 1, most: float = math.inf) -> float | None:
    """With a percent sign, it is a share of the `scale`."""
    if value is None:
        return None
    text = str(value).strip().replace(",", ".")
    try:
        tolerance = float(text.rstrip("%")) * (scale / 100 if text.endswith("%") else 1)
    except ValueError:
        tolerance = math.nan
    if not 0 <= tolerance < math.inf:
        raise UsageError(f"--tolerance takes a number from 0 up, such as 0.02 or 2%, not {value}.")
    if tolerance >= most:
        raise UsageError(
            f"--tolerance {value} would accept any harm, since {most:g} is the whole. For a hundredth of it, give "
            f"{most / 100:g}."
        )
    return tolerance
