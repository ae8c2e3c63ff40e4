"""What a user's own model says of each image, and which sentences are true of which image."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.analyzers.baselines import softmax_scores
from featurestore.errors import FeaturestoreError, listing
from featurestore.plumbing.text import clean_text, existing
from featurestore.tables.arrays import read_npz, text_column
from featurestore.tables.class_columns import ClassColumns, class_columns
from featurestore.tables.reader import TableLike, read_table
from featurestore.tables.roles import NO_ROLES, Roles
from featurestore.tables.table import Table
from featurestore.vectors import Floats

_COLUMNS = ("id", "confidence", "entropy", "prediction", "label", "correct", "performance", "review")
_CONFIDENCE_HEADINGS = ("prob", "probability", "conf", "score")
_OUTCOME_HEADINGS = {"miou": "mIoU", "f1": "F1", "found": "recall"}
_LOWER_IS_BETTER = re.compile(r"(?<![a-z])(loss|errors?|r?mse|mae|mape|[wc]er|nll)(?![a-z])")
TRUE = ("1", "1.0", "1,0", "true", "yes", "y", "t", "wahr", "vrai", "verdadero")
_FALSE = ("0", "0.0", "0,0", "false", "no", "n", "f", "falsch", "faux", "falso")
_SUM_TOLERANCE = 0.05
_SCORED_ROWS = 4096


@dataclass(frozen=True, kw_only=True)
class Predictions:
    """One value for each row of `table`. `correct` is 1 or 0; it and `performance` are NaN where they aren't known.

    `rank` orders the rows as `confidence` does, where that has fewer ties.
    """

    table: Table
    confidence: Floats | None
    rank: Floats | None = None
    prediction: pa.Array | None = None
    correct: Floats | None = None
    performance: Floats | None = None
    lower_is_better: bool = False
    classes: list[str] | None = None
    unpredicted: frozenset[str] = frozenset()
    """Classes that are known to exist, though no row has them as its prediction."""

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def performance_name(self) -> str:
        """Its own heading, or that of a column that says the same, as `evaluate` writes one."""
        table = self.table
        if self.lower_is_better:
            return table.written.get("loss", "loss")
        same = (name for name in _OUTCOME_HEADINGS if name in table and table.data[name] == table.data["performance"])
        return table.written.get("performance") or _OUTCOME_HEADINGS.get(next(same, ""), "performance")

    @property
    def label_may_be_prediction(self) -> bool:
        """timm and Hugging Face's pipelines call the prediction `label`."""
        has_outcome = any(own is not None for own in (self.prediction, self.correct, self.performance))
        return _filled(self.table, "label") and "label" not in self.table.named and not has_outcome

    @property
    def from_entropy(self) -> bool:
        return "entropy" in self.table and "confidence" not in self.table

    @property
    def unused(self) -> list[str]:
        return [column for column in self.table.data.column_names if column not in _COLUMNS]

    @cached_property
    def columns(self) -> dict[str, Callable[[], pa.Array]]:
        """What a view can select and group by: the table's columns, under their roles and their own headings."""
        table = self.table
        found: dict[str, Callable[[], pa.Array]] = {
            name: partial(table.cells, name) for name in table.data.column_names
        }
        del found["id"]
        found.pop("label", None)
        if _filled(table, "label"):
            found["label"] = partial(table.texts, "label")
        if self.prediction is not None:
            found["prediction"] = lambda: self.prediction
        for name, values in (("confidence", self.confidence), (_outcome_column(table), self.performance)):
            if values is not None:
                found[name] = partial(pa.array, values, from_pandas=True)
        correct = self.correct
        if correct is not None:
            found["correct"] = lambda: pa.array(correct == 1, mask=np.isnan(correct))
        aliases = {name: found[role] for role, name in table.written.items() if role in found and name not in _COLUMNS}
        return aliases | found


def _outcome_column(table: Table) -> str:
    """A column that is only called `loss` may be anything, so the user must give it that role."""
    return "loss" if "loss" in table.named else "performance"


def _truths(table: Table, column: str) -> Floats:
    if pa.types.is_boolean(table.data[column].type):
        return np.asarray(table.data[column].cast(pa.float64()))
    cells = pc.utf8_lower(table.texts(column))
    true, false = (np.asarray(pc.is_in(cells, pa.array(words))) for words in (TRUE, _FALSE))
    odd = np.flatnonzero(~true & ~false & np.asarray(cells.is_valid()))
    if len(odd):
        table.fail(odd[0], f"{column} is {cells[odd[0]].as_py()[:40]!r}. Write true or false, or 1 or 0.")
    return np.where(true, 1.0, np.where(false, 0.0, np.nan))


def read_predictions(source: TableLike, roles: Roles = NO_ROLES) -> Predictions:
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npz":
        return _from_arrays(str(source), read_npz(existing(source)))
    if isinstance(source, dict) and {"logits", "probabilities"} & set(source):
        return _from_arrays("The predictions", {name: np.asarray(values) for name, values in source.items()})
    table = read_table(source, roles=roles)
    has_confidence = "confidence" in table or "entropy" in table
    outcome = _outcome_column(table)
    says_enough = outcome in table or (has_confidence and ("prediction" in table or "correct" in table))
    by_class = None if says_enough else class_columns(table)
    if by_class and (not has_confidence or (by_class.values % 1).any()):
        return _from_class_columns(table, by_class)
    if not has_confidence:
        table = table.with_role("confidence", _CONFIDENCE_HEADINGS)
    has_performance = _filled(table, outcome)
    confidence = None
    if "confidence" in table or "entropy" in table:
        confidence = table.numbers("confidence") if "confidence" in table else -table.numbers("entropy")
    elif not has_performance and not _filled(table, "correct"):
        if outcome in table:
            raise FeaturestoreError(f"Every {outcome} in {table.name} is empty or NaN. Check what wrote the table.")
        raise FeaturestoreError(
            f"{table.name} has no column confidence, entropy or performance, only "
            f"{listing(table.data.column_names, 12)}. Name the one that you mean, as in --column confidence=HEADING "
            "or, where lower is better, --column loss=HEADING."
        )
    if has_performance and outcome == "performance" and _LOWER_IS_BETTER.search(table.written.get("performance", "")):
        raise FeaturestoreError(
            f"A higher performance is better, and {table.written['performance']} sounds like a loss. "
            f"Name it with --column loss={table.written['performance']}."
        )
    return Predictions(
        table=table,
        confidence=confidence,
        prediction=table.texts("prediction", required=True) if _filled(table, "prediction") else None,
        correct=_truths(table, "correct") if _filled(table, "correct") else None,
        performance=table.numbers(outcome, required=False) if has_performance else None,
        lower_is_better=outcome == "loss",
    )


def _filled(table: Table, column: str) -> bool:
    if column not in table:
        return False
    cells = table.data[column]
    if pa.types.is_string(cells.type) or pa.types.is_floating(cells.type):
        cells = table.cells(column)  # A blank and a NaN count as empty.
    return cells.null_count < len(table)


def _from_arrays(name: str, arrays: dict[str, np.ndarray]) -> Predictions:
    kind = next((kind for kind in ("logits", "probabilities") if kind in arrays), None)
    if not kind or "ids" not in arrays or "classes" not in arrays:
        raise FeaturestoreError(
            f"{name} needs the arrays ids, classes, and logits or probabilities; it has {listing(arrays)}."
        )
    values, shape = arrays[kind], (arrays["ids"].size, arrays["classes"].size)
    if values.shape != shape or values.dtype.kind not in "fiu" or shape[1] < 2 or not shape[0]:
        raise FeaturestoreError(
            f"{kind} in {name} has shape {values.shape}, but needs a number for each of {shape[0]} ids and "
            f"{shape[1]} classes, of which there must be two or more."
        )
    classes = text_column(arrays["classes"].ravel(), f"classes in {name}")
    columns = {"id": text_column(arrays["ids"].ravel(), f"ids in {name}")}
    label = arrays.get("label", arrays.get("labels"))
    if label is not None:
        numbered = label.dtype.kind in "iu" and arrays["classes"].dtype.kind not in "iu"
        if label.shape != shape[:1] or (numbered and (label.min() < 0 or label.max() >= shape[1])):
            raise FeaturestoreError(f"label in {name} needs one class name, or one place in classes, for each id.")
        columns["label"] = classes.take(label) if numbered else text_column(label, f"label in {name}")
    table = Table(name, pa.table(columns), np.arange(shape[0]))
    return _from_scores(table, classes, values, kind)


def _from_class_columns(table: Table, found: ClassColumns) -> Predictions:
    table = replace(table, data=table.data.drop_columns(found.headings))
    scored = _from_scores(table, pa.array(found.classes), found.values, "probabilities")
    if "confidence" in table:
        scored = replace(scored, confidence=table.numbers("confidence"), rank=None)
    if _filled(table, "prediction"):
        scored = replace(scored, prediction=table.texts("prediction", required=True), classes=None)
    return replace(scored, correct=_truths(table, "correct") if _filled(table, "correct") else None)


def _from_scores(table: Table, classes: pa.Array, values: Floats, kind: str) -> Predictions:
    finite = np.isfinite(values).all(axis=1)
    if not finite.all():
        table.fail(int(finite.argmin()), f"its {kind} are not all finite. Fix or delete the row.")
    if kind == "probabilities":
        odd = (values.min(axis=1) < 0) | (np.abs(values.sum(axis=1, dtype=float) - 1) > _SUM_TOLERANCE)
        if odd.any():
            table.fail(int(odd.argmax()), "its probabilities don't sum to 1. If they are logits, name the array so.")
    pieces = (values[at : at + _SCORED_ROWS].astype(float) for at in range(0, len(values), _SCORED_ROWS))
    scored = [softmax_scores(p if kind == "logits" else np.log(np.maximum(p, 1e-300))) for p in pieces]
    return Predictions(
        table=table,
        confidence=np.concatenate([piece.confidence for piece in scored]),
        rank=np.concatenate([piece.rank for piece in scored]),
        prediction=classes.take(np.concatenate([piece.prediction for piece in scored])),
        classes=classes.to_pylist(),
    )


def read_relevance(source: TableLike, roles: Roles = NO_ROLES) -> tuple[Table, pa.Array]:
    """The table, and each row's sentence."""
    table = read_table(source, roles=roles)
    if "sentence" not in table:
        raise FeaturestoreError(f"{table.name} has no column sentence. It needs the columns id and sentence.")
    coded = table.texts("sentence", required=True).dictionary_encode()
    return table, pa.array([clean_text(text, table.name) for text in coded.dictionary.to_pylist()]).take(coded.indices)
