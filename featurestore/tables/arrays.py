"""Reading NumPy files without pickle."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from featurestore import limits
from featurestore.errors import FeaturestoreError
from featurestore.tables.table import as_text

_ERRORS = (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error, TokenError, RuntimeError)


def _refusal(file: Path, error: Exception) -> FeaturestoreError:
    if "allow_pickle" in str(error) or "Python objects" in str(error):
        return FeaturestoreError(
            f"{file} needs pickle to load, which could run code. Save ids and labels as np.array(ids, dtype=str)."
        )
    return FeaturestoreError(f"{file} can't be read as a NumPy file: {error}")


def read_npy(file: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(file, mode="r")
    except _ERRORS as error:
        raise _refusal(file, error) from error


def read_npz(file: Path) -> dict[str, NDArray[Any]]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            limits.check(sum(m.file_size for m in members), limits.ARRAY_BYTES, file, "bytes once unpacked")
            return {m.filename[:-4].lower(): np.lib.format.read_array(archive.open(m)) for m in members}
    except _ERRORS as error:
        raise _refusal(file, error) from error


def text_column(values: NDArray[Any], name: str) -> pa.Array:
    try:
        # Through a list, since Arrow cuts long NumPy strings into chunks and bytes at their first NUL.
        return as_text(pa.array(values.tolist() if values.dtype.kind in "SUO" else values))
    except (pa.ArrowException, UnicodeError, TypeError) as error:
        raise FeaturestoreError(f"{name} must hold one UTF-8 text or number a row: {error}") from error
