"""A threshold with a guarantee, and the set-up that it holds for."""

from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from featurestore.analyses.labelled import why_unrepresentative
from featurestore.analyzers import calibration
from featurestore.errors import FeaturestoreError
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.scoring.methods import choose_one_run
from featurestore.scoring.subject import Subject
from featurestore.store.setups import Calibration, Setup
from featurestore.tables.table import heading

_REFERENCE_IMAGES = 5000
_MEASURED_IMAGES = 200_000
"""The test on the near images is as valid on a sample of them, and their distances are nearly all of the work."""


@dataclass(frozen=True, kw_only=True)
class Calibrated(Result):
    """`threshold` is None where none can be guaranteed. `far` is the share that is also reviewed for being unusual.

    For a numeric `outcome`, the error is the mean share by which it falls short of 1, or of 100.
    """

    method: str
    risk: float
    rows: int
    outcome: str
    threshold: float | None = None
    coverage: float = 0.0
    error: float | None = None
    far: float
    reason: str | None = None
    """Why there is no threshold, if not for too few labels or too many mistakes."""
    setup: str | None = None
    calibrated_setup: Setup | None = field(default=None, repr=False)


@with_notices
def calibrate(subject: Subject, *, risk: float, method: str | None = None, group: str | None = None) -> Calibrated:
    view, run = subject.view, choose_one_run(subject, method)
    if not run.method.per_image:
        raise FeaturestoreError(
            f"{run.method.name} can't be calibrated: its confidences depend on the rest of the dataset, so a threshold "
            "wouldn't carry over to new images. Calibrate orca-r, or score with --review 5%."
        )
    verdict, units = run.verdict(subject), view.units(group)
    outcome = verdict.judged_by
    rows = np.flatnonzero(units.counted & outcome.known)
    if not len(rows):
        raise FeaturestoreError(
            f"Calibrating needs labelled images that didn't choose the concepts, and {view.version.dataset} has none. "
            "Add labels with `featurestore annotate`, or in the predictions table."
        )
    if not outcome.bound:
        raise FeaturestoreError(
            f"A guarantee needs fractions from 0 to 1, or a performance in percent, and {outcome.name} runs from "
            f"{np.nanmin(outcome.values):.4g} to {np.nanmax(outcome.values):.4g}. Scale or clip it."
        )
    if reason := why_unrepresentative(subject, verdict, units):
        reason = f"{reason} A guarantee needs labels on a random sample; select that with --where."
        return Calibrated(method=run.method.name, risk=risk, rows=len(rows), outcome=outcome.name, far=0, reason=reason)
    if blank := int((~outcome.known).sum()):
        notice(f"{blank:,} images have no {outcome.name}. The guarantee holds only if they are like the others.")
    # Keys are hashes, so the lowest are a fair sample that row order can't change.
    by_key = np.argsort(view.keys[rows])
    reference, measured = rows[by_key[:_REFERENCE_IMAGES]], np.sort(by_key[:_MEASURED_IMAGES])
    distance = calibration.remoteness(
        view.vectors[rows[measured]],
        view.vectors[reference],
        units=(units.of_row[rows[measured]], units.of_row[reference]),
    )
    radius = float(np.quantile(distance, 1 - calibration.FAR_SHARE, method="higher"))
    near = np.zeros(len(rows), bool)
    near[measured] = distance <= radius
    found = calibration.calibrate(
        verdict.confidence[rows], outcome.as_shares(outcome.bound)[rows], risk=risk, units=units.of_row[rows], near=near
    )
    result = Calibrated(
        method=run.method.name, risk=risk, rows=len(rows), outcome=outcome.name, far=float(np.mean(distance > radius))
    )
    if not found:
        return result
    distinct, own_units = np.unique(units.of_row[reference], return_inverse=True)
    record = Calibration(
        method=run.method.name,
        risk=risk,
        threshold=found.threshold,
        dataset=view.version.reference,
        kind=view.dataset.cache.kind,
        reference=view.keys[reference].tobytes(),
        radius=radius,
        highest=float(verdict.confidence.max()),
        repeated=float(view.is_repeated().mean()),
        group=group and heading(group),
        units=tuple(own_units.tolist()) if len(distinct) < len(reference) else (),
    )
    k = (run.k,) if len(subject.setup.sweep) > 1 else subject.setup.k
    setup = msgspec.structs.replace(subject.setup, k=k, calibration=record)
    return replace(
        result, threshold=found.threshold, coverage=found.coverage, error=found.error, calibrated_setup=setup
    )
