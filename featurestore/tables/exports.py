"""Writing vectors with their ids and columns, a block at a time."""

import shutil
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.plumbing import atomic
from featurestore.plumbing.objects import HDF5_SUFFIXES
from featurestore.plumbing.text import PathLike
from featurestore.tables.array_names import array_name, packed
from featurestore.vectors import Vectors

EXPORT_SUFFIXES = (".npz", *HDF5_SUFFIXES, ".zarr", ".parquet")
Blocks = Iterable[tuple[slice, Vectors]]
_TEXT_ROWS = 65_536
_HDF5_CHUNK_ROWS, _ZARR_CHUNK_ROWS = 1024, 4096
_MOST_PADDING, _LEAST_PACKED_BYTES = 16, 32 << 20


def write_vectors(path: PathLike, table: pa.Table, blocks: Blocks, width: int) -> None:
    """`blocks` are consecutive rows in float32. Outside Parquet, a missing cell is an empty text."""
    file = Path(path).expanduser()
    write = {".parquet": _to_parquet, ".npz": _to_npz, ".zarr": _to_zarr}.get(file.suffix.lower(), _to_hdf5)
    with atomic.replacing(file) as draft:
        write(draft, table, blocks, width)
        if file.is_dir():
            shutil.rmtree(file)


def _columns(table: pa.Table) -> Iterator[tuple[str, pa.ChunkedArray]]:
    for name, cells in zip(table.column_names, table.columns, strict=True):
        yield "ids" if name == "id" else array_name(name), pc.fill_null(cells, "")


def _pieces(cells: pa.ChunkedArray, rows: int = _TEXT_ROWS) -> Iterator[tuple[slice, np.ndarray]]:
    for start in range(0, len(cells), rows):
        piece = np.asarray(cells[start : start + rows])
        yield slice(start, start + len(piece)), piece


def _has_nul(cells: pa.ChunkedArray) -> bool:
    return pc.any(pc.match_substring(cells, "\0")).as_py()


def _to_npz(file: Path, table: pa.Table, blocks: Blocks, width: int) -> None:
    """NumPy pads every text to the longest, and drops NULs from its end."""

    def add(name: str, dtype: np.dtype, shape: tuple[int, ...], pieces: Iterable[np.ndarray]) -> None:
        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, {"descr": dtype.str, "fortran_order": False, "shape": shape})
            for piece in pieces:
                member.write(np.ascontiguousarray(piece, dtype).reshape(-1).view(np.uint8).data)

    with zipfile.ZipFile(file, "w") as archive:
        for name, cells in _columns(table):
            text = np.dtype(f"U{max(1, pc.max(pc.utf8_length(cells)).as_py())}")
            padded = text.itemsize * len(cells)
            if _has_nul(cells) or padded > max(_LEAST_PACKED_BYTES, _MOST_PADDING * cells.nbytes):
                for part, array in packed(name, cells).items():
                    add(part, array.dtype, array.shape, [array])
            else:
                rows = max(1, _LEAST_PACKED_BYTES // text.itemsize)
                add(name, text, (len(cells),), (piece for _, piece in _pieces(cells, rows)))
        add("vectors", np.dtype("<f4"), (len(table), width), (block for _, block in blocks))


def _to_hdf5(file: Path, table: pa.Table, blocks: Blocks, width: int) -> None:
    import h5py

    from featurestore.plumbing.hdf5 import new_hdf5

    with new_hdf5(file) as opened:
        for name, cells in _columns(table):
            if _has_nul(cells):
                opened.update(packed(name, cells))
                continue
            texts = opened.create_dataset(name, (len(cells),), h5py.string_dtype())
            for rows, piece in _pieces(cells):
                texts[rows] = piece
        chunks = (min(_HDF5_CHUNK_ROWS, len(table)), width)
        array = opened.create_dataset("vectors", (len(table), width), "float32", chunks=chunks)
        for rows, block in blocks:
            array[rows] = block


def _to_zarr(folder: Path, table: pa.Table, blocks: Blocks, width: int) -> None:
    import zarr

    group, count = zarr.create_group(folder), len(table)
    array = group.create_array(
        "vectors",
        shape=(count, width),
        dtype="float32",
        chunks=(min(_ZARR_CHUNK_ROWS, count), width),
        fill_value=np.nan,
        compressors=None,
    )
    for rows, block in blocks:
        array[rows] = block
    with warnings.catch_warnings(action="ignore"):  # Zarr warns that its text type is an extension.
        for name, cells in _columns(table):
            texts = group.create_array(name, shape=(count,), dtype=str, chunks=(min(_TEXT_ROWS, count),))
            for rows, piece in _pieces(cells):
                texts[rows] = piece


def _to_parquet(file: Path, table: pa.Table, blocks: Blocks, width: int) -> None:
    import pyarrow.parquet as pq

    table = table.rename_columns(list(map(array_name, table.column_names)))
    kind = pa.list_(pa.float32(), width)
    with pq.ParquetWriter(file, table.schema.insert(1, pa.field("vector", kind)), use_dictionary=False) as writer:
        for rows, block in blocks:
            vectors = pa.FixedSizeListArray.from_arrays(block.ravel(), type=kind)
            writer.write_table(table[rows].add_column(1, "vector", vectors))
