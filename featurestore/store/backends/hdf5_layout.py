"""Objects inside an HDF5 file. Zarr arrays become chunked datasets, and every other object a dataset of bytes."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py._objects import phil

from featurestore import limits
from featurestore.errors import DamagedError, FeaturestoreError
from featurestore.plumbing.hdf5 import HDF5_ERRORS, plain_datasets
from featurestore.plumbing.objects import DECLARATION, Entry

_ARRAY_PART = re.compile(r"(?P<array>cache/\w+/[^/]+/(?:keys|vectors))/(?:zarr\.json|c/(?P<chunk>\d+)/0)")


class _Packed(NamedTuple):
    dataset: h5py.Dataset
    entry: Entry
    first_row: int | None = None


def _is_object(dataset: h5py.Dataset) -> bool:
    """Anything else is the user's own."""
    has_form = (dataset.ndim == 1 and dataset.dtype == np.uint8) or (dataset.ndim == 2 and "zarr" in dataset.attrs)
    return has_form and isinstance(dataset.attrs.get("modified"), float)


def _objects(name: str, dataset: h5py.Dataset) -> Iterator[tuple[str, _Packed]]:
    modified = float(dataset.attrs["modified"])
    if dataset.ndim == 1:
        if dataset.id.get_create_plist().get_nfilters():
            raise ValueError(f"{name} has a filter, which a store never uses")
        yield name, _Packed(dataset, Entry(dataset.nbytes, modified))
        return
    yield f"{name}/zarr.json", _Packed(dataset, Entry(0, modified))
    chunks: list[h5py.h5d.StoreInfo] = []
    dataset.id.chunk_iter(chunks.append)
    for chunk in chunks:
        row = chunk.chunk_offset[0]
        yield f"{name}/c/{row // dataset.chunks[0]}/0", _Packed(dataset, Entry(chunk.size, modified), row)


class Contents:
    """One state of the file, or of no file. It never changes, so threads can share it."""

    def __init__(self, file: Path | None, address: str) -> None:
        try:
            self._file = h5py.File(file, "r", locking=False) if file else None
            datasets = {} if self._file is None else plain_datasets(self._file, address)
            if datasets and DECLARATION not in datasets:
                raise FeaturestoreError(
                    f"{address} is an HDF5 file, but not a store. "
                    "To make a store from its vectors, use `featurestore import`."
                )
            self._others = {name: dataset for name, dataset in datasets.items() if not _is_object(dataset)}
            self._packed: dict[str, _Packed] = {}
            for name, dataset in datasets.items():
                if name not in self._others:
                    self._packed.update(_objects(name, dataset))
        except HDF5_ERRORS as error:
            raise FeaturestoreError(
                f"{address} can't be read as HDF5 ({error}). Copy it again from where it came."
            ) from error
        self._paths = sorted(self._packed)

    def __contains__(self, path: str) -> bool:
        return path in self._packed

    def list(self, folder: str) -> dict[str, Entry]:
        paths = self._paths[bisect_left(self._paths, folder) : bisect_left(self._paths, folder + "\U0010ffff")]
        return {path: self._packed[path].entry for path in paths}

    def read(self, path: str) -> bytes:
        if path not in self._packed:
            raise FileNotFoundError(path)
        dataset, entry, first_row = self._packed[path]
        if entry.size > limits.STORE_OBJECT_BYTES:
            raise DamagedError(path, "is larger than anything that a store writes")
        try:
            if first_row is not None:
                with phil:  # h5py's own lock, which some releases forget to take for direct reads and writes.
                    return dataset.id.read_direct_chunk((first_row, 0))[1]
            return dataset.attrs["zarr"].encode() if dataset.ndim == 2 else dataset[()].tobytes()
        except HDF5_ERRORS as error:
            raise DamagedError(path, f"can't be read ({error})") from error

    def array_layout(self, path: str, data: bytes) -> tuple[tuple[int, ...], tuple[int, ...], Any]:
        """The shape, chunks and type of the array whose zarr.json this is, even where that is damaged."""
        if path in self._packed:
            array = self._packed[path].dataset
            return array.shape, array.chunks, array.dtype
        layout = json.loads(data)
        return layout["shape"], tuple(layout["chunk_grid"]["configuration"]["chunk_shape"]), layout["data_type"]

    def copy_the_rest(self, target: h5py.File) -> None:
        """The datasets and attributes that a user has put into the file."""
        if self._file is None:
            return
        for name, dataset in self._others.items():
            target.copy(dataset, name)

        def copy_attributes(name: str, node: h5py.HLObject) -> None:
            if isinstance(node, h5py.Group) and (node.attrs or not len(node)):
                target.require_group(name).attrs.update(node.attrs)

        copy_attributes("/", self._file)
        self._file.visititems(copy_attributes)


def pack(target: h5py.File, old: Contents, entries: Mapping[str, Entry], read: Callable[[str], bytes]) -> None:
    for path in sorted(entries, reverse=True):  # An array's zarr.json comes before its chunks.
        data, part = read(path), _ARRAY_PART.fullmatch(path)
        if part and part["chunk"]:
            if array := target.get(part["array"]):
                with phil:
                    array.id.write_direct_chunk((int(part["chunk"]) * array.chunks[0], 0), data)
            continue
        if part:
            shape, chunks, dtype = old.array_layout(path, data)
            dataset = target.create_dataset(part["array"], shape, dtype, chunks=chunks)
            dataset.attrs["zarr"] = data.decode()
        else:
            dataset = target.create_dataset(path, data=np.frombuffer(data, np.uint8))
        dataset.attrs["modified"] = entries[path].modified
