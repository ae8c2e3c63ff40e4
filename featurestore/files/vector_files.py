"""Files of vectors, in and out: NumPy, HDF5, Zarr, Parquet and clip-retrieval's folders."""

import re
import shutil
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore import limits
from featurestore.errors import FeaturestoreError, listing
from featurestore.files import atomic
from featurestore.files.arrays import read_npy, read_npz, text_column
from featurestore.files.tables import as_text, heading, read_parquet
from featurestore.files.text import PathLike, existing
from featurestore.store.backends import DECLARATION, HDF5_SUFFIXES, holds_store
from featurestore.vectors import Vectors, blocks, widen

EXPORT_SUFFIXES = (".npz", *HDF5_SUFFIXES, ".zarr", ".parquet")
_VECTORS = ("vectors", "vector", "embeddings", "embedding", "features")
_IDS = ("ids", "id", "image_path")


@dataclass(frozen=True)
class VectorFile:
    """`pieces` follow one another. Where the file has no ids, there is no column `id`."""

    pieces: list[Vectors]
    columns: dict[str, pa.Array]


def _assemble(file: Path, arrays: Mapping[str, Any]) -> VectorFile:
    if not (name := next((name for name in _VECTORS if name in arrays), None)):
        raise FeaturestoreError(f"{file} has nothing called vectors, only {listing(arrays) or 'nothing'}. Rename it.")
    vectors = arrays[name]
    if vectors.ndim != 2 or vectors.dtype.kind not in "fiu" or not vectors.size:
        raise FeaturestoreError(
            f"{file} must have numbers of shape (rows, width), not {vectors.dtype} {vectors.shape}."
        )
    limits.check(vectors.shape[1], limits.VECTOR_WIDTH, f"Each vector in {file}", "numbers")
    limits.check(len(vectors), limits.TABLE_ROWS, file, "rows")
    ids = next((name for name in _IDS if name in arrays), None)
    renamed = {ids: "id", "key": "source_key", "id": "source_id"} if ids != "id" else {"key": "source_key"}
    renamed |= {} if "label" in arrays else {"labels": "label"}
    columns = {}
    for other, values in arrays.items():
        column = renamed.get(other, other)
        arrow = isinstance(values, pa.Array)
        if (len(values),) == vectors.shape[:1] if arrow else values.shape == vectors.shape[:1]:
            columns[column] = values if arrow else text_column(np.asarray(values), f"{other} in {file}")
        elif column in ("id", "label"):
            raise FeaturestoreError(
                f"{file} has {len(vectors):,} vectors, but {other} doesn't have one value for each."
            )
    return VectorFile([vectors], columns)


def _flat_columns(table: pa.Table) -> dict[str, pa.Array]:
    plain = (pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary)
    return {heading(f.name): as_text(table[f.name]) for f in table.schema if not any(odd(f.type) for odd in plain)}


def _from_parquet(file: Path) -> VectorFile:
    table = read_parquet(file)
    arrays: dict[str, Any] = _flat_columns(table)
    for field in table.schema:
        if heading(field.name) in _VECTORS and hasattr(field.type, "value_field") and len(table):
            lengths = pc.fill_null(pc.list_value_length(table[field.name]), 0).to_numpy()
            if (uneven := lengths != lengths[0]).any():
                raise FeaturestoreError(
                    f"{file}, row {uneven.argmax() + 1}: its vector's width differs from the first's."
                )
            arrays[heading(field.name)] = pc.list_flatten(table[field.name]).to_numpy().reshape(len(table), -1)
    return _assemble(file, {n: a for n, a in arrays.items() if n not in _VECTORS or isinstance(a, np.ndarray)})


def _from_hdf5(file: Path) -> VectorFile:
    import h5py

    from featurestore.files.hdf5 import HDF5_ERRORS, plain_datasets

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


def read_vectors(path: PathLike) -> VectorFile:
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
            return _from_parquet(file)
    raise FeaturestoreError(f"{path} must be an .npz, .npy, .h5, .zarr or .parquet file, or a clip-retrieval folder.")


def _check_replaceable(file: Path) -> None:
    is_store = holds_store(file)
    if file.is_file() and file.suffix.lower() in HDF5_SUFFIXES:
        import h5py

        if h5py.is_hdf5(file):
            with h5py.File(file, "r", locking=False) as opened:
                is_store = "format" in opened and "cache" in opened
    if is_store or (file.is_dir() and any(file.iterdir()) and not (file / "vectors" / "zarr.json").exists()):
        raise FeaturestoreError(
            f"{file} is a store or holds other data, and would be overwritten. Choose another name."
        )


def write_vectors(path: PathLike, vectors: Vectors, table: pa.Table) -> None:
    """Vectors as float32, with `table`'s ids and columns. Outside Parquet, a missing cell is an empty text."""
    file = Path(path).expanduser()
    _check_replaceable(file)
    suffix = file.suffix.lower()
    with atomic.replacing(file) as draft:
        if suffix == ".parquet":
            _to_parquet(draft, vectors, table)
            return
        names = [
            "ids" if n == "id" else re.sub(r"^(ids|vectors)$|[/\\]|^\.|^__", r"_\1", n) for n in table.column_names
        ]
        columns = {n: np.asarray(pc.fill_null(c, "")) for n, c in zip(names, table.columns, strict=True)}
        {".npz": _to_npz, ".zarr": _to_zarr}.get(suffix, _to_hdf5)(draft, vectors, columns)
        if file.is_dir():
            shutil.rmtree(file)


def _to_npz(file: Path, vectors: Vectors, columns: dict[str, np.ndarray]) -> None:
    arrays = {name: cells.astype(str) for name, cells in columns.items()} | {"vectors": widen(vectors)}
    with zipfile.ZipFile(file, "w") as archive:  # np.savez would take a column called `file` for its own argument.
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _to_hdf5(file: Path, vectors: Vectors, columns: dict[str, np.ndarray]) -> None:
    import h5py

    with file.open("w+b") as stream, h5py.File(stream, "w") as opened:
        array = opened.create_dataset("vectors", vectors.shape, "float32", chunks=vectors[:1024].shape)
        for rows, block in blocks(vectors):
            array[rows] = block
        for name, cells in columns.items():
            opened.create_dataset(name, data=cells, dtype=h5py.string_dtype())


def _to_zarr(folder: Path, vectors: Vectors, columns: dict[str, np.ndarray]) -> None:
    import zarr

    group = zarr.create_group(folder)
    array = group.create_array(
        "vectors",
        shape=vectors.shape,
        dtype="float32",
        chunks=vectors[:4096].shape,
        fill_value=np.nan,
        compressors=None,
    )
    for rows, block in blocks(vectors):
        array[rows] = block
    with warnings.catch_warnings(action="ignore"):  # Zarr warns that its text type is an extension.
        for name, cells in columns.items():
            group.create_array(name, shape=cells.shape, dtype=str, chunks=cells[:65_536].shape)[:] = cells


def _to_parquet(file: Path, vectors: Vectors, table: pa.Table) -> None:
    import pyarrow.parquet as pq

    table = table.rename_columns([f"_{name}" if name in _VECTORS else name for name in table.column_names])
    kind = pa.list_(pa.float32(), vectors.shape[1])
    with pq.ParquetWriter(file, table.schema.insert(1, pa.field("vector", kind)), use_dictionary=False) as writer:
        for rows, block in blocks(vectors):
            writer.write_table(
                table[rows].add_column(1, "vector", pa.FixedSizeListArray.from_arrays(block.ravel(), type=kind))
            )
