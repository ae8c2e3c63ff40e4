"""Numbers that are measured on each image, by key. A blob is a NumPy array with a field `key`, and one a measure."""

import io
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featurestore.errors import DamagedError
from featurestore.keys import KEY_DTYPE, KeyIndex, Keys, join
from featurestore.plumbing.sealing import HASH, checksum
from featurestore.store.records import Records
from featurestore.store.scope import DatasetScope, Kept
from featurestore.vectors import Floats, Indices


def _dtype(measures: Iterable[str]) -> np.dtype[Any]:
    return np.dtype([("key", KEY_DTYPE), *((name, "<f4") for name in measures)])


def _measures_in(rows: NDArray[Any]) -> tuple[str, ...]:
    return (rows.dtype.names or ())[1:]


def _blob(dataset: str, rows: NDArray[Any]) -> dict[str, bytes]:
    file = io.BytesIO()
    np.save(file, rows)
    return {f"datasets/{dataset}/measures/{checksum(file.getvalue())}.npy": file.getvalue()}


def _read(records: Records, path: str) -> NDArray[Any]:
    try:
        rows = np.lib.format.read_array(io.BytesIO(records.named_blob(path)))
    except (ValueError, MemoryError) as error:
        raise DamagedError(path, f"is not a plain array ({error})") from error
    if rows.ndim != 1 or rows.dtype != _dtype(_measures_in(rows)):
        raise DamagedError(path, "is not an array of keys and measures")
    return rows


def add_measures(records: Records, dataset: str, keys: Keys, measures: Mapping[str, Floats]) -> None:
    rows = np.empty(len(keys), _dtype(measures))
    rows["key"] = keys
    for name, values in measures.items():
        rows[name] = values
    records.binding.upgrade()
    records.put_all(_blob(dataset, rows))


def _read_all(records: Records, dataset: str) -> list[NDArray[Any]]:
    folder = f"datasets/{dataset}/measures/"
    paths = [f"{folder}{name}.npy" for name in records.names(folder, HASH, ".npy")]
    return records.each(lambda path: _read(records, path), paths)


def measured_keys(records: Records, dataset: str) -> KeyIndex:
    return KeyIndex(join(np.ascontiguousarray(rows["key"]) for rows in _read_all(records, dataset)))


def read_measures(records: Records, dataset: str, keys: Keys) -> dict[str, Floats]:
    """Each measure's value for each key, or NaN where it wasn't taken."""
    blobs, found = _read_all(records, dataset), {}
    places: dict[tuple[int, ...], Indices] = {}
    for name in dict.fromkeys(name for rows in blobs for name in _measures_in(rows)):
        having = tuple(at for at, rows in enumerate(blobs) if name in _measures_in(rows))
        if having not in places:
            places[having] = KeyIndex(np.concatenate([blobs[at]["key"] for at in having])).find(keys)
        # A key that isn't found has the place -1, and so gets the NaN at the end.
        values = np.concatenate([*(blobs[at][name] for at in having), np.full(1, np.nan, np.float32)])
        found[name] = values[places[having]]
    return found


def trim(records: Records, path: str, scope: DatasetScope) -> Kept:
    rows = _read(records, path)
    wanted = scope.keys.has(np.ascontiguousarray(rows["key"]))
    if wanted.all():
        return {path: None}
    return {**_blob(scope.history.name, rows[wanted])} if wanted.any() else {}
