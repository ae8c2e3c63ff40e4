"""How files of vectors name their arrays, and how text columns fit into them."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa

from featurestore.errors import FeaturestoreError

VECTORS = ("vectors", "vector", "embeddings", "embedding", "features")
IDS = ("ids", "id", "image_path")
_ESCAPE = "column."
_BYTES, _ENDS = ".utf8", ".ends"
_MISREAD = re.compile(rf"^(?:{'|'.join(VECTORS)}|ids|labels|zarr\.json)$|[/\\\0]|^(?:\.|__|column\.)|\.(?:utf8|ends)$")


def array_name(column: str) -> str:
    """A column's own name, unless that would be taken for something else."""
    return _ESCAPE + quote(column, safe="").replace(".", "%2E").lower() if _MISREAD.search(column) else column


def column_name(array: str) -> str:
    return unquote(array.removeprefix(_ESCAPE)) if array.startswith(_ESCAPE) else array


def stem(array: str) -> str:
    """The name that the two arrays of a packed column share."""
    return array.removesuffix(_BYTES).removesuffix(_ENDS)


def packed(name: str, cells: pa.ChunkedArray) -> dict[str, np.ndarray]:
    """Texts as their bytes in a row, and where each ends: for those that a format's own text type would spoil."""
    _, offsets, data = cells.cast(pa.large_string()).combine_chunks().buffers()
    ends = np.frombuffer(offsets, np.int64)[1 : len(cells) + 1]
    return {name + _BYTES: np.frombuffer(data, np.uint8)[: ends[-1]], name + _ENDS: ends}


def unpacked(arrays: Mapping[str, Any], file: object) -> dict[str, Any]:
    """The arrays, with each packed column as Arrow text."""
    found = dict(arrays)
    for name in set(map(stem, arrays)):
        if name + _BYTES not in arrays or name + _ENDS not in arrays:
            continue
        data, ends = np.asarray(found.pop(name + _BYTES)), np.asarray(found.pop(name + _ENDS))
        try:
            buffers = [None, pa.py_buffer(np.r_[0, ends].astype(np.int64)), pa.py_buffer(data.tobytes())]
            cells = pa.Array.from_buffers(pa.large_string(), len(ends), buffers)
            cells.validate(full=True)
            found[name] = cells.cast(pa.string())
        except (pa.ArrowException, ValueError, TypeError) as error:
            raise FeaturestoreError(f"{name}{_BYTES} and {name}{_ENDS} in {file} don't fit: {error}") from error
    return found
