"""Rows of two datasets in one view, the old ones first."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa

from featurestore.store.datasets import Dataset
from featurestore.store.rows import key_column
from featurestore.vectors import Floats, Indices, Vectors, held
from featurestore.view.view import View

_MOST_UNMEASURED = 0.01


@dataclass(frozen=True)
class _Pair(Dataset):
    sides: tuple[View, View]

    @cached_property
    def _vectors(self) -> Vectors:
        return np.concatenate([held(side.vectors) for side in self.sides])

    def vectors(self, rows: Indices | None = None) -> Vectors:
        return self._vectors if rows is None else self._vectors[rows]

    @cached_property
    def measures(self) -> dict[str, Floats]:
        """Only those that both sides have throughout, since having one would else tell them apart."""
        old, new = self.sides
        both = {
            name: np.r_[values[old.in_dataset()], new.dataset.measures[name][new.in_dataset()]]
            for name, values in old.dataset.measures.items()
            if name in new.dataset.measures
        }
        return {name: values for name, values in both.items() if np.isnan(values).mean() < _MOST_UNMEASURED}


class _PairView(View):
    @cached_property
    def vectors(self) -> Vectors:
        return self.dataset.vectors(self.rows)


def paired(old: View, new: View, columns: list[str]) -> View:
    """It has the `columns`, which both have, and holds all the vectors."""
    tables = [
        pa.table({"id": side.ids, "key": key_column(side.keys), **{name: side.column(name) for name in columns}})
        for side in (old, new)
    ]
    content = msgspec.structs.replace(new.version.content, columns=tuple(columns))
    version = msgspec.structs.replace(new.version, content=content)
    return _PairView(_Pair(new.store, version, pa.concat_tables(tables), (old, new)))
