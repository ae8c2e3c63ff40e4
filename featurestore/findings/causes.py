"""Which columns could be a cause of an outcome, and which only repeat it."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from featurestore.errors import listing
from featurestore.notices import notice
from featurestore.tables.concepts import folded
from featurestore.tables.table import as_numbers
from featurestore.vectors import Floats
from featurestore.view.categories import Categories
from featurestore.view.view import Cells, View

_JUDGED_ROWS = 200_000
_ROLES = ("confidence", "entropy", "prediction", "correct", "performance", "loss", "review", "reviewed")
_OF_THE_OUTCOME = (
    r"m?iou|dice|f1|m?ap\d*|precision|recall|acc(uracy)?|loss|err(ors?)?|(in)?correct|wrong|mistakes?|conf(idence)?|"
    r"probs?|proba|probabilit(y|ies)|logits?|entropy|preds?|predict(ed|ion)s?|performance|top\d+|found|missed|false|"
    r"[tf][pn]|review|finding|outcome|uncertainty|r?mse|mae|psnr|ssim|suggested"
)
_ALSO_IN_PREDICTIONS = r"scores?|margin|rank|hits?|matched|detections?|output|before|after"
_IN_STEP, _ROWS_A_VALUE = 0.9, 5


def ranks(values: Floats) -> Floats:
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
    agreement = abs(np.corrcoef(ranks(numbers), ranks(outcome[known]))[0, 1])
    return bool(agreement > _IN_STEP)


def is_named_for(pattern: str, column: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in re.findall(r"[a-z]+\d*", column))


def causal_columns(view: View, outcomes: Sequence[Floats], *, spared: Collection[str | None]) -> list[str]:
    """The columns that could be a cause: not the outcome, nor anything that the model's output gave."""
    rows = np.flatnonzero(~np.isnan(outcomes[0]))
    rows = rows[:: 1 + len(rows) // _JUDGED_ROWS]
    view, outcomes = view.take(rows), [outcome[rows] for outcome in outcomes]
    classes = set(map(folded, view.labels.names))
    kept, left_out = [], []
    for name in (name for name in view.own_columns if name not in (*_ROLES, *spared)):
        derived = is_named_for(_OF_THE_OUTCOME, name)
        if name in view.joined and name != "label" and not derived:
            derived = is_named_for(_ALSO_IN_PREDICTIONS, name) or folded(name) in classes
            derived = derived or any(_follows(view.column(name), outcome) for outcome in outcomes)
        if derived:
            left_out.append(name)
        else:
            kept.append(name)
    if left_out:
        notice(f"Some columns ({listing(left_out)}) seem to come from the model's output, and so are no findings.")
    return kept
