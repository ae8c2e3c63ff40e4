"""The rows that a test may use, and their groups by what the pictures show."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from featurestore.analyzers.copies import CopyCounter
from featurestore.analyzers.prototypes import nearest_centre, rough_centres, sample
from featurestore.findings.candidates import F
from featurestore.findings.claims import claimed
from featurestore.findings.descriptions import FEWEST_IMAGES, Family, describe, mean_vector
from featurestore.findings.naming import Group, Namer, find_families, named_groups
from featurestore.vectors import Indices, Mask, VectorsLike, blocks
from featurestore.view.categories import Categories
from featurestore.view.sentences import Texts
from featurestore.view.view import Units, View

SEARCHED_ROWS = 200_000
_STRAYS = 0.3
_NAMED_BY_LABELS, _ONE_LABEL = 0.25, 0.5
_CLUSTER_COUNTS, _IMAGES_A_CLUSTER, _LEARNING_ROWS = (2, 6, 18, 54), 12, 4096


@dataclass(frozen=True, kw_only=True)
class Tested:
    """`among` marks the view's rows that have a value, and `rows` are the distinct pictures among those.

    `images` and `units` are theirs. Every other row number here is a place in `rows`.
    """

    view: View
    among: Mask
    rows: Indices
    images: VectorsLike
    units: Indices
    copies: CopyCounter
    """That of the whole view."""

    @classmethod
    def of(cls, view: View, among: Mask, units: Units, copies: CopyCounter | None = None) -> "Tested | None":
        """None where there are too few."""
        rows = np.flatnonzero(among & units.counted).astype(np.int32)
        if len(rows) <= FEWEST_IMAGES:
            return None
        images = view.vectors if len(rows) == len(view) else view.vectors[rows]
        copies = copies or CopyCounter(view.vectors, units.of_row)
        return cls(view=view, among=among, rows=rows, images=images, units=units.of_row[rows], copies=copies)

    @cached_property
    def searched(self) -> Indices:
        """All, or a sample of very many."""
        if len(self.rows) <= SEARCHED_ROWS:
            return np.arange(len(self.rows), dtype=np.int32)
        return np.sort(np.random.default_rng(0).choice(len(self.rows), SEARCHED_ROWS, replace=False))

    def redundancy(self, rows: Indices) -> float:
        return self.copies.redundancy(self.rows[rows])

    @cached_property
    def clusters(self) -> list[Group]:
        """Groups by k-means, from coarse to fine. They need no text, and so are the same on every machine."""
        learners = sample(self.images, _LEARNING_ROWS, np.random.default_rng(0))
        counts = [count for count in _CLUSTER_COUNTS if count * _IMAGES_A_CLUSTER <= len(learners)]
        levels = [rough_centres(learners, count) for count in counts]
        nearest = np.empty((len(levels), len(self.rows)), np.int8)
        for rows, block in blocks(self.images):
            for level, centres in enumerate(levels):
                nearest[level, rows] = nearest_centre(block, centres)
        return [Group(None, [], np.flatnonzero(own == at).astype(np.int32)) for own in nearest for at in np.unique(own)]


class Described:
    """The tested images, as some texts describe them."""

    def __init__(self, tested: Tested, texts: Texts, labels: Categories) -> None:
        self.tested, self.texts, self._labels = tested, texts.texts, labels
        centre = mean_vector(tested.images)
        self.namer = Namer(
            texts=texts.vectors, sentences=texts.sentences, broad=texts.broad, given=texts.given, centre=centre
        )

    @cached_property
    def families(self) -> list[Family]:
        return find_families(self.tested.images, self.namer)

    @property
    def has_given_sentences(self) -> bool:
        return bool(self.namer.given[: self.namer.sentences].all())

    @cached_property
    def _given_families(self) -> list[Family]:
        """The user's own sentences get their images without the vocabulary's rivalry."""
        return describe(self.tested.images, self.namer.texts[: self.namer.sentences], centre=self.namer.centre)

    def is_users(self, text: int | None) -> bool:
        return self.has_given_sentences and text is not None and text < self.namer.sentences

    @cached_property
    def vouched(self) -> dict[int, Indices]:
        """The user's sentences that name a group, each with its largest."""
        if not self.has_given_sentences:
            return {}
        by_size = sorted(self.groups, key=lambda one: len(one.rows))
        return {one.name: one.rows for one in by_size if one.name is not None and self.is_users(one.name)}

    @cached_property
    def sentence_families(self) -> list[Family]:
        """Those that `verified` tests. A sentence whose own family isn't the group that it names gets that group."""
        if not self.has_given_sentences:
            return self.families
        kept = [one for one in self._given_families if not self._strays(one)]
        heads = {text for one in kept for text in one.members}
        return kept + [Family({text: rows}, rows) for text, rows in self.vouched.items() if text not in heads]

    def _strays(self, family: Family) -> bool:
        group = self.vouched.get(next(iter(family.members)))
        return group is not None and np.isin(family.rows, group).mean() < _STRAYS

    def named(self, finding: F) -> F:
        """A cluster takes the best text that fits it, if one does."""
        if finding.name:
            return finding
        rows = np.flatnonzero(np.isin(self.tested.view.in_dataset(self.tested.rows), finding.rows))
        [fit] = self.namer.fits_of(self.tested.images, [rows])
        fitting = self.namer.fitting(fit)
        return replace(finding, kind="sentence", name=self.texts[fitting[0]]) if fitting else finding

    @cached_property
    def groups(self) -> list[Group]:
        """Where the labels say what the pictures show, a group of many labels is no one narrow kind of thing."""
        namer, codes = self.namer, self._labels.codes[self.tested.rows]
        groups = named_groups(self.tested.images, self.families, namer)
        by_labels = sum(len(one.rows) for one in groups if one.name is not None and namer.given[one.name])
        if self.has_given_sentences:
            return claimed(self.tested.images, groups, self._given_families, namer)
        if by_labels < _NAMED_BY_LABELS * len(codes) or (codes < 0).any():
            return groups

        def is_doubtful(one: Group) -> bool:
            if one.name is None:
                return False
            is_narrow = namer.given[one.name] or (one.name >= namer.sentences and not namer.broad[one.name])
            return is_narrow and np.bincount(codes[one.rows]).max() < _ONE_LABEL * len(one.rows)

        return [Group(None, [], one.rows) if is_doubtful(one) else one for one in groups]
