"""Reading files of vectors: NumPy, HDF5, Zarr, Parquet and clip-retrieval's folders."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore import limits
from featurestore.errors import FeaturestoreError, listing
from featurestore.plumbing.objects import DECLARATION, holds_store
from featurestore.plumbing.text import PathLike, existing
from featurestore.tables.array_names import IDS, VECTORS, column_name, unpacked
from featurestore.tables.arrays import read_npy, read_npz, text_column
from featurestore.tables.reader import read_parquet
from featurestore.tables.table import as_text, heading
from featurestore.vectors import Vectors

VectorsSource = PathLike | Any
"""A path, an array of shape (rows, width), or arrays or columns by name, as in a file."""


@dataclass(frozen=True)
class VectorFile:
    """`pieces` follow one another. Where the file has no ids, there is no column `id`."""

    pieces: list[Vectors]
    columns: dict[str, pa.Array]


def _assemble(file: object, arrays: Mapping[str, Any], id_names: tuple[str, ...] = IDS) -> VectorFile:
    arrays = unpacked(arrays, file)
    name = next((name for name in VECTORS if name in arrays), None)
    if not name:
        raise FeaturestoreError(f"{file} has nothing called vectors, only {listing(arrays) or 'nothing'}. Rename it.")
    vectors = arrays[name]
    if vectors.ndim != 2 or vectors.dtype.kind not in "fiu" or not vectors.size:
        raise FeaturestoreError(
            f"{file} must have numbers of shape (rows, width), not {vectors.dtype} {vectors.shape}."
        )
    limits.check(vectors.shape[1], limits.VECTOR_WIDTH, f"Each vector in {file}", "numbers")
    limits.check(len(vectors), limits.TABLE_ROWS, file, "rows")
    ids = next((name for name in id_names if name in arrays), None)
    renamed = {"key": "source_key", "id": "source_id"}
    if ids:
        renamed[ids] = "id"
    if "label" not in arrays:
        renamed["labels"] = "label"
    columns = {}
    for other, values in arrays.items():
        column = renamed.get(other) or column_name(other).casefold()
        arrow = isinstance(values, pa.Array)
        shape = (len(values),) if arrow else values.shape
        if shape == (len(vectors),):
            columns[column] = values if arrow else text_column(np.asarray(values), f"{other} in {file}")
        elif column in ("id", "label"):
            raise FeaturestoreError(
                f"{file} has {len(vectors):,} vectors, but {other} doesn't have one value for each."
            )
    return VectorFile([vectors], columns)


def _flat_columns(table: pa.Table) -> dict[str, pa.Array]:
    def is_flat(kind: pa.DataType) -> bool:
        return not (pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))

    return {heading(field.name): as_text(table[field.name]) for field in table.schema if is_flat(field.type)}


def _from_columns(file: object, table: pa.Table) -> VectorFile:
    arrays: dict[str, Any] = _flat_columns(table)
    for field in table.schema:
        if heading(field.name) in VECTORS and hasattr(field.type, "value_field") and len(table):
            lengths = pc.fill_null(pc.list_value_length(table[field.name]), 0).to_numpy()
            uneven = lengths != lengths[0]
            if uneven.any():
                raise FeaturestoreError(
                    f"{file}, row {uneven.argmax() + 1}: its vector's width differs from the first's."
                )
            arrays[heading(field.name)] = pc.list_flatten(table[field.name]).to_numpy().reshape(len(table), -1)
    arrays = {name: array for name, array in arrays.items() if name not in VECTORS or isinstance(array, np.ndarray)}
    return _assemble(file, arrays, ("id", *IDS))


def _from_hdf5(file: Path) -> VectorFile:
    import h5py

    from featurestore.plumbing.hdf5 import HDF5_ERRORS, plain_datasets

    try:
        with h5py.File(file, "r", locking=False) as opened:
            datasets = plain_datasets(opened, file)
            if DECLARATION in datasets:
                raise FeaturestoreError(f"{file} is a store. Copy from it with `featurestore sync`.")
            limits.check(sum(d.nbytes for d in datasets.values()), limits.ARRAY_BYTES, file, "bytes once unpacked")
            return _assemble(file, {heading(name): np.asarray(d[()]) for name, d in datasets.items()})
    except HDF5_ERRORS as error:
        raise FeaturestoreError(f"{file} can't be read as HDF5: {error}") from error


def _from_zarr(folder: Path) -> VectorFile:
    import zarr

    if holds_store(folder):
        raise FeaturestoreError(f"{folder} is a store. Copy from it with `featurestore sync`.")
    try:
        arrays = dict(zarr.open_group(folder, mode="r", zarr_format=3).arrays())
        limits.check(sum(a.nbytes for a in arrays.values()), limits.ARRAY_BYTES, folder, "bytes once unpacked")
        values = {heading(name): np.asarray(array[...]) for name, array in arrays.items()}
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise FeaturestoreError(f"{folder} can't be read as a Zarr v3 group: {error}") from error
    return _assemble(folder, {n: v.astype(object) if v.dtype.kind == "T" else v for n, v in values.items()})


def _from_clip_retrieval(folder: Path) -> VectorFile:
    """Shards are paired with their metadata by number, never by their order in a listing."""

    def numbered(kind: str, suffix: str) -> dict[int, Path]:
        matches = ((re.fullmatch(rf"{kind}_(\d+)", f.stem), f) for f in (folder / kind).glob(f"*{suffix}"))
        return {int(match[1]): file for match, file in matches if match}

    shards, metadata = numbered("img_emb", ".npy"), numbered("metadata", ".parquet")
    if not shards:
        raise FeaturestoreError(
            f"{folder} has no img_emb/img_emb_N.npy, as clip-retrieval writes. To embed images, use `embed`."
        )
    if lone := sorted(shards.keys() ^ metadata.keys()):
        raise FeaturestoreError(
            f"Shard {lone[0]} in {folder} lacks its vectors or its metadata. Copy the folder again."
        )
    parts = [
        _assemble(shards[n], _flat_columns(read_parquet(metadata[n])) | {"vectors": read_npy(shards[n])})
        for n in sorted(shards)
    ]
    table = pa.concat_tables([pa.table(part.columns) for part in parts], promote_options="default")
    return VectorFile([part.pieces[0] for part in parts], _flat_columns(table))


def _from_memory(data: Any) -> VectorFile:
    name = "The data"
    try:
        if isinstance(data, Mapping):
            return _assemble(name, {heading(key): np.asarray(values) for key, values in data.items()})
        if hasattr(data, "__arrow_c_stream__"):
            return _from_columns(name, pa.table(data))
        return _assemble(name, {"vectors": np.asarray(data)})
    except (pa.ArrowException, TypeError, ValueError, RuntimeError) as error:
        raise FeaturestoreError(f"{name} can't be read as vectors: {error}") from error


def read_vectors(path: VectorsSource) -> VectorFile:
    if not isinstance(path, str | os.PathLike):
        return _from_memory(path)
    file = existing(path)
    if file.is_dir():
        return _from_zarr(file) if (file / "zarr.json").exists() else _from_clip_retrieval(file)
    match file.suffix.lower():
        case ".npz":
            return _assemble(file, read_npz(file))
        case ".npy":
            return _assemble(file, {"vectors": read_npy(file)})
        case ".h5" | ".hdf5":
            return _from_hdf5(file)
        case ".parquet":
            return _from_columns(file, read_parquet(file))
    raise FeaturestoreError(f"{path} must be an .npz, .npy, .h5, .zarr or .parquet file, or a clip-retrieval folder.")
