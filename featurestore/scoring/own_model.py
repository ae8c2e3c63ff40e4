"""A user's predictions, joined to a view by id and judged."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, listing
from featurestore.notices import notice
from featurestore.scoring import labels as labelling
from featurestore.scoring.verdicts import Outcome, Verdict
from featurestore.tables.concepts import Lists
from featurestore.tables.ids import note_overlap, table_rows
from featurestore.tables.predictions import Predictions
from featurestore.tables.table import cells_at
from featurestore.vectors import Indices, Mask
from featurestore.view.categories import Categories
from featurestore.view.view import Cells, View


@dataclass(frozen=True, kw_only=True)
class OwnModel:
    """`view` has the images that the table covers, in the dataset's order whatever the table's, and its columns."""

    name: str
    view: View
    verdict: Verdict
    unknown_rows: int
    label_disagreements: int
    from_entropy: bool
    covers: Mask
    """Which of the dataset's rows the table has."""
    states: bool
    """Whether the table itself says which predictions are right."""


def _joined(whole: View, given: Predictions, table_row: Indices) -> View:
    """A table's own labels win over the dataset's."""

    def column(name: str) -> Cells:
        return cells_at(given.columns[name](), table_row)

    def labels() -> Cells:
        own = column("label")
        return pc.coalesce(own, whole.column("label")) if "label" in whole.own_columns else own

    return whole.with_columns({name: labels if name == "label" else partial(column, name) for name in given.columns})


def _correctness(given: Predictions, labels: Categories, predicted: Categories, label_map: Lists) -> np.ndarray:
    if given.classes:
        labelling.match_known(labels, given.classes, label_map, given.name)
        right = labelling.right_classes(labels.names, predicted.names, label_map, also=given.classes)
    else:
        lost = sorted(given.unpredicted)
        is_lost = labelling.right_classes(labels.names, lost, label_map)
        settled = {name: [name] for name, own in zip(labels.names, is_lost, strict=True) if own}
        right = labelling.match_predicted(labels, predicted, settled | label_map, given.name)
    return labelling.correctness(labels, right, predicted.codes, len(predicted.names))


def _verdict(given: Predictions, rows: Indices, labels: Categories, label_map: Lists) -> Verdict:
    predicted = None if given.prediction is None else Categories.of(given.prediction).take(rows)
    correct = np.full(len(rows), np.nan)
    if given.correct is not None:
        correct = given.correct[rows]
    elif predicted and labels.names:
        correct = _correctness(given, labels, predicted, label_map)
    elif given.performance is None and (labels.names or given.unused):
        lacking = "label" if predicted else "prediction"
        hint = f" It has {listing(given.unused)}; name one with --column ROLE=HEADING." if given.unused else ""
        notice(
            f"Nothing says which rows of {given.name} are right: it has no column {lacking}, correct or "
            f"performance.{hint}"
        )
    confidence = np.zeros(len(rows)) if given.confidence is None else given.confidence[rows]
    performance = None
    if given.performance is not None:
        name, is_loss = given.performance_name, given.lower_is_better
        performance = Outcome(given.performance[rows], name, graded=True, lower_is_better=is_loss)
    return Verdict(
        predicted=predicted,
        confidence=confidence,
        rank=confidence if given.rank is None else given.rank[rows],
        correct=correct,
        performance=performance,
        has_confidence=given.confidence is not None,
    )


def join_predictions(whole: View, given: Predictions, label_map: Lists) -> OwnModel:
    """Labels are matched to classes on the whole table, where a slice might never show a class."""
    places = whole.locate(given.table)
    note_overlap(given.table, places, len(whole))
    table_row = table_rows(places, len(whole))
    view = _joined(whole, given, table_row).filter(table_row >= 0)
    labels, disagreements = labelling.without_placeholders(view.labels, label_map), 0
    if "label" in given.columns and "label" in whole.own_columns:
        disagreements = labelling.disagreements(labels, whole.labels.take(view.in_dataset()), label_map)
    if given.label_may_be_prediction and (disagreements or "confidence" in given.table.written):
        raise FeaturestoreError(
            f"{given.name} has a column label but no prediction, so label may be either. Add --column prediction=label "
            "if it is what the model says, or --column label=label if it is the truth."
        )
    if disagreements:
        notice(f"{disagreements:,} labels in {given.name} disagree with the dataset's, and are used.")
    verdict = _verdict(given, table_row[table_row >= 0], labels, label_map)
    if "correct" not in view.joined and verdict.known.any():
        view = view.with_cells({"correct": lambda: verdict.columns()["correct"]})
    return OwnModel(
        name=Path(given.name).name,
        view=view,
        verdict=verdict,
        unknown_rows=int((places < 0).sum()),
        label_disagreements=disagreements,
        from_entropy=given.from_entropy,
        covers=table_row >= 0,
        states=given.correct is not None,
    )
