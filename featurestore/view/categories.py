"""A column of names, held as numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.tables.table import cells_at
from featurestore.vectors import Indices, Mask


@dataclass(frozen=True)
class Categories:
    """A name for each row, as a place in `names`, or -1 for none."""

    names: list[str]
    codes: Indices

    @classmethod
    def of(cls, cells: pa.Array | pa.ChunkedArray) -> "Categories":
        """With the names sorted."""
        names = pc.unique(cells).drop_null().sort()
        return cls(names.cast(pa.string()).to_pylist(), np.asarray(pc.fill_null(pc.index_in(cells, names), -1)))

    def cells(self) -> pa.Array:
        return cells_at(pa.array(self.names, pa.string()), self.codes)

    def sizes(self) -> Indices:
        """How many rows have each name."""
        return np.bincount(self.codes + 1, minlength=len(self.names) + 1)[1:]

    def counts(self) -> dict[str, int]:
        return dict(zip(self.names, self.sizes().tolist(), strict=True))

    def members(self) -> Iterator[tuple[str, Indices]]:
        """Each name that has rows, with those. Rows without a name come first, under an empty one."""
        order = np.argsort(self.codes, kind="stable")
        parts = np.split(order, np.cumsum(np.bincount(self.codes + 1))[:-1])
        return ((name, rows) for name, rows in zip(["", *self.names], parts, strict=False) if len(rows))

    def at(self, row: int) -> str | None:
        return self.names[self.codes[row]] if self.codes[row] >= 0 else None

    def keeping(self, kept: Mask) -> "Categories":
        """With only these of the names. The other names' rows get none."""
        renumbered = np.r_[np.where(kept, np.cumsum(kept) - 1, -1), -1].astype(np.int32)
        return Categories(list(compress(self.names, kept)), renumbered[self.codes])

    def take(self, rows: Indices) -> "Categories":
        """These rows, with only the names that they have."""
        taken = Categories(self.names, self.codes[rows])
        return taken.keeping(taken.sizes() > 0)
