"""Numbers that are measured on each image, by key. A blob is a NumPy array with a field `key`, and one a measure."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featurestore.errors import DamagedError
from featurestore.keys import KEY_BYTES, KeyIndex, Keys
from featurestore.plumbing.sealing import HASH, checksum
from featurestore.store.records import Records
from featurestore.store.scope import DatasetScope, Kept
from featurestore.vectors import Floats

_KEY = np.dtype(f"V{KEY_BYTES}")


def _blob(dataset: str, rows: NDArray[Any]) -> dict[str, bytes]:
    file = io.BytesIO()
    np.save(file, rows)
    return {f"datasets/{dataset}/measures/{checksum(file.getvalue())}.npy": file.getvalue()}


def _read(records: Records, path: str) -> NDArray[Any]:
    try:
        rows = np.lib.format.read_array(io.BytesIO(records.named_blob(path)))
    except (ValueError, MemoryError) as error:
        raise DamagedError(path, f"is not a plain array ({error})") from error
    measures = (rows.dtype.names or ())[1:]
    if rows.ndim != 1 or rows.dtype != np.dtype([("key", _KEY), *((name, "<f4") for name in measures)]):
        raise DamagedError(path, "is not an array of keys and measures")
    return rows


def add_measures(records: Records, dataset: str, keys: Keys, measures: Mapping[str, Floats]) -> None:
    rows = np.empty(len(keys), [("key", _KEY), *((name, "<f4") for name in measures)])
    rows["key"] = keys
    for name, values in measures.items():
        rows[name] = values
    records.binding.upgrade()
    records.put_all(_blob(dataset, rows))


def read_measures(records: Records, dataset: str, keys: Keys) -> dict[str, Floats]:
    """Each measure's value for each key, or NaN where it wasn't taken."""
    folder = f"datasets/{dataset}/measures/"
    paths = [f"{folder}{name}.npy" for name in records.names(folder, HASH, ".npy")]
    blobs = records.each(lambda path: _read(records, path), paths)
    found = {}
    for name in dict.fromkeys(name for rows in blobs for name in (rows.dtype.names or ())[1:]):
        having = [rows for rows in blobs if name in (rows.dtype.names or ())]
        places = KeyIndex(np.concatenate([rows["key"] for rows in having])).find(keys)
        found[name] = np.concatenate([*(rows[name] for rows in having), np.full(1, np.nan, np.float32)])[places]
    return found


def trim(records: Records, path: str, scope: DatasetScope) -> Kept:
    rows = _read(records, path)
    wanted = scope.keys.has(np.ascontiguousarray(rows["key"]))
    if wanted.all():
        return {path: None}
    return {**_blob(scope.history.name, rows[wanted])} if wanted.any() else {}
