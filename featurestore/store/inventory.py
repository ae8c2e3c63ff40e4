"""The objects of a store other than segments, and how each is checked."""

import re

import msgspec

from featurestore.store.records import NAME, UNIQUE_NAME, Records
from featurestore.store.versions import VERSION

_HASH = r"[0-9a-f]{32}"
_BLOB = re.compile(
    rf"(?:datasets/{NAME}/(?:rows|thumbnails|indexes)|selections/{NAME})/({_HASH})\.(?:parquet|msgpack|npy|keys)"
    rf"|datasets/{NAME}/failed/({_HASH})\.json"
)
_RECORD = re.compile(
    rf"(?:datasets/{NAME}/(?:sources/{_HASH}|thumbnails/{_HASH}-{_HASH}|indexes/{VERSION})"
    rf"|selections/{NAME}/{_HASH}|setups/{NAME}/{UNIQUE_NAME}|versions/{NAME}/{VERSION})\.json"
)


def known_objects(records: Records, folder: str) -> list[str]:
    """Blobs first, so that copying in this order never makes a record that points at nothing."""
    paths = [path for path in sorted(records.objects.list(folder)) if path.startswith(folder)]
    return [p for p in paths if _BLOB.fullmatch(p)] + [p for p in paths if _RECORD.fullmatch(p)]


def checked_bytes(records: Records, path: str) -> bytes:
    if blob := _BLOB.fullmatch(path):
        return records.blob(path, blob[1] or blob[2])
    records.read(path, msgspec.Raw)
    return records.raw(path)
