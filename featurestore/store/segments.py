"""A segment: an immutable Zarr group of keys and their vectors, which exists once its marker does.

Chunks are uncompressed, since embeddings hardly compress. A chunk is thus a plain run of numbers, which is
checked against the marker before it is used; Zarr itself would read a missing chunk as zeros.
"""

import json
import math
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
import numpy as np

from featurestore.encoders.identity import Width
from featurestore.errors import DamagedError
from featurestore.keys import KEY_BYTES, KEY_DTYPE, KINDS, Keys, Kind
from featurestore.plumbing.sealing import Checksum, checksum
from featurestore.store.records import Records
from featurestore.vectors import Vectors, usable

SEGMENT_ROWS = 65_536
CHUNK_ROWS = 1024
GROUP = json.dumps({"zarr_format": 3, "node_type": "group"}).encode()
GROUPS = ("zarr.json", "cache/zarr.json", *(f"cache/{kind}/zarr.json" for kind in KINDS))
Rows = Annotated[int, msgspec.Meta(ge=1, le=SEGMENT_ROWS)]


class Marker(msgspec.Struct, frozen=True):
    rows: Rows
    width: Width
    dtype: Literal["float16", "float32"]
    chunk_rows: Rows
    keys: Checksum
    chunks: list[Checksum]
    cut: list[Checksum] = []
    """Keys, in hex, of texts that were longer than the model's context."""
    runtime: dict[str, str] = {}
    owner: str | None = None
    """The dataset that these texts were used with, and only travel with. None for texts that are everyone's."""

    @property
    def provenance(self) -> tuple[object, ...]:
        """Only segments that agree in this may be merged."""
        return self.owner, *sorted(self.runtime.items())

    def rows_in(self, chunk: int) -> int:
        """Without the last chunk's padding."""
        return min(self.chunk_rows, self.rows - chunk * self.chunk_rows)

    def __post_init__(self) -> None:
        if len(self.chunks) != math.ceil(self.rows / self.chunk_rows):
            raise ValueError("the chunks don't add up to the rows")


def _array(shape: tuple[int, int], chunk_rows: int, dtype: str) -> bytes:
    return json.dumps(
        {
            "zarr_format": 3,
            "node_type": "array",
            "shape": shape,
            "data_type": dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [chunk_rows, shape[1]]}},
            "chunk_key_encoding": {"name": "default"},
            "fill_value": 0 if dtype == "uint8" else "NaN",
            "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
        }
    ).encode()


def marker_path(kind: Kind, name: str) -> str:
    return f"markers/{kind}/{name}.json"


@dataclass(frozen=True)
class Segment:
    kind: Kind
    name: str
    marker: Marker

    @property
    def folder(self) -> str:
        return f"cache/{self.kind}/{self.name}/"

    @property
    def keys_path(self) -> str:
        return f"{self.folder}keys/c/0/0"

    def metadata(self) -> dict[str, bytes]:
        """The files that only stock Zarr reads."""
        rows, marker = self.marker.rows, self.marker
        return {
            f"{self.folder}zarr.json": GROUP,
            f"{self.folder}keys/zarr.json": _array((rows, KEY_BYTES), rows, "uint8"),
            f"{self.folder}vectors/zarr.json": _array((rows, marker.width), marker.chunk_rows, marker.dtype),
        }

    def chunk_path(self, chunk: int) -> str:
        return f"{self.folder}vectors/c/{chunk}/0"

    def read_keys(self, records: Records) -> Keys:
        data = records.blob(self.keys_path, self.marker.keys)
        if len(data) != self.marker.rows * KEY_BYTES:
            raise DamagedError(self.keys_path, "has the wrong size")
        return np.frombuffer(data, KEY_DTYPE)

    def read_chunk(self, records: Records, chunk: int) -> Vectors:
        marker, dtype = self.marker, np.dtype(self.marker.dtype).newbyteorder("<")
        data = records.blob(self.chunk_path(chunk), marker.chunks[chunk])
        if len(data) != marker.chunk_rows * marker.width * dtype.itemsize:
            raise DamagedError(self.chunk_path(chunk), "has the wrong size")
        return np.frombuffer(data, dtype).reshape(-1, marker.width)[: marker.rows_in(chunk)]

    def delete(self, records: Records) -> None:
        records.delete([marker_path(self.kind, self.name)])
        chunks = map(self.chunk_path, range(len(self.marker.chunks)))
        records.delete([*chunks, self.keys_path, *self.metadata()])


def publish(
    records: Records,
    kind: Kind,
    name: str,
    keys: Keys,
    vectors: Vectors,
    *,
    cut: list[str],
    runtime: dict[str, str],
    owner: str | None,
) -> None:
    """Write the arrays, then the marker."""
    if not usable(vectors).all():
        raise ValueError("NaN, infinite and zero vectors are never stored")
    rows, width = vectors.shape
    # Zarr pads the last chunk to full size, so equal chunks waste the least.
    chunk_count = math.ceil(rows / CHUNK_ROWS)
    chunk_rows = math.ceil(rows / chunk_count)
    size = chunk_rows * width * vectors.itemsize
    chunks = [vectors[at : at + chunk_rows].tobytes().ljust(size, b"\0") for at in range(0, rows, chunk_rows)]
    dtype: Literal["float16", "float32"] = "float16" if vectors.dtype == np.float16 else "float32"
    checksums = [checksum(chunk) for chunk in chunks]
    marker = Marker(rows, width, dtype, chunk_rows, checksum(keys.tobytes()), checksums, cut, runtime, owner)
    segment = Segment(kind, name, marker)
    records.check_writable()
    with records.leases.writing():
        for path, data in segment.metadata().items():
            records.objects.write(path, data)
        records.objects.write(segment.keys_path, keys.tobytes())
        records.each(lambda at: records.objects.write(segment.chunk_path(at), chunks[at]), range(len(chunks)))
        records.write(marker_path(kind, name), marker)
