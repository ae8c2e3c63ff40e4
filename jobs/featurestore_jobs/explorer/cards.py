"""What the page shows of an image: on its card in the grid, and alone."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from featurestore.analyses.why import Why, why
from featurestore.scoring.labels import right_classes
from featurestore.vectors import Indices
from featurestore.view.pictures import find_masks, find_pictures
from featurestore.view.view import View
from featurestore_jobs.explorer.selecting import Selected
from featurestore_jobs.explorer.session import Session

_LARGE_SIDE = 1280


@dataclass(frozen=True, kw_only=True)
class Card:
    id: str
    label: str | None
    prediction: str | None
    confidence: float | None
    correct: bool | None
    performance: float | None
    remark: str | None


@dataclass(frozen=True, kw_only=True)
class Detail:
    """`place` counts from 0 within the selection, and is None outside it, as are `previous` and `next` at its ends.

    `stored_label` is what a review confirms. `predicted_label` is the prediction as the dataset's labels spell it,
    unless several of them stand for it.
    """

    card: Card
    place: int | None
    total: int
    previous: str | None
    next: str | None
    picture: str | None
    masks: dict[str, str]
    columns: dict[str, object]
    stored_label: str | None
    predicted_label: str | None
    why: Why | None


def cards(session: Session, rows: Indices, remarks: dict[int, str]) -> list[Card]:
    verdict = session.verdict
    return [
        Card(
            id=id,
            label=session.labels.at(row),
            prediction=verdict.predicted.at(row) if verdict and verdict.predicted else None,
            confidence=float(verdict.confidence[row]) if verdict and verdict.has_confidence else None,
            correct=None if not verdict or np.isnan(verdict.correct[row]) else bool(verdict.correct[row]),
            performance=float(verdict.performance.values[row]) if verdict and verdict.performance else None,
            remark=remarks.get(row),
        )
        for id, row in zip(session.view.ids_at(rows), rows.tolist(), strict=True)
    ]


def table(session: Session, rows: Indices) -> pa.Table:
    view = session.view.take(rows)
    return pa.table({name: view.column(name) for name in ("id", *session.columns.names)})


def _as_label(session: Session, prediction: str | None) -> str | None:
    if not session.subject or prediction is None:
        return prediction
    fitting = right_classes(session.label_names, [prediction], session.subject.setup.label_map)
    labels = [label for label, own in zip(session.label_names, fitting, strict=True) if own]
    return None if len(labels) > 1 else labels[0] if labels else prediction


def detail(session: Session, row: int, selected: Selected) -> Detail:
    view, pictures, rows = session.view, session.inputs.pictures, selected.rows
    card = cards(session, np.array([row]), selected.remarks)[0]
    place = next(iter(np.flatnonzero(rows == row).tolist()), None)
    previous, following = (
        view.ids_at([rows[place + step]])[0] if place is not None and place + step in range(len(rows)) else None
        for step in (-1, 1)
    )
    folders = {"truth": pictures.truth, "predicted": pictures.predicted}
    masks = {kind: find_masks(view, [card.id], own, side=_LARGE_SIDE // 2) for kind, own in folders.items() if own}
    zero_shot = session.subject.zero_shot if session.subject else None
    stored = View(view.dataset).take(view.in_dataset([row]))
    return Detail(
        card=card,
        place=place,
        total=len(rows),
        previous=previous,
        next=following,
        picture=find_pictures(view, [card.id], pictures.images, side=_LARGE_SIDE, listing=session.listing).get(card.id),
        masks={kind: found[card.id] for kind, found in masks.items() if found},
        columns=table(session, np.array([row])).to_pylist()[0],
        stored_label=stored.labels.at(0) if "label" in stored.own_columns else card.label,
        predicted_label=_as_label(session, card.prediction),
        why=why(zero_shot, row, max(zero_shot.setup.sweep)) if zero_shot else None,
    )
