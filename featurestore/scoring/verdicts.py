"""What a method says of each image, and how each image really went."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from featurestore.analyzers.metrics import Metrics, graded_metrics, metrics
from featurestore.vectors import Floats, Indices, Mask
from featurestore.view.categories import Categories

VERDICT_COLUMNS = ("prediction", "confidence", "correct")
_ROUNDING, _OVER_1, _NEAR_100 = 1e-4, 2, 90
_A_SHARE = re.compile(r"(?i)%|(?<![a-z])(m?iou|dice|f1|m?ap|acc(uracy)?|recall|precision|percent|pct)(?![a-z])")


@dataclass(frozen=True)
class Outcome:
    """How each image went, or NaN. `graded` values are any numbers, and others 1 for right or 0."""

    values: Floats
    name: str = "accuracy"
    graded: bool = False
    lower_is_better: bool = False

    @property
    def goodness(self) -> Floats:
        """Higher is better."""
        return -self.values if self.lower_is_better else self.values

    @property
    def known(self) -> Mask:
        return ~np.isnan(self.values)

    def equals(self, other: "Outcome") -> bool:
        return np.array_equal(self.values, other.values, equal_nan=True)

    def mean(self, rows: Indices | slice = slice(None)) -> float | None:
        values = self.values[rows]
        return None if np.isnan(values).all() else float(np.nanmean(values))

    def means_by(self, codes: Indices, count: int, rows: Indices | slice = slice(None)) -> tuple[Indices, Floats]:
        """For each of `count` groups, how many of these rows are known, and their mean. A code of -1 is no group."""
        values = self.values[rows]
        known = ~np.isnan(values) & (codes >= 0)
        sizes = np.bincount(codes[known], minlength=count)
        totals = np.bincount(codes[known], values[known], minlength=count)
        return sizes, np.where(sizes, totals / np.maximum(sizes, 1), np.nan)

    @cached_property
    def bound(self) -> float | None:
        """1 or 100, if the values lie from 0 to that but for rounding. A few just over 1 make no percentages."""
        if not self.known.any() or np.nanmin(self.values) < -_ROUNDING:
            return None
        high = np.nanmax(self.values)
        if high <= 1 + _ROUNDING:
            return 1.0
        is_percent = high <= 100 * (1 + _ROUNDING) and np.nanquantile(self.values, 0.95) > _OVER_1
        return 100.0 if is_percent and not self.lower_is_better else None

    def as_shares(self, top: float) -> Floats:
        """From 0 for the worst to 1 for the best."""
        return 1 - self.values / top if self.lower_is_better else self.values / top

    @cached_property
    def best(self) -> float | None:
        """The top of the scale, where that is known. Values under 100, such as a PSNR's, need not be percentages."""
        if self.bound == 100 and np.nanquantile(self.values, 0.99) < _NEAR_100 and not _A_SHARE.search(self.name):
            return None
        return None if self.lower_is_better else self.bound


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """One method's prediction and confidence for each image.

    `rank` orders the images as `confidence` does, with fewer ties. Without a confidence, both are all zero.
    `correct` is 1, 0, or NaN where it isn't known. `performance` is a table's own number for each image.
    """

    predicted: Categories | None
    confidence: Floats
    rank: Floats
    correct: Floats
    performance: Outcome | None = None
    has_confidence: bool = True

    @property
    def known(self) -> Mask:
        return ~np.isnan(self.correct)

    @property
    def outcome(self) -> Outcome:
        """The finest measure of how each image went."""
        return self.performance or Outcome(self.correct)

    @property
    def judged_by(self) -> Outcome:
        """What a confidence is measured against: being right, where that is known."""
        return Outcome(self.correct) if self.known.any() else self.outcome

    def columns(self) -> dict[str, pa.Array]:
        """What it says of each image, under the names that tables give that."""
        found = {}
        if self.predicted:
            found["prediction"] = self.predicted.cells()
        if self.has_confidence:
            found["confidence"] = pa.array(self.confidence)
        if self.known.any():
            found["correct"] = pa.array(self.correct == 1, mask=~self.known)
        return found

    def take(self, rows: Indices) -> "Verdict":
        """A row of -1 has no prediction and no outcome."""

        def taken(values: Any, absent: float) -> Any:
            return np.where(rows < 0, absent, values[rows])

        predicted = self.predicted and Categories(self.predicted.names, taken(self.predicted.codes, -1))
        return replace(
            self,
            predicted=predicted and predicted.keeping(predicted.sizes() > 0),
            confidence=self.confidence[rows],
            rank=self.rank[rows],
            correct=taken(self.correct, np.nan),
            performance=self.performance and replace(self.performance, values=taken(self.performance.values, np.nan)),
        )

    def metrics(self) -> Metrics:
        outcome = self.judged_by
        known = outcome.known
        if not known.any():
            return Metrics()
        rank, values = (self.rank, outcome.goodness) if known.all() else (self.rank[known], outcome.goodness[known])
        found = graded_metrics(rank, values, outcome.best) if outcome.graded else metrics(rank, values == 1)
        found = found if self.has_confidence else Metrics(accuracy=found.accuracy)
        return replace(found, performance=self.performance.mean()) if self.performance else found
