"""`score`, `why` and `calibrate`: when a model is wrong."""

import math
from dataclasses import replace

from featurestore.analyses import calibrate as calibrating
from featurestore.analyses import score as scoring
from featurestore.analyses import why as reasoning
from featurestore.analyses.review import QUEUE_COLUMNS
from featurestore.errors import UsageError
from featurestore.notices import notice, with_notices
from featurestore.plumbing.objects import NotWritableError
from featurestore.plumbing.text import PathLike
from featurestore.reports.delivery import Delivery
from featurestore.reports.pages import score_page, why_page
from featurestore.scoring.options import Ks, ScoringOptions, Words, listed, parse_share
from featurestore.scoring.saving import save_setup
from featurestore.scoring.subject import make_subject
from featurestore.store.records import check_name
from featurestore.store.store import StoreLike, as_store
from featurestore.tables.concepts import ListsLike
from featurestore.tables.reader import TableLike
from featurestore.tables.roles import ColumnsLike
from featurestore.view.view import open_view
from featurestore.view.where import Where

_DATASET_CHARACTERS = 80
"""So much of a dataset's name leaves room for a suffix in the name of a set-up."""


@with_notices
def score(
    store: StoreLike,
    name: str,
    *,
    concepts: ListsLike | None = None,
    predictions: TableLike | None = None,
    column: ColumnsLike = None,
    prompt: Words = None,
    label_map: ListsLike | None = None,
    k: Ks = None,
    weighting: str | None = None,
    setup: str | None = None,
    method: Words = None,
    where: Where = None,
    threshold: float | None = None,
    review: float | str | None = None,
    allow_seen: bool = False,
    despite_drift: bool = False,
    save: str | None = None,
    out: PathLike | None = None,
    report: PathLike | None = None,
    images: PathLike | None = None,
    truth: PathLike | None = None,
    predicted: PathLike | None = None,
) -> scoring.Scores:
    """Failure detection from concepts, a user's predictions, or both. `review` is a share, such as "5%"."""
    options = ScoringOptions(
        concepts=concepts,
        predictions=predictions,
        column=column,
        prompt=prompt,
        label_map=label_map,
        k=k,
        weighting=weighting,
        setup=setup,
        where=where,
        allow_seen=allow_seen,
    )
    delivery = Delivery(out=out, report=report, images=images, truth=truth, predicted=predicted)
    delivery.check(options.inputs, ["id"], sometimes=QUEUE_COLUMNS, one_of=["confidence", "performance", "loss"])
    if threshold is not None and (review is not None or not math.isfinite(threshold)):
        raise UsageError("Give either a finite --threshold or --review, not both.")
    share = None if review is None else parse_share(review, "--review")
    if save:
        check_name(save, "set-up")
    subject = make_subject(open_view(as_store(store), name), options)
    result = scoring.score(subject, listed(method), threshold=threshold, share=share, despite_drift=despite_drift)
    if save:
        save_setup(subject.view, save, subject.setup)
        if threshold is not None or share is not None:
            notice("A set-up keeps no --threshold or --review, only a threshold that `calibrate` has found.")
    return delivery.deliver(result, subject.view, score_page)


@with_notices
def why(
    store: StoreLike,
    name: str,
    id: str,
    *,
    concepts: ListsLike | None = None,
    prompt: Words = None,
    label_map: ListsLike | None = None,
    k: Ks = None,
    weighting: str | None = None,
    setup: str | None = None,
    where: Where = None,
    column: ColumnsLike = None,
) -> reasoning.Why:
    """What ORCA-R predicts for one image, and the concepts that voted."""
    options = ScoringOptions(
        concepts=concepts,
        column=column,
        prompt=prompt,
        label_map=label_map,
        k=k,
        weighting=weighting,
        setup=setup,
        where=where,
    )
    subject = make_subject(open_view(as_store(store), name), options)
    assert subject.zero_shot
    result = reasoning.why(subject.zero_shot, subject.view.find_row(id), max(subject.setup.sweep))
    return Delivery().deliver(result, subject.view, why_page)


@with_notices
def calibrate(
    store: StoreLike,
    name: str,
    *,
    risk: float | str = 0.05,
    concepts: ListsLike | None = None,
    predictions: TableLike | None = None,
    column: ColumnsLike = None,
    prompt: Words = None,
    label_map: ListsLike | None = None,
    k: Ks = None,
    weighting: str | None = None,
    setup: str | None = None,
    method: str | None = None,
    where: Where = None,
    group: str | None = None,
    save: str | None = None,
) -> calibrating.Calibrated:
    """From labelled images, the laxest threshold whose error is under `risk` with 95% confidence.

    It is saved as the set-up `save`, by default NAME-calibrated, or NAME-model-calibrated with `predictions`.
    """
    options = ScoringOptions(
        concepts=concepts,
        predictions=predictions,
        column=column,
        prompt=prompt,
        label_map=label_map,
        k=k,
        weighting=weighting,
        setup=setup,
        where=where,
    )
    risk = parse_share(risk, "--risk")
    if risk in (0, 1):
        raise UsageError("--risk must lie between 0 and 1, such as 0.05.")
    suffix = "calibrated" if predictions is None else "model-calibrated"
    dataset = name.partition("@")[0]
    saved_as = check_name(save or f"{dataset[:_DATASET_CHARACTERS]}-{suffix}", "set-up")
    subject = make_subject(open_view(as_store(store), name), options)
    result = calibrating.calibrate(subject, risk=risk, method=method, group=group)
    if not result.calibrated_setup:
        return result
    try:
        save_setup(subject.view, saved_as, result.calibrated_setup)
    except NotWritableError as error:
        if save:
            raise
        notice(f"The threshold was not saved. {error}")
        return result
    return replace(result, setup=saved_as)
