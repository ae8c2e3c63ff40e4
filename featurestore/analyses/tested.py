"""The rows that a test may use, and their groups by what the pictures show."""

from dataclasses import dataclass

import numpy as np

from featurestore.analyzers.descriptions import FEWEST_IMAGES, Family, mean_vector
from featurestore.analyzers.naming import Group, Namer, find_families, named_groups
from featurestore.vectors import Floats, Indices, VectorsLike
from featurestore.view.sentences import Texts
from featurestore.view.view import Units, View


@dataclass(frozen=True, kw_only=True)
class Tested:
    """`rows` are the view's that are distinct pictures and have a value. The families' rows are places among them."""

    rows: Indices
    images: VectorsLike
    values: Floats
    units: Indices
    namer: Namer
    families: list[Family]

    def groups(self) -> list[Group]:
        return named_groups(self.images, self.families, self.namer)


def tested_rows(view: View, rows: Indices, values: Floats, units: Units, texts: Texts) -> Tested | None:
    """None where there are too few."""
    rows = rows[units.counted[rows] & ~np.isnan(values[rows])]
    if len(rows) <= FEWEST_IMAGES:
        return None
    images, of_row = view.vectors, units.of_row
    if len(rows) < len(view):
        images, values, of_row = images[rows], values[rows], of_row[rows]
    namer = Namer(
        texts=texts.vectors, sentences=texts.sentences, broad=texts.broad, given=texts.given, centre=mean_vector(images)
    )
    return Tested(
        rows=rows, images=images, values=values, units=of_row, namer=namer, families=find_families(images, namer)
    )
