"""The sets of rows that a `--where` can name: values and ranges of columns, pairs of them, and ranges of measures."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.analyzers.tails import critical_surprise
from featurestore.findings.candidates import Candidate
from featurestore.findings.descriptions import FEWEST_IMAGES
from featurestore.findings.evidence import Population
from featurestore.tables.table import as_numbers
from featurestore.vectors import Floats, Indices
from featurestore.view.categories import Categories
from featurestore.view.view import View
from featurestore.view.where import Condition, one_spelling

_FEW_NUMBERS, _MANY_VALUES, _MOST_VALUES = 12, 200, 20_000
_TAILS = np.geomspace(0.005, 0.5, 22)
_CUT_FROM, _CUT_UP_TO = 0.9, 1.12  # Times a tail's share.
_MOST_WORDS = 2  # In a column of numbers, such as "unknown".
_PAIRED_TAIL, _MOST_PAIRED = 0.25, 64
_WORSE_THAN_ITS_PARTS = 3.0
_DATE = r"^\d{4}-\d\d-\d\d"
_COLUMN_WEIGHT, _MEASURE_WEIGHT, _PAIR_WEIGHT = 1.55, 1.2, 1.3  # Against a sentence, whose name is less sure.
_TEXTURE = "more grain or fine texture"
_TEXTURE_WEIGHT = 0.25  # Snow, fences and leaves all give that, so it comes last.

# For each side of a measure that means something: its word, the cut up to which that is true, and else its comparative.
_MEASURE_WORDS = {
    ("brightness", "<"): ("dark", 0.3, "darker"),
    ("brightness", ">"): ("bright", 0.65, "brighter"),
    ("contrast", "<"): ("low contrast", 0.12, "lower contrast"),
    ("contrast", ">"): ("high contrast", 0.3, "higher contrast"),
    ("sharpness", "<"): ("blurry", 0.9, "softer"),
    ("noise", ">"): ("noisy", 0.025, _TEXTURE),
    ("colourfulness", "<"): ("nearly grey", 0.04, "less colourful"),
    ("colourfulness", ">"): ("colourful", 0.3, "more colourful"),
    ("size", "<"): ("small", 100, "smaller"),
    ("size", ">"): ("large", 1000, "larger"),
    ("aspect", "<"): ("tall", 0.85, "narrower"),
    ("aspect", ">"): ("wide", 1.5, "wider"),
}


@dataclass(frozen=True)
class _Column:
    """`parts` are the sets that can be paired, and `codes` gives each row's part, or -1."""

    values: Sequence[tuple[Condition, Indices]]
    ranges: list[tuple[Condition, Indices]]
    parts: list[Condition]
    codes: Indices


def _round_between(low: float, high: float) -> str:
    """The shortest number that lies strictly between the two."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}e}") for digits in range(17))
    shortest = next((cut for cut in rounded if low < cut < high), middle)
    return np.format_float_positional(shortest, trim="-")


def tail(column: str, relation: str, numbers: Floats, shares: Collection[float]) -> Iterator[tuple[Condition, Indices]]:
    """Cuts near each share, at the widest gap there, which is where a group of its own would end."""
    sign = 1 if relation == "<" else -1
    order = np.argsort(sign * numbers, kind="stable")[: np.count_nonzero(~np.isnan(numbers))]
    ordered = sign * numbers[order].astype(float)
    gaps, ends = np.diff(ordered), set[int]()
    for share in shares:
        first, last = int(_CUT_FROM * share * len(order)), int(_CUT_UP_TO * share * len(order)) + 1
        if gaps[first:last].any():
            ends.add(first + int(gaps[first:last].argmax()) + 1)
    for end in sorted(end for end in ends if end >= FEWEST_IMAGES):
        low, high = sorted(sign * ordered[end - 1 : end + 1])
        margin = (high - low) / 8  # So that float32 and float64 agree on the side.
        yield Condition(column, relation, _round_between(low + margin, high - margin)), order[:end]


def _dated(column: str, groups: Categories) -> list[tuple[Condition, Indices]]:
    """Texts that are dates sort as dates do."""
    days = np.where(groups.codes < 0, np.nan, groups.codes)
    return [
        (Condition(column, f"{side}=", groups.names[groups.codes[rows[-1]]]), rows)
        for side in "<>"
        for _, rows in tail(column, side, days, _TAILS)
    ]


def _column(view: View, name: str) -> _Column:
    cells = view.column(name)
    groups = Categories.of(pc.if_else(pc.is_finite(cells), cells, None) if pa.types.is_floating(cells.type) else cells)
    groups = groups if name == "label" else one_spelling(groups)
    names = pa.array(groups.names, pa.string())
    distinct = as_numbers(names)
    is_word = np.isnan(distinct)
    is_number = name != "label" and len(distinct) > 2 and is_word.mean() < 0.5 and is_word.sum() <= _MOST_WORDS
    numbers = np.r_[distinct, np.nan][groups.codes]
    ranges = [one for side in "<>" for one in tail(name, side, numbers, _TAILS)] if is_number else []
    if not is_number and pc.all(pc.match_substring_regex(names, _DATE)).as_py():
        ranges = _dated(name, groups)
    blank = [(Condition(name, "=", ""), np.flatnonzero(cells.is_null()))] if cells.null_count >= FEWEST_IMAGES else []
    is_whole = len(distinct) <= _MANY_VALUES and bool(np.all(np.nan_to_num(distinct) % 1 == 0))
    if is_number and len(distinct) > _FEW_NUMBERS and not is_whole:
        tails = [one for side in "<>" for one in tail(name, side, numbers, [_PAIRED_TAIL])]
        codes = np.full(len(view), -1)
        for code, (_, rows) in enumerate(tails):
            codes[rows] = code
        return _Column(blank, ranges, [condition for condition, _ in tails], codes)
    sizes = np.bincount(groups.codes + 1, minlength=len(groups.names) + 1)
    order, ends = np.argsort(groups.codes, kind="stable"), np.cumsum(sizes)
    common = [code for code in np.argsort(-sizes[1:], kind="stable")[:_MOST_VALUES] if sizes[code + 1] >= FEWEST_IMAGES]
    values = [(Condition(name, "=", groups.names[code]), order[ends[code] : ends[code + 1]]) for code in common]
    codes = np.full(len(groups.names) + 1, -1)
    codes[common[:_MANY_VALUES]] = np.arange(len(common[:_MANY_VALUES]))
    return _Column(
        [*values, *blank], ranges, [condition for condition, _ in values[:_MANY_VALUES]], codes[groups.codes]
    )


def _worse_cells(first: _Column, second: _Column, everyone: Population) -> tuple[int, list[tuple[int, int]]]:
    """How many pairs of their parts there are to test, and those that do clearly worse than each part alone."""
    shape = len(first.parts) + 1, len(second.parts) + 1
    cells = (first.codes + 1) * shape[1] + second.codes + 1
    size = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
    total = np.bincount(cells, everyone.values, minlength=size.size).reshape(shape)
    tested = size >= FEWEST_IMAGES
    worse = tested
    for axis in (0, 1):
        whole, whole_total = size.sum(axis, keepdims=True), total.sum(axis, keepdims=True)
        shortfall = size * whole_total / np.maximum(whole, 1) - total
        error = everyone.spread * np.sqrt(size * (whole - size) / np.maximum(whole, 1))
        worse = worse & (shortfall > _WORSE_THAN_ITS_PARTS * error) & (size < whole)
    return int(tested[1:, 1:].sum()), [(row, column) for row, column in np.argwhere(worse[1:, 1:]).tolist()]


def _candidate(
    kind: str, conditions: tuple[Condition, ...], rows: Indices, critical: float, weight: float, word: str = ""
) -> Candidate:
    spelt = " and ".join(f"{one.column} {one.relation} {one.value or '(empty)'}" for one in conditions)
    first = conditions[0]
    topic = first if first.relation == "=" else (first.column, first.relation)
    return Candidate(
        kind=kind,
        name=f"{word}: {spelt}" if word else spelt,
        rows=rows,
        topic=topic if len(conditions) == 1 else conditions,
        critical=critical,
        weight=weight,
        conditions=conditions,
    )


class Conditions:
    """The sets that a view's columns and measures give. They are made once, for any number of searches."""

    def __init__(self, view: View, names: list[str]) -> None:
        self._columns = [_column(view, name) for name in sorted(names, key=lambda name: name != "label")]
        self._measures = list(_measure_ranges(view))

    def of_columns(self, significance: float) -> list[Candidate]:
        singles = [one for column in self._columns for one in (*column.values, *column.ranges)]
        critical = critical_surprise(significance, len(singles))
        return [_candidate("column", (condition,), rows, critical, _COLUMN_WEIGHT) for condition, rows in singles]

    def of_pairs(self, significance: float, everyone: Population) -> list[Candidate]:
        """Every pair counts as a test, but only those that do worse than each of their parts are made."""
        tests, found = 0, []
        for first, second in combinations([one for one in self._columns if one.parts][:_MOST_PAIRED], 2):
            count, cells = _worse_cells(first, second, everyone)
            tests += count
            for row, column in cells:
                rows = np.flatnonzero((first.codes == row) & (second.codes == column))
                found.append(((first.parts[row], second.parts[column]), rows))
        critical = critical_surprise(significance, tests)
        return [_candidate("column", pair, rows, critical, _PAIR_WEIGHT) for pair, rows in found]

    def of_measures(self, significance: float) -> list[Candidate]:
        critical = critical_surprise(significance, len(self._measures))
        return [
            _candidate(
                "measure", (one,), rows, critical, _TEXTURE_WEIGHT if word == _TEXTURE else _MEASURE_WEIGHT, word
            )
            for one, rows, word in self._measures
        ]


def _measure_ranges(view: View) -> Iterator[tuple[Condition, Indices, str]]:
    """A column of the user's that has a measure's name stands in its place, and is tried as a column."""
    if view.unmeasured:
        return
    for (name, side), (word, bound, comparative) in _MEASURE_WORDS.items():
        if name in view.dataset.measures and name not in view.own_columns:
            for condition, rows in tail(name, side, view.dataset.measures[name][view.in_dataset()], _TAILS):
                holds = float(condition.value) <= bound if side == "<" else float(condition.value) >= bound
                yield condition, rows, word if holds else comparative
