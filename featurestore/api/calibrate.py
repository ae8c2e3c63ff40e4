"""`calibrate`: a threshold with a guarantee, saved with the set-up that it holds for."""

from dataclasses import dataclass

import msgspec
import numpy as np

from featurestore.analyzers import calibration
from featurestore.api.score import parse_share
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.files.concepts import ListsLike
from featurestore.files.tables import TableLike
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.scoring.options import Names, Options
from featurestore.scoring.scoring import Scoring
from featurestore.store.backends import NotWritableError
from featurestore.store.datasets import Where
from featurestore.store.records import check_name
from featurestore.store.setups import Calibration
from featurestore.store.store import StoreLike, as_store

_REFERENCE_IMAGES = 5000


@dataclass(frozen=True)
class Calibrated(Result):
    """`threshold` is None where none can be guaranteed. `far` is the share that is also reviewed for being unusual."""

    method: str
    risk: float
    rows: int
    threshold: float | None
    coverage: float
    error: float | None
    far: float
    setup: str | None


@with_notices
def calibrate(
    store: StoreLike,
    name: str,
    *,
    risk: float | str = 0.05,
    concepts: ListsLike | None = None,
    predictions: TableLike | None = None,
    prompt: Names = None,
    label_map: ListsLike | None = None,
    k: int | str | None = None,
    weighting: str | None = None,
    setup: str | None = None,
    method: str | None = None,
    where: Where = None,
    group: str | None = None,
    save: str | None = None,
) -> Calibrated:
    """From labelled images, the laxest threshold whose error is under `risk` with 95% confidence.

    It is saved as the set-up `save`, by default NAME-calibrated, or NAME-model-calibrated with `predictions`.
    """
    if not 0 < (risk := parse_share(risk, "--risk")) < 1:
        raise UsageError("--risk must lie between 0 and 1, such as 0.05.")
    store = as_store(store)
    suffix = "calibrated" if predictions is None else "model-calibrated"
    saved_as = check_name(save or f"{name.partition('@')[0][:80]}-{suffix}", "set-up")
    options = Options(concepts, prompt, label_map, k, weighting, setup)
    scoring = Scoring(store, name, options, predictions=predictions, where=where)
    how = scoring.one_method(method)
    if how[0] == "consensus":
        raise FeaturestoreError(
            "consensus can't be calibrated: its confidences depend on the rest of the dataset, so a threshold "
            "wouldn't carry over to new images. Calibrate orca-r, or use `score --method consensus --review 5%`."
        )
    verdict, (counted, units) = scoring.verdict(*how), scoring.units(group)
    if not len(rows := np.flatnonzero(counted & verdict.known)):
        raise FeaturestoreError(
            f"Calibrating needs labelled images that didn't choose the concepts, and {name} has none. "
            "Add labels with `embed --labels`, or in the predictions table."
        )
    # Keys are hashes, so the lowest are a fair sample that row order can't change.
    reference = rows[np.argsort(scoring.dataset.keys[rows])[:_REFERENCE_IMAGES]]
    distance = calibration.remoteness(
        scoring.images[rows], scoring.images[reference], units=(units[rows], units[reference])
    )
    radius = float(np.quantile(distance, 1 - calibration.FAR_SHARE, method="higher"))
    near = distance <= radius
    found = calibration.calibrate(
        verdict.confidence[rows], verdict.correct[rows] == 1, risk=risk, units=units[rows], near=near
    )
    far = float(1 - near.mean())
    if not found:
        return Calibrated(how[0], risk, len(rows), None, 0.0, None, far, None)
    dataset = scoring.dataset
    record = Calibration(
        how[0],
        risk,
        found.threshold,
        dataset.version.reference,
        dataset.cache.kind,
        dataset.keys[reference].tobytes(),
        radius,
    )
    try:
        scoring.save(saved_as, msgspec.structs.replace(scoring.setup, calibration=record))
    except NotWritableError as error:
        if save:
            raise
        notice(f"The threshold was not saved. {error}")
        return Calibrated(how[0], risk, len(rows), found.threshold, found.coverage, found.error, far, None)
    return Calibrated(how[0], risk, len(rows), found.threshold, found.coverage, found.error, far, saved_as)
