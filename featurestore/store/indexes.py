"""A version's search index, kept as plain arrays: FAISS's own files can't be read safely from strangers."""

import io
from typing import Annotated, Literal

import msgspec
import numpy as np

from featurestore.errors import DamagedError
from featurestore.plumbing.sealing import Checksum, MissingError, checksum, seal
from featurestore.store.history import Version
from featurestore.store.records import Records
from featurestore.store.scope import DatasetScope, Kept
from featurestore.vectors import Indices, Vectors

Probes = Annotated[int, msgspec.Meta(ge=1)]


class IndexRecord(msgspec.Struct, frozen=True):
    """Recall@10 is measured against exact search. A text lies far from all images, so it needs more probes."""

    kind: Literal["exact", "approximate"]
    recall: float
    probes: Probes = 1
    text_recall: float | None = None
    text_probes: Probes = 1
    centres: Checksum | None = None
    assignment: Checksum | None = None


def _record_path(version: Version) -> str:
    return f"datasets/{version.dataset}/indexes/{version.id}.json"


def _array_path(record_path: str, name: str | None) -> str:
    return f"{record_path.rpartition('/')[0]}/{name}.npy"


def read_record(records: Records, version: Version) -> IndexRecord | None:
    try:
        return records.read(_record_path(version), IndexRecord)
    except MissingError:
        return None


def read_lists(records: Records, version: Version, record: IndexRecord, width: int) -> tuple[Vectors, Indices]:
    path = _record_path(version)
    try:
        centres, assignment = (
            np.lib.format.read_array(io.BytesIO(records.named_blob(_array_path(path, name))))
            for name in (record.centres, record.assignment)
        )
        shapes = centres.shape[1:] == (width,) and assignment.shape == (version.content.rows,)
        types = (centres.dtype, assignment.dtype) == (np.float32, np.uint16)
        if shapes and types and assignment.max() < len(centres) and np.isfinite(centres).all():
            return centres, assignment
    except (ValueError, MemoryError) as error:
        raise DamagedError(path, f"points at something that is not a plain array ({error})") from error
    raise DamagedError(path, "points at arrays that don't fit its version")


def write_index(records: Records, version: Version, record: IndexRecord, lists: tuple[Vectors, Indices]) -> None:
    blobs = {}
    for array in (lists[0].astype(np.float32), lists[1].astype(np.uint16)):
        file = io.BytesIO()
        np.save(file, array)
        blobs[checksum(file.getvalue())] = file.getvalue()
    centres, assignment = blobs
    path = _record_path(version)
    sealed = seal(path, msgspec.structs.replace(record, centres=centres, assignment=assignment))
    records.put_all({_array_path(path, name): data for name, data in blobs.items()} | {path: sealed})


def blobs_of(records: Records, path: str) -> list[str]:
    record = records.read(path, IndexRecord)
    return [_array_path(path, name) for name in (record.centres, record.assignment) if name]


def trim(records: Records, path: str, scope: DatasetScope) -> Kept:
    wanted = any(path.endswith(f"/{version.id}.json") for version in scope.versions)
    return dict.fromkeys([*blobs_of(records, path), path]) if wanted else {}
