"""The sets of rows that a `--where` can name: values and ranges of columns, pairs of them, and ranges of measures."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.analyzers.descriptions import FEWEST_IMAGES
from featurestore.analyzers.evidence import Population, bar_for
from featurestore.analyzers.slices import Candidate
from featurestore.errors import listing
from featurestore.notices import notice
from featurestore.tables.concepts import folded
from featurestore.tables.table import as_numbers
from featurestore.vectors import Floats, Indices
from featurestore.view.categories import Categories
from featurestore.view.view import Cells, View
from featurestore.view.where import EXACT_DIGITS, Condition

SEARCHED_ROWS = 200_000
_ROLES = ("confidence", "entropy", "prediction", "correct", "performance", "review", "reviewed")
_OF_THE_OUTCOME = (
    r"m?iou|dice|f1|m?ap\d*|precision|recall|acc(uracy)?|loss|err(ors?)?|(in)?correct|wrong|mistakes?|conf(idence)?|"
    r"probs?|proba|probabilit(y|ies)|logits?|entropy|preds?|predict(ed|ion)s?|performance|top\d+|found|missed|false|"
    r"[tf][pn]|review|finding|outcome|uncertainty|r?mse|mae|psnr|ssim|suggested"
)
_ALSO_IN_PREDICTIONS = r"scores?|margin|rank|hits?|matched|detections?|output|before|after"
_IN_STEP, _ROWS_A_VALUE = 0.9, 5
_FEW_NUMBERS, _MANY_VALUES, _MOST_VALUES = 12, 200, 20_000
_TAILS = np.geomspace(0.005, 0.5, 22)
_CUT_FROM, _CUT_UP_TO = 0.9, 1.12  # Times a tail's share.
_MOST_WORDS = 2  # In a column of numbers, such as "unknown".
_PAIRED_TAIL, _MOST_PAIRED = 0.25, 64
_WORSE_THAN_ITS_PARTS = 3.0
_DATE = r"^\d{4}-\d\d-\d\d"
_COLUMN_WEIGHT, _MEASURE_WEIGHT, _PAIR_WEIGHT = 1.25, 1.1, 1.15
_TEXTURE = "more grain or fine texture"
_TEXTURE_WEIGHT = 0.5  # Snow, fences and leaves all give that, so it comes last.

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


@dataclass(frozen=True, kw_only=True, eq=False)
class Selection(Candidate):
    kind: str
    conditions: tuple[Condition, ...]
    word: str = ""

    @property
    def name(self) -> str:
        spelt = " and ".join(f"{one.column} {one.relation} {one.value or '(empty)'}" for one in self.conditions)
        return f"{self.word}: {spelt}" if self.word else spelt


@dataclass(frozen=True)
class _Column:
    """`parts` are the sets that can be paired, and `codes` gives each row's part, or -1."""

    values: Sequence[tuple[Condition, Indices]]
    ranges: list[tuple[Condition, Indices]]
    parts: list[Condition]
    codes: Indices


def _ranks(values: Floats) -> Floats:
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, side="right")) / 2


def _follows(cells: Cells, outcome: Floats) -> bool:
    """Whether a column says what `outcome` says, in other words or on another scale."""
    codes = Categories.of(cells).codes + 1
    one_of_each = np.zeros(codes.max() + 1)
    one_of_each[codes] = outcome
    if _ROWS_A_VALUE * len(one_of_each) <= len(codes) and np.ptp(outcome) and (one_of_each[codes] == outcome).all():
        return True
    known = codes > 0
    groups = Categories.of(cells.filter(known))
    if len(groups.names) <= 2 or np.ptp(outcome[known]) == 0:
        return False
    numbers = as_numbers(pa.array(groups.names))[groups.codes]
    if np.isnan(numbers).any() or not np.ptp(numbers):
        return False
    agreement = abs(np.corrcoef(_ranks(numbers), _ranks(outcome[known]))[0, 1])
    return bool(agreement > _IN_STEP)


def _is_named_for(pattern: str, column: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in re.findall(r"[a-z]+\d*", column))


def causal_columns(view: View, outcomes: Sequence[Floats], *, spared: Collection[str | None]) -> list[str]:
    """The columns that could be a cause: not the outcome, nor anything that the model's output gave."""
    rows = np.flatnonzero(~np.isnan(outcomes[0]))
    rows = rows[:: 1 + len(rows) // SEARCHED_ROWS]
    view, outcomes = view.take(rows), [outcome[rows] for outcome in outcomes]
    classes = set(map(folded, view.labels.names))
    kept, left_out = [], []
    for name in (name for name in view.own_columns if name not in (*_ROLES, *spared)):
        derived = _is_named_for(_OF_THE_OUTCOME, name)
        if name in view.joined and name != "label" and not derived:
            derived = _is_named_for(_ALSO_IN_PREDICTIONS, name) or folded(name) in classes
            derived = derived or any(_follows(view.column(name), outcome) for outcome in outcomes)
        if derived:
            left_out.append(name)
        else:
            kept.append(name)
    if left_out:
        notice(f"Some columns ({listing(left_out)}) seem to come from the model's output, and so are no findings.")
    return kept


def _round_between(low: float, high: float) -> str:
    """The shortest number that lies strictly between the two."""
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}e}") for digits in range(17))
    shortest = next((cut for cut in rounded if low < cut < high), middle)
    return np.format_float_positional(shortest, trim="-")


def _tail(
    column: str, relation: str, numbers: Floats, shares: Collection[float]
) -> Iterator[tuple[Condition, Indices]]:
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
        for _, rows in _tail(column, side, days, _TAILS)
    ]


def one_spelling(groups: Categories) -> Categories:
    """As `--where` does, this takes dock and Dock for one value, and 7 and 7.0."""
    first: dict[object, int] = {}
    numbers = as_numbers(pa.array(groups.names, pa.string())).tolist()
    spellings = (
        unicodedata.normalize("NFC", name).lower() if np.isnan(number) or len(name) > EXACT_DIGITS else number
        for name, number in zip(groups.names, numbers, strict=True)
    )
    same = np.array([first.setdefault(spelling, at) for at, spelling in enumerate(spellings)] + [-1])
    return Categories(groups.names, same[groups.codes])


def _column(view: View, name: str) -> _Column:
    cells = view.column(name)
    groups = Categories.of(pc.if_else(pc.is_finite(cells), cells, None) if pa.types.is_floating(cells.type) else cells)
    groups = groups if name == "label" else one_spelling(groups)
    names = pa.array(groups.names, pa.string())
    distinct = as_numbers(names)
    is_word = np.isnan(distinct)
    is_number = name != "label" and len(distinct) > 2 and is_word.mean() < 0.5 and is_word.sum() <= _MOST_WORDS
    numbers = np.r_[distinct, np.nan][groups.codes]
    ranges = [one for side in "<>" for one in _tail(name, side, numbers, _TAILS)] if is_number else []
    if not is_number and pc.all(pc.match_substring_regex(names, _DATE)).as_py():
        ranges = _dated(name, groups)
    blank = [(Condition(name, "=", ""), np.flatnonzero(cells.is_null()))] if cells.null_count >= FEWEST_IMAGES else []
    is_whole = len(distinct) <= _MANY_VALUES and bool(np.all(np.nan_to_num(distinct) % 1 == 0))
    if is_number and len(distinct) > _FEW_NUMBERS and not is_whole:
        tails = [one for side in "<>" for one in _tail(name, side, numbers, [_PAIRED_TAIL])]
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


def _pairs(columns: list[_Column], everyone: Population, doubt: float) -> list[Selection]:
    tests, found = 0, []
    for first, second in combinations([one for one in columns if one.parts][:_MOST_PAIRED], 2):
        count, cells = _worse_cells(first, second, everyone)
        tests += count
        for row, column in cells:
            rows = np.flatnonzero((first.codes == row) & (second.codes == column))
            found.append(((first.parts[row], second.parts[column]), rows))
    bar = bar_for(doubt, tests)
    return [
        Selection(kind="column", conditions=pair, rows=rows, topic=pair, bar=bar, weight=_PAIR_WEIGHT)
        for pair, rows in found
    ]


def column_selections(
    view: View, names: list[str], everyone: Population, *, doubt: float, pairs_doubt: float
) -> list[Selection]:
    columns = [_column(view, name) for name in sorted(names, key=lambda name: name != "label")]
    singles = [one for column in columns for one in (*column.values, *column.ranges)]
    bar = bar_for(doubt, len(singles))
    return [
        Selection(
            kind="column",
            conditions=(condition,),
            rows=rows,
            topic=condition if condition.relation == "=" else (condition.column, condition.relation),
            bar=bar,
            weight=_COLUMN_WEIGHT,
            is_range=condition.relation != "=",
        )
        for condition, rows in singles
    ] + _pairs(columns, everyone, pairs_doubt)


def measure_selections(view: View, *, doubt: float) -> list[Selection]:
    """A column of the user's that has a measure's name stands in its place, and is tried as a column."""
    found = []
    for (name, side), (word, bound, comparative) in _MEASURE_WORDS.items():
        if name in view.dataset.measures and name not in view.own_columns:
            for condition, rows in _tail(name, side, view.dataset.measures[name][view.in_dataset()], _TAILS):
                holds = float(condition.value) <= bound if side == "<" else float(condition.value) >= bound
                found.append((condition, rows, word if holds else comparative))
    bar = bar_for(doubt, len(found))
    return [
        Selection(
            kind="measure",
            conditions=(condition,),
            word=word,
            rows=rows,
            topic=(condition.column, condition.relation),
            bar=bar,
            weight=_TEXTURE_WEIGHT if word == _TEXTURE else _MEASURE_WEIGHT,
            is_range=True,
        )
        for condition, rows, word in found
    ]
