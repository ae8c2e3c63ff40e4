"""Reading NumPy files without pickle."""

import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from featurestore import limits
from featurestore.errors import FeaturestoreError
from featurestore.tables.table import as_text

_ERRORS = (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error, TokenError, RuntimeError)


def _holds_objects(stream: IO[bytes]) -> bool:
    """By its header. What is wrong with a broken one is left for NumPy's reader to say."""
    with suppress(*_ERRORS):
        major, _ = np.lib.format.read_magic(stream)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        _, _, dtype = read_header(stream)
        return dtype.hasobject
    return False


def _needs_pickle(file: Path) -> FeaturestoreError:
    return FeaturestoreError(
        f"{file} needs pickle to load, which could run code. Save ids and labels as np.array(ids, dtype=str)."
    )


def _unreadable(file: Path, error: Exception) -> FeaturestoreError:
    return FeaturestoreError(f"{file} can't be read as a NumPy file: {error}")


def read_npy(file: Path) -> NDArray[Any]:
    try:
        with file.open("rb") as stream:
            if _holds_objects(stream):
                raise _needs_pickle(file)
        return np.lib.format.open_memmap(file, mode="r")
    except _ERRORS as error:
        raise _unreadable(file, error) from error


def read_npz(file: Path) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            limits.check(sum(member.file_size for member in members), limits.ARRAY_BYTES, file, "bytes once unpacked")
            arrays = {}
            for member in members:
                if _holds_objects(archive.open(member)):
                    raise _needs_pickle(file)
                arrays[member.filename.removesuffix(".npy").lower()] = np.lib.format.read_array(archive.open(member))
            return arrays
    except _ERRORS as error:
        raise _unreadable(file, error) from error


def text_column(values: NDArray[Any], name: str) -> pa.Array:
    try:
        # Through a list, since Arrow cuts long NumPy strings into chunks and bytes at their first NUL.
        return as_text(pa.array(values.tolist() if values.dtype.kind in "SUO" else values))
    except (pa.ArrowException, UnicodeError, TypeError) as error:
        raise FeaturestoreError(f"{name} must hold one UTF-8 text or number a row: {error}") from error
