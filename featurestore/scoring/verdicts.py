"""What a method says of each image, and how each image really went."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from featurestore.analyzers.metrics import Metrics, graded_metrics, metrics
from featurestore.vectors import Floats, Indices, Mask
from featurestore.view.categories import Categories

VERDICT_COLUMNS = ("prediction", "confidence", "correct")


@dataclass(frozen=True)
class Outcome:
    """How well each image went, higher being better, or NaN. `graded` values are any numbers, and others 1 or 0."""

    values: Floats
    name: str = "accuracy"
    graded: bool = False

    @property
    def known(self) -> Mask:
        return ~np.isnan(self.values)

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

    @property
    def best(self) -> float | None:
        """The top of the scale, for fractions and for percentages."""
        low, high = np.nanmin(self.values), np.nanmax(self.values)
        if low < 0 or high > 100:
            return None
        return 1.0 if high <= 1 else 100.0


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
        return replace(
            self,
            predicted=self.predicted and self.predicted.take(rows),
            confidence=self.confidence[rows],
            rank=self.rank[rows],
            correct=self.correct[rows],
            performance=self.performance and replace(self.performance, values=self.performance.values[rows]),
        )

    def metrics(self) -> Metrics:
        outcome = self.judged_by
        known = outcome.known
        if not known.any():
            return Metrics()
        rank, values = (self.rank, outcome.values) if known.all() else (self.rank[known], outcome.values[known])
        found = graded_metrics(rank, values, outcome.best) if outcome.graded else metrics(rank, values == 1)
        found = found if self.has_confidence else Metrics(accuracy=found.accuracy)
        return replace(found, performance=self.performance.mean()) if self.performance else found
