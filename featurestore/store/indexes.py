"""A version's search index, kept as plain arrays: FAISS's own files can't be read safely from strangers."""

import io
from typing import Annotated, Literal

import msgspec
import numpy as np

from featurestore.errors import DamagedError
from featurestore.store.records import Checksum, MissingError, Records
from featurestore.store.versions import Version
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


def _folder(version: Version) -> str:
    return f"datasets/{version.dataset}/indexes"


def read_record(records: Records, version: Version) -> IndexRecord | None:
    try:
        return records.read(f"{_folder(version)}/{version.id}.json", IndexRecord)
    except MissingError:
        return None


def read_lists(records: Records, version: Version, record: IndexRecord, width: int) -> tuple[Vectors, Indices]:
    path = f"{_folder(version)}/{version.id}.json"
    try:
        centres, assignment = (
            np.lib.format.read_array(io.BytesIO(records.blob(f"{_folder(version)}/{name}.npy", str(name))))
            for name in (record.centres, record.assignment)
        )
        shapes = centres.shape[1:] == (width,) and assignment.shape == (version.content.rows,)
        types = (centres.dtype, assignment.dtype) == (np.float32, np.uint16)
        if shapes and types and assignment.max() < len(centres) and np.isfinite(centres).all():
            return centres, assignment
    except (ValueError, MemoryError) as error:
        raise DamagedError(path, f"points at something that is not a plain array ({error})") from error
    raise DamagedError(path, "points at arrays that don't fit its version")


def write_index(records: Records, version: Version, record: IndexRecord, lists: tuple[Vectors, Indices] | None) -> None:
    if lists:
        names = []
        for array in (lists[0].astype(np.float32), lists[1].astype(np.uint16)):
            np.save(data := io.BytesIO(), array)
            names.append(records.put_blob(_folder(version), ".npy", data.getvalue()))
        record = msgspec.structs.replace(record, centres=names[0], assignment=names[1])
    records.write(f"{_folder(version)}/{version.id}.json", record)
