"""A quick look into a file that an export would replace."""

import re
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.files.array_names import column_name, stem, unpacked
from featurestore.files.arrays import text_column
from featurestore.vectors import Vectors

_ROWS = 256


@dataclass(frozen=True)
class Sample:
    """The first ids and vectors of `rows`. `others` names all else in the file: columns, arrays and attributes."""

    rows: int
    ids: pa.Array
    vectors: Vectors
    others: set[str]


def _of_arrays(file: Path, names: set[str], rows: int, read: Callable[[str, int | None], Any]) -> Sample:
    if "ids" in names:
        ids = text_column(np.asarray(read("ids", _ROWS)), "ids")
    elif packed := {name: read(name, None) for name in names if stem(name) == "ids"}:
        ids = unpacked(packed, file)["ids"][:_ROWS]
    else:
        ids = pa.array(np.arange(min(rows, _ROWS))).cast(pa.string())
    others = {column_name(stem(name)) for name in names if stem(name) not in ("ids", "vectors")}
    return Sample(rows, ids, np.asarray(read("vectors", _ROWS), np.float32), others)


def _of_npz(file: Path) -> Sample:
    def opened(name: str) -> tuple[Any, tuple[int, ...], np.dtype]:
        member = archive.open(f"{name}.npy")
        np.lib.format.read_magic(member)
        shape, transposed, dtype = np.lib.format.read_array_header_1_0(member)
        if transposed:
            raise ValueError("an export is never transposed")
        return member, shape, dtype

    def read(name: str, rows: int | None) -> np.ndarray:
        member, shape, dtype = opened(name)
        shape = (min(shape[0], rows or shape[0]), *shape[1:])
        return np.frombuffer(member.read(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)

    with zipfile.ZipFile(file) as archive:
        names = {name.removesuffix(".npy") for name in archive.namelist()}
        return _of_arrays(file, names, opened("vectors")[1][0], read)


def _of_hdf5(file: Path) -> Sample:
    import h5py

    from featurestore.files.hdf5 import plain_datasets

    with h5py.File(file, "r", locking=False) as opened:
        datasets = plain_datasets(opened, file)
        names = {*opened, *(f"{name} (an attribute)" for node in (opened, *datasets.values()) for name in node.attrs)}
        return _of_arrays(file, names, len(opened["vectors"]), lambda name, rows: opened[name][:rows])


def _of_zarr(folder: Path) -> Sample:
    import zarr

    group = zarr.open_group(folder, mode="r", zarr_format=3)
    arrays: dict[str, Any] = dict(group.arrays())
    names = {*arrays, *(f"{name} (an attribute)" for node in (group, *arrays.values()) for name in node.attrs)}
    for path in (file.relative_to(folder).as_posix() for file in folder.rglob("*") if not file.is_dir()):
        array, _, rest = path.partition("/")
        if path != "zarr.json" and not (array in arrays and re.fullmatch(r"zarr\.json|c(/\d+)+", rest)):
            names.add(path)

    def read(name: str, rows: int | None) -> np.ndarray:
        values = arrays[name][:rows]
        return values.astype(object) if values.dtype.kind == "T" else values

    return _of_arrays(folder, names, arrays["vectors"].shape[0], read)


def _of_parquet(file: Path) -> Sample:
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(file)
    first = next(parquet.iter_batches(_ROWS, columns=["id", "vector"]))
    vectors = pc.list_flatten(first["vector"]).to_numpy().reshape(len(first), -1)
    others = {column_name(name) for name in parquet.schema_arrow.names if name not in ("id", "vector")}
    return Sample(parquet.metadata.num_rows, first["id"].cast(pa.string()), vectors, others)


def sample_export(file: Path) -> Sample | None:
    """None where the file isn't laid out as an export is."""
    read = {".npz": _of_npz, ".zarr": _of_zarr, ".parquet": _of_parquet}.get(file.suffix.lower(), _of_hdf5)
    try:
        with warnings.catch_warnings(action="ignore"):
            return read(file)
    except Exception:  # Four libraries, each with errors of its own, and a file that may hold anything.
        return None
