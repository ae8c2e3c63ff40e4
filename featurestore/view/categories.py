"""A column of names, held as numbers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.vectors import Indices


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
        return pa.array(self.names, pa.string()).take(pa.array(self.codes, mask=self.codes < 0))

    def counts(self) -> dict[str, int]:
        return dict(
            zip(self.names, np.bincount(self.codes + 1, minlength=len(self.names) + 1)[1:].tolist(), strict=True)
        )

    def at(self, row: int) -> str | None:
        return self.names[self.codes[row]] if self.codes[row] >= 0 else None

    def take(self, rows: Indices) -> "Categories":
        """These rows, with only the names that they have."""
        codes = self.codes[rows]
        used = np.bincount(codes + 1, minlength=len(self.names) + 1)[1:] > 0
        renumbered = np.r_[np.cumsum(used) - 1, -1].astype(np.int32)
        return Categories([name for name, kept in zip(self.names, used, strict=True) if kept], renumbered[codes])
