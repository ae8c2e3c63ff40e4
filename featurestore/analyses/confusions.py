"""What a classifier's mistakes are taken for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from featurestore.analyzers.bounded_means import effective_units
from featurestore.vectors import Floats, Indices, Mask
from featurestore.view.categories import Categories

_MOST_OF_A_CLASS = 2 / 3
_MANY_MISTAKES, _TIMES_ITS_DUE, _FROM_ONE_CLASS = 1 / 3, 1.5, 0.75


@dataclass(frozen=True)
class Confusion:
    """`share` is of the label's images."""

    label: str
    prediction: str
    size: int
    share: float


@dataclass(frozen=True)
class Sink:
    """A prediction that draws the mistakes of several classes: `size` of them, or the `share` of all.

    `accuracy` is that on its own class, and `precision` how often it is right.
    """

    prediction: str
    size: int
    share: float
    accuracy: float | None
    precision: float


def _surprise(share: float, expected: float) -> float:
    """The exponent, for each trial, in Chernoff's bound on so high a share."""
    if share <= expected:
        return 0.0
    hits = share * np.log(share / expected)
    misses = (1 - share) * np.log(max(1 - share, 1e-12) / (1 - expected))
    return float(hits + misses)


@dataclass(frozen=True)
class Mistakes:
    """A confusion is tested against mistakes that fall on the other classes evenly, or by their sizes."""

    labels: Categories
    predicted: Categories
    correct: Floats
    units: Indices
    counted: Mask

    @cached_property
    def _pairs(self) -> Indices:
        return self.labels.codes.astype(np.int64) * len(self.predicted.names) + self.predicted.codes

    @cached_property
    def wrong(self) -> Mask:
        """Where a table's `correct` goes against its own labels and predictions, it says nothing of confusions."""
        wrong = (self.correct == 0) & (self.labels.codes >= 0)
        wrong[wrong] = ~np.isin(self._pairs[wrong], self._pairs[self.correct == 1])
        return wrong

    def commonest(self, most: int) -> list[Confusion]:
        pairs, counts = np.unique(self._pairs[self.wrong], return_counts=True)
        sizes = np.bincount(self.labels.codes[~np.isnan(self.correct)] + 1)[1:]
        found = []
        for at in np.argsort(-counts, kind="stable")[:most]:
            label, prediction = divmod(int(pairs[at]), len(self.predicted.names))
            names = self.labels.names[label], self.predicted.names[prediction]
            found.append(Confusion(*names, int(counts[at]), float(counts[at] / sizes[label])))
        return found

    def favourite(self, among: Mask) -> tuple[int, float]:
        """The prediction that most of these rows' mistakes get, and its share of them."""
        votes = np.bincount(self.predicted.codes[self.wrong & among & self.counted], minlength=1)
        return int(votes.argmax()), float(votes.max() / max(1, votes.sum()))

    def _is_beyond_chance(self, prediction: int, among: Mask, significance: float, *, times: float = 1) -> bool:
        rows = np.flatnonzero(self.wrong & among & self.counted)
        sizes = np.bincount(self.labels.codes + 1)[1:] / len(self.correct)
        right = self.labels.codes[(self.predicted.codes == prediction) & (self.correct == 1) & (self.labels.codes >= 0)]
        own = np.unique(right)
        classes = max(len(sizes), len(self.predicted.names), 2)
        chances = np.maximum(1 / (classes - 1), sizes[own].sum() / np.maximum(1 - sizes[self.labels.codes[rows]], 1e-9))
        # In the worst case, all the mistakes are made on other classes than the prediction's own.
        expected = times * float(chances.max(initial=0) if len(sizes) <= 2 else chances.mean())
        share = float(np.mean(self.predicted.codes[rows] == prediction))
        trials = effective_units(self.units[rows])
        return expected < 1 and trials * _surprise(share, expected) > np.log(classes / significance)

    def is_confusion(self, among: Mask, significance: float) -> bool:
        """Whether one prediction draws most of a class's mistakes."""
        prediction, share = self.favourite(among)
        return share >= _MOST_OF_A_CLASS and self._is_beyond_chance(prediction, among, significance)

    def sink(self, significance: float) -> Sink | None:
        """A mere stand-in for "wrong" is none."""
        known = ~np.isnan(self.correct)
        prediction, share = self.favourite(known)
        if share < _MANY_MISTAKES:
            return None
        gets_it = known & (self.predicted.codes == prediction)
        sources = np.bincount(self.labels.codes[gets_it & self.wrong])
        own = np.unique(self.labels.codes[gets_it & (self.correct == 1)])
        if sources.max() > _FROM_ONE_CLASS * sources.sum() or (share == 1 and not len(own)):
            return None
        if not self._is_beyond_chance(prediction, known, significance, times=_TIMES_ITS_DUE):
            return None
        accuracy = float(self.correct[known & np.isin(self.labels.codes, own)].mean()) if len(own) else None
        size, precision = int(sources.sum()), float(self.correct[gets_it].mean())
        return Sink(self.predicted.names[prediction], size, size / int(self.wrong.sum()), accuracy, precision)
