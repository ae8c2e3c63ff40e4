"""Reading HDF5 files from elsewhere, which can point at other files, and writing them where a disk can fill up."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from featurestore.errors import FeaturestoreError

HDF5_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError, AttributeError, SystemError)


def plain_datasets(file: h5py.File, name: object) -> dict[str, h5py.Dataset]:
    """Every dataset by path, once it is certain that all their data lies in this file."""
    links: dict[str, object] = {}
    file.visititems_links(links.__setitem__)
    outside = [path for path, link in links.items() if not isinstance(link, h5py.HardLink)]
    nodes = {} if outside else {path: file[path] for path in links}
    datasets = {path: node for path, node in nodes.items() if isinstance(node, h5py.Dataset)}
    outside += [path for path, dataset in datasets.items() if dataset.is_virtual or dataset.external]
    if outside:
        raise FeaturestoreError(
            f"{outside[0]} in {name} is an HDF5 link or has its data in another file, which is refused. "
            "Ask for a copy that holds its own data."
        )
    return datasets


class _QuietFile(io.FileIO):
    """Keeps the first error of writing to itself, since HDF5 crashes where it can't close a file."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data).cast("B")
        size = len(left)
        try:
            while left and not self.error:
                left = left[super().write(left) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0


@contextmanager
def new_hdf5(path: Path) -> Iterator[h5py.File]:
    with _QuietFile(path, "w+") as stream:
        try:
            with h5py.File(stream, "w") as file:
                yield file
        finally:
            if stream.error:
                raise stream.error
