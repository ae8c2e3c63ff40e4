"""Which columns of two datasets say something of their images, and which only say when or where they were put."""

import numpy as np
import pyarrow.compute as pc

from featurestore.errors import listing
from featurestore.findings.causes import causal_columns, is_named_for, ranks
from featurestore.notices import notice
from featurestore.tables.table import as_numbers
from featurestore.vectors import Floats
from featurestore.view.view import Cells, View

_MOST_EMPTY = 0.05
_OF_TIME = r"date(time)?|day|week|month|year|time(stamp)?|batch|run|version|index|id|counter|frame|seq(uence)?"
_IN_STEP, _FEWEST_STEPS = 0.99, 10
_UNEVEN = 0.1


def _mostly_among(cells: Cells, others: Cells) -> bool:
    return bool(np.mean(pc.is_in(cells, pc.unique(others).drop_null())) > 0.5)


def _numbers(cells: Cells) -> Floats | None:
    """A few cells may say something else, such as that a sensor failed."""
    numbers = as_numbers(cells.drop_null())
    return numbers[np.isfinite(numbers)] if np.mean(~np.isfinite(numbers)) < _MOST_EMPTY else None


def _counts(numbers: Floats) -> bool:
    """Whether it rises with the rows' order, or takes evenly spread whole numbers about once each or equally often."""
    distinct, times = np.unique(numbers, return_counts=True)
    if len(distinct) < _FEWEST_STEPS:
        return False
    if np.corrcoef(ranks(numbers), np.arange(len(numbers)))[0, 1] > _IN_STEP:
        return True
    is_even = np.abs(distinct - np.linspace(distinct[0], distinct[-1], len(distinct))).max() < _UNEVEN * np.ptp(
        distinct
    )
    return bool(is_even and not (distinct % 1).any() and (np.median(times) == 1 or np.ptp(times) <= 1))


def _goes_on(name: str, old: Floats, new: Floats) -> bool:
    """Whether it is a counter, a clock or a numbering, whose new values just come after the old ones."""
    if _counts(old):
        return _counts(new) or new.min() >= old.max()
    numbers_the_batch = not np.ptp(old) and not np.ptp(new) and new[0] == old[0] + 1
    return numbers_the_batch or (is_named_for(_OF_TIME, name) and new.max() > old.max())


def _is_comparable(name: str, was: Cells, now: Cells) -> bool:
    if max(was.null_count / len(was), now.null_count / len(now)) >= _MOST_EMPTY:
        return False
    old, new = _numbers(was), _numbers(now)
    if name == "label" or old is None or new is None:
        return _mostly_among(was, now) or _mostly_among(now, was)
    return not _goes_on(name, old, new)


def comparable_columns(old: View, new: View, spared: list[str]) -> list[str]:
    names = causal_columns(old, [np.zeros(len(old))], spared=spared)
    kept = [
        name for name in names if name in new.own_columns and _is_comparable(name, old.column(name), new.column(name))
    ]
    if left_out := [name for name in names if name not in kept]:
        notice(
            f"Some columns ({listing(left_out)}) are not compared: they count or tell the time, have other values "
            "on each side, or are often empty or missing."
        )
    return kept
