"""Columns from files beside the images: Hugging Face's metadata tables, and a caption or record for each image."""

import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from featurestore import limits
from featurestore.errors import FeaturestoreError
from featurestore.images.files import printable, read_image_bytes
from featurestore.notices import notice
from featurestore.tables.ids import joined_columns
from featurestore.tables.reader import read_table
from featurestore.tables.table import heading

SIDECARS = {"cls": "label", "txt": "caption", "json": None}
_METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_YOLO_BOXES = re.compile(r"\d+( +[\d.e-]+){4}")
_FETCHED_AT_ONCE = 32


class Companion(NamedTuple):
    name: str
    location: str

    @property
    def is_metadata(self) -> bool:
        return self.name.rpartition("/")[2].lower() in _METADATA


def is_companion(name: str) -> bool:
    return Companion(name, "").is_metadata or name.rpartition(".")[2].lower() in SIDECARS


def plain_fields(record: Mapping[str, Any]) -> dict[str, str]:
    return {
        printable(heading(name)): printable(str(value))
        for name, value in record.items()
        if isinstance(value, str | int | float) and heading(name) not in ("id", "key", "")
    }


def sidecar_columns(suffix: str, data: bytes) -> dict[str, str]:
    """A file that is too long, or holds something else, gives none."""
    with suppress(ValueError, AttributeError, RecursionError):
        text, column = data.decode("utf-8-sig").strip(), SIDECARS[suffix.lower()]
        if len(data) <= limits.CELL_CHARACTERS and not _YOLO_BOXES.match(text):
            return plain_fields({column: text} if column else json.loads(text))
    return {}


def _from_sidecar(file: Companion) -> dict[str, str]:
    try:
        columns = sidecar_columns(file.name.rpartition(".")[2], read_image_bytes(file.location))
    except OSError as error:
        notice(f"{file.location} can't be read ({error.strerror or error}), so it gives no columns.")
        return {}
    return {name: cell for name, cell in columns.items() if len(cell) <= limits.TEXT_CHARACTERS}


def _from_metadata(file: Companion, ids: list[str]) -> dict[str, list[str | None]]:
    """`ids` start at the table's folder."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(file.location)
        if file.location.startswith("s3://"):
            path = Path(scratch, path.name)
            path.write_bytes(read_image_bytes(file.location))
        try:
            columns = joined_columns(read_table(path).flat(), pa.array(ids, pa.string()), quiet=True)
        except FeaturestoreError as error:
            notice(f"{file.name} gives no columns. {error}")
            return {}
    return {name: cells.to_pylist() for name, cells in columns.items()}


def companion_columns(ids: Sequence[str], companions: Sequence[Companion]) -> dict[str, dict[str, str]]:
    """The cells of each image that has any."""
    if not companions:
        return {}
    by_stem: dict[str, list[str]] = {}
    for id in ids:
        by_stem.setdefault(id.rpartition(".")[0], []).append(id)
    sidecars = [file for file in companions if not file.is_metadata and file.name.rpartition(".")[0] in by_stem]
    columns: dict[str, dict[str, str]] = {}
    with ThreadPoolExecutor(_FETCHED_AT_ONCE) as pool:
        read = pool.map if companions[0].location.startswith("s3://") else map
        for file, cells in zip(sidecars, read(_from_sidecar, sidecars), strict=True):
            for id in by_stem[file.name.rpartition(".")[0]]:
                columns.setdefault(id, {}).update(cells)
    for file in (file for file in companions if file.is_metadata):
        folder = file.name[: file.name.rfind("/") + 1]
        below = [id for id in ids if id.startswith(folder)]
        if not below:
            continue
        for name, listed in _from_metadata(file, [id.removeprefix(folder) for id in below]).items():
            for id, cell in zip(below, listed, strict=True):
                if cell is not None:
                    columns.setdefault(id, {})[name] = cell
    return columns
