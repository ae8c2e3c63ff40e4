"""A look into a file that an export would replace."""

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

from featurestore.tables.array_names import column_name, unpacked
from featurestore.tables.arrays import text_column
from featurestore.tables.table import as_text
from featurestore.vectors import Vectors

_ROWS = 256


@dataclass(frozen=True)
class Sample:
    """All ids and columns, and the first vectors. `others` names whatever in the file is none of those."""

    columns: dict[str, pa.Array]
    vectors: Vectors
    others: set[str]


def _of_arrays(file: Path, names: set[str], read: Callable[[str, int | None], Any], others: set[str]) -> Sample:
    columns = {}
    for name, values in unpacked({name: read(name, None) for name in names - {"vectors"}}, file).items():
        if isinstance(values, pa.Array) or (values.ndim == 1 and values.dtype.kind in "UO"):
            cells = values if isinstance(values, pa.Array) else text_column(values, name)
            columns["id" if name == "ids" else column_name(name)] = cells
        else:
            others.add(name)
    return Sample(columns, np.asarray(read("vectors", _ROWS)), others)


def _of_npz(file: Path) -> Sample:
    def read(name: str, rows: int | None) -> np.ndarray:
        member = archive.open(f"{name}.npy")
        np.lib.format.read_magic(member)
        shape, transposed, dtype = np.lib.format.read_array_header_1_0(member)
        if transposed:
            raise ValueError("an export is never transposed")
        shape = (min(shape[0], rows or shape[0]), *shape[1:])
        return np.frombuffer(member.read(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)

    with zipfile.ZipFile(file) as archive:
        names = {name.removesuffix(".npy") for name in archive.namelist()}
        return _of_arrays(file, names, read, set())


def _of_hdf5(file: Path) -> Sample:
    import h5py

    from featurestore.plumbing.hdf5 import plain_datasets

    with h5py.File(file, "r", locking=False) as opened:
        datasets = plain_datasets(opened, file)
        others = {f"{name} (an attribute)" for node in (opened, *datasets.values()) for name in node.attrs}
        others |= set(opened) - set(datasets)
        return _of_arrays(file, set(opened) - others, lambda name, rows: datasets[name][:rows], others)


def _of_zarr(folder: Path) -> Sample:
    import zarr

    group = zarr.open_group(folder, mode="r", zarr_format=3)
    arrays: dict[str, Any] = dict(group.arrays())
    others = {f"{name} (an attribute)" for node in (group, *arrays.values()) for name in node.attrs}
    for path in (file.relative_to(folder).as_posix() for file in folder.rglob("*") if not file.is_dir()):
        array, _, rest = path.partition("/")
        if path != "zarr.json" and not (array in arrays and re.fullmatch(r"zarr\.json|c(/\d+)+", rest)):
            others.add(path)

    def read(name: str, rows: int | None) -> np.ndarray:
        values = arrays[name][:rows]
        return values.astype(object) if values.dtype.kind == "T" else values

    return _of_arrays(folder, set(arrays), read, others)


def _of_parquet(file: Path) -> Sample:
    import pyarrow.parquet as pq

    parquet = pq.ParquetFile(file)
    first = next(parquet.iter_batches(_ROWS, columns=["vector"]))
    vectors = pc.list_flatten(first["vector"]).to_numpy().reshape(len(first), -1)
    names = [field.name for field in parquet.schema_arrow if field.type == pa.string()]
    columns = {column_name(name): as_text(parquet.read([name])[name]).fill_null("") for name in names}
    return Sample(columns, vectors, set(parquet.schema_arrow.names) - {*names, "vector"})


def sample_export(file: Path) -> Sample | None:
    """None where the file isn't laid out as an export is."""
    read = {".npz": _of_npz, ".zarr": _of_zarr, ".parquet": _of_parquet}.get(file.suffix.lower(), _of_hdf5)
    try:
        with warnings.catch_warnings(action="ignore"):
            return read(file)
    except Exception:  # Four libraries, each with errors of its own, and a file that may hold anything.
        return None
