"""What may be wrong with the data itself: copies, leaks from another dataset, and doubtful labels."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.analyses.audit_checks import Flags, audit_checks
from featurestore.analyses.checks import Word, overall, parse_tolerance
from featurestore.analyzers.class_model import FEWEST_IMAGES
from featurestore.analyzers.copies import IS_COPY, find_matches
from featurestore.analyzers.doubtful_labels import IS_DOUBTFUL, Doubts, doubtful_labels
from featurestore.keys import KeyIndex, Keys, first_places, from_hex
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.scoring.labels import right_classes
from featurestore.scoring.verdicts import Verdict
from featurestore.tables.concepts import Lists
from featurestore.tables.predictions import TRUE
from featurestore.tables.table import cells_at
from featurestore.vectors import Floats, Indices, Mask
from featurestore.view.categories import Categories
from featurestore.view.view import View

AUDIT_COLUMNS = ("id", "copy_score", "nearest", "label_doubt", "suggested", "flags")


@dataclass(frozen=True)
class Copy:
    """Within a dataset, `of` is the first image of its group of copies. A score of 1 is the same picture."""

    id: str
    of: str
    score: float


@dataclass(frozen=True)
class DoubtfulLabel:
    id: str
    label: str
    suggested: str
    doubt: float


@dataclass(frozen=True, kw_only=True)
class Audit(Result):
    """`verdict` is pass, fail or unsure, for the `reasons`. With `against`, it is about the leaks alone.

    Each list has the most suspect first. `table` has every image; with `against`, its copies are those there.
    """

    verdict: Word
    reasons: list[str]
    name: str
    version: str
    against: str | None
    rows: int
    judged: int
    copies: list[Copy]
    leaks: list[Copy]
    labels: list[DoubtfulLabel]
    table: pa.Table = field(repr=False)


@dataclass(frozen=True)
class _Nearest:
    row: Indices
    score: Floats


def _best(rows: Indices, scores: Floats) -> _Nearest:
    best = scores.argmax(axis=1)[:, None]
    row, score = (np.take_along_axis(values, best, 1)[:, 0] for values in (rows, scores))
    return _Nearest(np.where(np.isfinite(score), row, -1), np.where(np.isfinite(score), score, np.nan))


def _within(view: View) -> tuple[_Nearest, Indices]:
    """Each row's nearest, and the first row of its group. Objects of one photo overlap, and are no copies."""
    from scipy.sparse import coo_array, csgraph  # SciPy takes long to import.

    first, every = first_places(view.keys), np.arange(len(view))
    distinct = np.flatnonzero(first == every)
    matches = find_matches(view.vectors if len(distinct) == len(view) else view.vectors[distinct])
    rows, photo = distinct[matches.rows], view.units().of_row
    matches.scores[photo[rows] == photo[distinct, None]] = -np.inf
    own = _best(rows, matches.scores)
    place, repeats = np.searchsorted(distinct, first), np.flatnonzero(first != every)
    nearest = _Nearest(own.row[place], own.score[place])
    nearest.row[repeats], nearest.row[first[repeats]] = first[repeats], repeats
    nearest.score[repeats] = nearest.score[first[repeats]] = 1
    at, column = np.nonzero(matches.scores > IS_COPY)
    links = np.r_[distinct[at], repeats], np.r_[rows[at, column], first[repeats]]
    graph = coo_array((np.ones(len(links[0])), links), shape=(len(view), len(view)))
    _, group = csgraph.connected_components(graph)
    return nearest, np.unique(group, return_index=True)[1][group]


def _photos(view: View) -> Keys:
    """The key of each row's file, which for an object is its photo."""
    if "FILE" not in view.version.content.columns:
        return view.keys
    files = Categories.of(view.dataset.table["FILE"])
    codes = files.codes[view.in_dataset()]
    return np.where(codes < 0, view.keys, from_hex(files.names)[codes]) if files.names else view.keys


def _among(view: View, other: View) -> _Nearest:
    """Any two parts of one photo leak into each other."""
    other = other.filter(other.units().counted)
    matches = find_matches(view.vectors, other.vectors)
    found, same = _best(matches.rows, matches.scores), KeyIndex(other.keys).find(view.keys)
    same = np.where(same >= 0, same, KeyIndex(_photos(other)).find(_photos(view)))
    return _Nearest(other.in_dataset(np.where(same >= 0, same, found.row)), np.where(same >= 0, 1, found.score))


def _is_confirmed(view: View) -> Mask:
    """Whether a person has looked at the label."""
    if "reviewed" not in view.own_columns:
        return np.zeros(len(view), bool)
    return np.asarray(pc.is_in(pc.utf8_lower(view.column("reviewed").cast(pa.string())), pa.array(TRUE)))


def _doubts(view: View, labels: Categories, model: Verdict | None, label_map: Lists) -> Doubts:
    """A copy is no witness for its twin, so only the first row with each picture and label is judged."""
    doubts = Doubts(np.full(len(view), np.nan), np.full(len(view), -1))
    pairs = first_places(view.keys) * (len(labels.names) + 1) + labels.codes + 1
    _, first, place = np.unique(pairs, return_index=True, return_inverse=True)
    rows = np.sort(first[labels.codes[first] >= 0])
    if len(rows) < FEWEST_IMAGES or len(np.unique(labels.codes[rows])) < 2:
        if labels.names:
            notice(f"Judging labels needs two classes, and {FEWEST_IMAGES} labelled images.")
        return doubts
    prediction = sureness = None
    if model and model.predicted:
        label_of = np.full(len(model.predicted.names), -1)
        for label, classes in enumerate(right_classes(labels.names, model.predicted.names, label_map)):
            label_of[classes] = label
        prediction = label_of[model.predicted.codes[rows]]
        sureness = np.searchsorted(np.sort(model.rank), model.rank[rows]) / len(view)
    images = view.vectors if len(rows) == len(view) else view.vectors[rows]
    found = doubtful_labels(images, labels.codes[rows], prediction=prediction, sureness=sureness)
    doubts.doubt[rows], doubts.suggested[rows] = found.doubt, found.suggested
    return Doubts(doubts.doubt[first[place]], doubts.suggested[first[place]], found.power)


def _most_suspect(rows: Indices, scores: Floats) -> Indices:
    return rows[np.argsort(-scores[rows], kind="stable")]


def _spelt_flags(flags: dict[str, Mask]) -> pa.Array:
    """The names of each row's flags, with spaces between. A row's flags are the bits of a number."""
    spelt = [" ".join(name for bit, name in enumerate(flags) if code >> bit & 1) for code in range(2 ** len(flags))]
    codes = np.sum([marked.astype(int) << bit for bit, marked in enumerate(flags.values())], axis=0)
    return pa.array(spelt).take(codes)


@with_notices
def audit(
    view: View,
    labels: Categories,
    *,
    against: View | None,
    model: Verdict | None,
    label_map: Lists,
    tolerance: float | str | None = None,
) -> Audit:
    accepted = parse_tolerance(tolerance, most=1)
    nearest, leader = _within(view)
    copied = _most_suspect(np.flatnonzero(leader != np.arange(len(view))), nearest.score)
    copies = list(map(Copy, view.ids_at(copied), view.ids_at(leader[copied]), nearest.score[copied].tolist()))
    flags = {"copy": np.bincount(leader)[leader] > 1}
    nearest_ids = cells_at(view.ids, nearest.row)
    leaks = []
    if against is not None:
        nearest = _among(view, against)
        nearest_ids = against.dataset.ids.take(nearest.row)
        flags["leak"] = nearest.score > IS_COPY
        leaked = _most_suspect(np.flatnonzero(flags["leak"]), nearest.score)
        leaks = list(
            map(Copy, view.ids_at(leaked), nearest_ids.take(leaked).to_pylist(), nearest.score[leaked].tolist())
        )

    doubts = _doubts(view, labels, model, label_map)
    suggested = Categories(labels.names, doubts.suggested)
    is_confirmed = _is_confirmed(view)
    flags["label"] = (doubts.doubt > IS_DOUBTFUL) & ~is_confirmed
    doubted = _most_suspect(np.flatnonzero(flags["label"]), doubts.doubt)
    is_flagged = np.any(list(flags.values()), axis=0)
    suspicion = np.nan_to_num(np.fmax(doubts.doubt, nearest.score))
    columns = {
        "id": view.ids,
        **({"label": view.labels.cells()} if labels.names else {}),
        "copy_score": pa.array(nearest.score.astype(float), from_pandas=True),
        "nearest": nearest_ids,
        "label_doubt": pa.array(doubts.doubt, from_pandas=True),
        "suggested": suggested.cells(),
        "flags": _spelt_flags(flags),
    }
    counts = Flags(
        rows=len(view),
        copies=len(copies),
        leaks=None if against is None else len(leaks),
        labelled=int((labels.codes >= 0).sum()),
        judged=int(np.isfinite(doubts.doubt).sum()),
        doubted=len(doubted),
        confirmed=int((is_confirmed & (labels.codes >= 0)).sum()),
        power=doubts.power,
    )
    verdict, reasons = overall(audit_checks(counts, accepted))
    return Audit(
        verdict=verdict,
        reasons=reasons,
        name=view.version.dataset,
        version=view.version.id,
        against=None if against is None else against.version.reference,
        rows=len(view),
        judged=counts.judged,
        copies=copies,
        leaks=leaks,
        labels=[
            DoubtfulLabel(id, str(labels.at(row)), str(suggested.at(row)), float(doubts.doubt[row]))
            for id, row in zip(view.ids_at(doubted), doubted.tolist(), strict=True)
        ],
        table=pa.table(columns).take(np.lexsort((-suspicion, ~is_flagged))),
    )
