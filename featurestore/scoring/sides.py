"""Two scorings of one dataset, row by row and judged by one truth."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.notices import notice
from featurestore.scoring import labels as labelling
from featurestore.scoring.methods import can_run, choose_one_run, named_methods
from featurestore.scoring.options import ScoringOptions, choose_setup
from featurestore.scoring.subject import Subject, make_subject
from featurestore.scoring.verdicts import Outcome, Verdict
from featurestore.tables.concepts import Lists
from featurestore.tables.ids import table_rows
from featurestore.tables.predictions import Predictions, read_predictions
from featurestore.tables.roles import Roles
from featurestore.tables.table import cells_at
from featurestore.vectors import Floats, Indices, Mask
from featurestore.view.categories import Categories
from featurestore.view.view import Cells, View
from featurestore.view.where import matching

_LIKE_PERCENT = 20  # Means that differ by this factor or more are on different scales.


@dataclass(frozen=True, kw_only=True)
class Sides:
    """`view` has the rows that either side covers, and the old side's columns.

    `outcomes` has each way in which both sides say how an image went, the main one first. They are NaN where a side
    doesn't say.
    """

    view: View
    labels: Categories
    old: Verdict
    new: Verdict
    covered: Mask
    """The rows that both cover."""
    outcomes: list[tuple[Outcome, Outcome]]


def _matches(labels: Categories, predicted: Categories, label_map: Lists) -> Floats:
    """Whether each prediction is its label, by their names alone."""
    right = labelling.right_classes(labels.names, predicted.names, label_map)
    matches = labelling.correctness(labels, right, predicted.codes, len(predicted.names))
    return np.where(predicted.codes < 0, np.nan, matches)


def _differ(first: Floats, second: Floats) -> int:
    return int(np.count_nonzero(np.abs(first - second) > 0))


@dataclass(frozen=True)
class _Labelled:
    """A table without its labels, and those as cells of the dataset. `repeats` says that they are its predictions."""

    table: Predictions
    labels: Cells
    covers: Mask
    repeats: bool


def _labels_apart(whole: View, given: Predictions, label_map: Lists) -> _Labelled | None:
    """A `correct` that only follows from the table's own labels goes with them."""
    if "label" not in given.columns or given.label_may_be_prediction:
        return None
    own, rows = given.columns["label"](), table_rows(whole.locate(given.table), len(whole))
    table = replace(given, table=replace(given.table, data=given.table.data.drop_columns("label")))
    if given.prediction is None:
        return _Labelled(table, cells_at(own, rows), rows >= 0, False)
    matches = _matches(Categories.of(own), Categories.of(given.prediction), label_map)
    if given.correct is not None and np.array_equal(matches, given.correct, equal_nan=True) and (matches == 1).any():
        table = replace(table, correct=None)
    return _Labelled(table, cells_at(own, rows), rows >= 0, not (matches == 0).any())


def _truth(whole: View, old: _Labelled | None, new: _Labelled | None) -> Cells:
    """What both tables say. Else the dataset's label, or else that of a table which doesn't repeat its predictions."""
    tables = sorted(filter(None, (old, new)), key=lambda one: one.repeats)
    stored = whole.column("label") if "label" in whole.own_columns else pa.nulls(len(whole), pa.string())
    is_settled = np.asarray(stored.is_valid())
    choices = [stored, *(one.labels for one in tables)]
    if old and new:
        agree = np.asarray(pc.equal(old.labels, new.labels).fill_null(False)) | (old.covers != new.covers)
        is_settled = is_settled | agree
        choices.insert(0, pc.if_else(agree, pc.coalesce(old.labels, new.labels), None))
    if new and tables[0].repeats and (np.asarray(new.labels.is_valid()) & ~is_settled).any():
        raise FeaturestoreError(
            f"The column label of {new.table.name} only repeats its predictions, and nothing else says what is true. "
            "Put the true classes there, or into the dataset with `annotate`."
        )
    truth = pc.coalesce(*choices)
    for one in tables:
        if overruled := pc.sum(pc.not_equal(one.labels, truth)).as_py():
            notice(
                f"{overruled:,} labels in {one.table.name} are not used, so that both sides are judged by one truth: "
                "what both tables say, or else the dataset's label, or else the first table's."
            )
    return truth


def _knowing(table: Predictions | None, other: Predictions | None) -> Predictions | None:
    """A class that the other model predicts exists, even if this one never does, provided they name classes alike."""
    if table is None or other is None or table.prediction is None or other.prediction is None:
        return table
    own, theirs = (set(pc.unique(one).to_pylist()) for one in (table.prediction, other.prediction))
    return replace(table, unpredicted=frozenset(theirs - own)) if own & theirs else table


def subjects(whole: View, before: ScoringOptions, after: ScoringOptions) -> tuple[Subject, Subject]:
    """`where` is about the first side's columns. The second follows it, and adds the rows that the first lacks."""
    roles = Roles.of(before.column)

    def read(options: ScoringOptions) -> tuple[Predictions | None, _Labelled | None]:
        if options.predictions is None:
            return None, None
        given = read_predictions(options.predictions, roles)
        apart = _labels_apart(whole, given, choose_setup(whole.store, options, needed=False).setup.label_map)
        return apart.table if apart else given, apart

    (old_table, old), (new_table, new) = read(before), read(after)
    if old or new:
        truth = _truth(whole, old, new)
        whole = whole.with_columns({"label": lambda: truth})
    old_table, new_table = _knowing(old_table, new_table), _knowing(new_table, old_table)
    first = make_subject(whole, before, table=old_table)
    wanted = np.zeros(len(whole), bool)
    if first.model and not first.model.covers.all():
        with suppress(FeaturestoreError):  # A condition on the table's own columns says nothing of other images.
            wanted = matching(whole, before.where, roles) & ~first.model.covers
    wanted[first.view.in_dataset()] = True
    return first, make_subject(whole, replace(after, where=None), among=whole.filter(wanted), table=new_table)


def _verdict(subject: Subject, method: str | None) -> Verdict:
    """A method that is about concepts leaves a table as it is, so that the two can be compared."""
    fits = method is not None and any(can_run(one, subject) for one in named_methods(method.strip().lower()))
    return choose_one_run(subject, method if fits or not subject.model else None).verdict(subject)


def _rightly_silent(subject: Subject, outcome: Outcome, rows: Indices, other_rows: Indices) -> Mask:
    """Where, by this side's result, the other has none because there was nothing to find and it claimed nothing.

    `evaluate` then leaves a class's IoU blank, and has no row for a photo that has no YOLO file.
    """
    if outcome.name.startswith("iou_"):
        return (outcome.values == 0) & (other_rows >= 0)
    if outcome.name == "F1" and "objects" in subject.view.joined:
        is_empty = np.asarray(pc.equal(subject.view.column("objects").cast(pa.string()), "0").fill_null(False))
        return is_empty[rows] & (rows >= 0) & (other_rows < 0)
    return np.zeros(len(rows), bool)


def _filled(outcome: Outcome, perfect: Mask) -> Outcome:
    perfect = perfect & ~outcome.known
    if perfect.any():
        notice(
            f"On {perfect.sum():,} images there is nothing to find, and one side claims nothing. Its {outcome.name} "
            "counts as perfect there."
        )
    return replace(outcome, values=np.where(perfect, outcome.best or 1, outcome.values))


def _check_scales(old: Outcome, new: Outcome) -> None:
    fractions, percentages = sorted((old, new), key=lambda one: one.bound or 0)
    if (fractions.bound, percentages.bound) == (1, 100):
        low, high = fractions.mean() or 0, percentages.mean() or 0
        if low and high / low > _LIKE_PERCENT:
            raise FeaturestoreError("One table has fractions and the other percentages. Give both on one scale.")


def _accuracies(
    old: Verdict, new: Verdict, sides: tuple[Subject, Subject], labels: Categories
) -> list[tuple[Outcome, Outcome]]:
    """A column `correct` may mean more than an equal name, such as being among the top five. It must do so in both."""
    if not old.known.any():
        return []
    stated = Outcome(old.correct), Outcome(new.correct)
    if not (old.predicted and new.predicted and labels.names and any(one.model and one.model.states for one in sides)):
        return [stated]
    matches = [
        _matches(labels, own, one.setup.label_map)
        for own, one in zip((old.predicted, new.predicted), sides, strict=True)
    ]
    against = [_differ(own, outcome.values) for own, outcome in zip(matches, stated, strict=True)]
    if not any(against):
        return [stated]
    if not all(against):
        model = sides[int(np.argmax(against))].model
        raise FeaturestoreError(
            f"In {model.name if model else 'one table'}, the column correct contradicts the predictions and labels of "
            f"{max(against):,} images, but on the other side it doesn't. Delete whichever column is out of date, or "
            "match the classes' names with --label-map."
        )
    was, now = (Outcome(own, "accuracy of the predictions") for own in matches)
    return [stated, (was, now)]


def _with_new_rows(first: View, second: View, places: Indices, in_first: Indices) -> View:
    """Rows that only the second side covers get their cells from it."""
    view = first.whole.take(places)
    if (in_first >= 0).all():
        return view
    is_old = first.from_dataset(np.arange(len(first.dataset))) >= 0

    def column(name: str) -> Cells:
        old, new = first.joined[name](), second.joined[name]()
        return pc.if_else(is_old, old, new) if old.type == new.type else old

    shared = first.joined.keys() & second.joined.keys()
    return view.with_columns({name: partial(column, name) for name in shared})


def paired(first: Subject, second: Subject, method: str | None) -> Sides:
    """Both are about the same version."""
    is_covered = np.zeros(len(first.view.dataset), bool)
    is_covered[np.r_[first.view.in_dataset(), second.view.in_dataset()]] = True
    places = np.flatnonzero(is_covered)
    in_first, in_second = first.view.from_dataset(places), second.view.from_dataset(places)
    covered = (in_first >= 0) & (in_second >= 0)
    if not covered.any():
        raise FeaturestoreError("The two scorings have no image in common. Compare tables that cover the same ids.")
    view = _with_new_rows(first.view, second.view, places, in_first)
    labels = labelling.without_placeholders(view.labels, first.setup.label_map)
    old, new = _verdict(first, method).take(in_first), _verdict(second, method).take(in_second)
    outcomes = _accuracies(old, new, (first, second), labels)
    was, now = old.performance, new.performance
    if was and now:
        _check_scales(was, now)
        silent = _rightly_silent(second, now, in_second, in_first), _rightly_silent(first, was, in_first, in_second)
        outcomes = [(_filled(was, silent[0]), _filled(now, silent[1])), *outcomes]
        # Gains on images with nothing to find mustn't make up for losses on the others.
        is_empty, name = (silent[0] & ~was.known) | (silent[1] & ~now.known), f"{was.name} where both sides have one"
        was, now = (replace(one, name=name, values=np.where(is_empty, np.nan, one.values)) for one in (was, now))
        outcomes += [(was, now)] if is_empty.any() and was.known.any() else []
    elif (was or now) and not (old.known.any() and new.known.any()):
        raise FeaturestoreError("Only one side has a numeric performance. Give both that column, or both predictions.")
    outcomes = outcomes or [(Outcome(old.correct), Outcome(new.correct))]
    return Sides(view=view, labels=labels, old=old, new=new, covered=covered, outcomes=outcomes)
