"""The rows that a test may use, and their groups by what the pictures show."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from featurestore.analyzers.descriptions import FEWEST_IMAGES, Family, describe, mean_vector
from featurestore.analyzers.evidence import Population
from featurestore.analyzers.naming import Group, Namer, find_families, named_groups
from featurestore.vectors import Floats, Indices, Mask, VectorsLike
from featurestore.view.categories import Categories
from featurestore.view.sentences import Texts
from featurestore.view.view import Units, View

_NAMED_BY_LABELS, _ONE_LABEL = 0.25, 0.5


@dataclass(frozen=True, kw_only=True)
class Tested:
    """`among` marks the view's rows that have a value, and `rows` are the distinct pictures among those.

    The families' rows are places in `rows`.
    """

    view: View
    among: Mask
    texts: list[str]
    rows: Indices
    images: VectorsLike
    values: Floats
    units: Indices
    namer: Namer

    @cached_property
    def families(self) -> list[Family]:
        return find_families(self.images, self.namer)

    @property
    def has_given_sentences(self) -> bool:
        return bool(self.namer.given[: self.namer.sentences].all())

    @property
    def sentence_families(self) -> list[Family]:
        """The user's own sentences get their images without the vocabulary's rivalry."""
        if not self.has_given_sentences:
            return self.families
        return describe(self.images, self.namer.texts[: self.namer.sentences], centre=self.namer.centre)

    def population(self, values: Floats) -> Population:
        """`values` has one for each row of the view."""
        return Population(values[self.rows], self.units)

    def groups(self, labels: Categories) -> list[Group]:
        """Where the labels say what the pictures show, a group of many labels is no one narrow kind of thing."""
        if not self.texts:
            return []
        namer, codes = self.namer, labels.codes[self.rows]
        groups = named_groups(self.images, self.families, namer)
        by_labels = sum(len(one.rows) for one in groups if one.name is not None and namer.given[one.name])
        if self.has_given_sentences or by_labels < _NAMED_BY_LABELS * len(codes) or (codes < 0).any():
            return groups

        def is_doubtful(one: Group) -> bool:
            if one.name is None:
                return False
            is_narrow = namer.given[one.name] or (one.name >= namer.sentences and not namer.broad[one.name])
            return is_narrow and np.bincount(codes[one.rows]).max() < _ONE_LABEL * len(one.rows)

        return [Group(None, [], one.rows) if is_doubtful(one) else one for one in groups]


def tested_rows(view: View, rows: Indices, values: Floats, units: Units, texts: Texts) -> Tested | None:
    """None where there are too few."""
    among = np.zeros(len(view), bool)
    among[rows] = ~np.isnan(values[rows])
    rows = rows[units.counted[rows] & among[rows]]
    if len(rows) <= FEWEST_IMAGES:
        return None
    images, of_row = view.vectors, units.of_row
    if len(rows) < len(view):
        images, values, of_row = images[rows], values[rows], of_row[rows]
    namer = Namer(
        texts=texts.vectors, sentences=texts.sentences, broad=texts.broad, given=texts.given, centre=mean_vector(images)
    )
    return Tested(
        view=view, among=among, texts=texts.texts, rows=rows, images=images, values=values, units=of_row, namer=namer
    )
