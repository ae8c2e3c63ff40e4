"""Where a dataset's pictures can be found: the folders that they were seen in, and thumbnails if asked for."""

import os
from collections.abc import Mapping

import msgspec

from featurestore.store.keys import key_of
from featurestore.store.records import Checksum, Records, checksum, decode

_HASH = r"[0-9a-f]{32}"


class _Source(msgspec.Struct):
    location: str


class Pack(msgspec.Struct):
    """The keys, in hex, of the thumbnails in the object that has this record's name."""

    keys: list[Checksum]


def note_source(records: Records, dataset: str, location: str) -> None:
    """Sources stand apart from versions, since moving a folder changes no dataset."""
    name = key_of(os.fsencode(location)).hex()
    if name not in records.names(f"datasets/{dataset}/sources/", _HASH):
        records.write(f"datasets/{dataset}/sources/{name}.json", _Source(location.encode(errors="replace").decode()))


def sources(records: Records, dataset: str) -> list[str]:
    folder = f"datasets/{dataset}/sources/"
    return [records.read(f"{folder}{name}.json", _Source).location for name in records.names(folder, _HASH)]


def add_thumbnails(records: Records, dataset: str, thumbnails: Mapping[bytes, bytes]) -> None:
    data = msgspec.msgpack.encode(list(thumbnails.values()))
    folder = f"datasets/{dataset}/thumbnails"
    records.put_blob(folder, ".msgpack", data)
    record = Pack([key.hex() for key in thumbnails])
    # Different images can have equal thumbnails, so the record's name covers the keys too.
    records.write(f"{folder}/{checksum(data)}-{checksum(b''.join(thumbnails))}.json", record)


def packs(records: Records, dataset: str) -> dict[str, str]:
    """The path of each pack's record, and the checksum of its thumbnails."""
    folder = f"datasets/{dataset}/thumbnails/"
    return {f"{folder}{name}.json": name[:32] for name in records.names(folder, f"{_HASH}-{_HASH}")}


def pack_path(dataset: str, name: str) -> str:
    return f"datasets/{dataset}/thumbnails/{name}.msgpack"


def thumbnail_keys(records: Records, dataset: str) -> set[bytes]:
    listed = records.each(lambda path: records.read(path, Pack), packs(records, dataset))
    return {bytes.fromhex(key) for pack in listed for key in pack.keys}


def read_thumbnails(records: Records, dataset: str, wanted: set[bytes]) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    for path, name in packs(records, dataset).items():
        keys = [bytes.fromhex(key) for key in records.read(path, Pack).keys]
        if not wanted.isdisjoint(keys):
            data = records.blob(pack_path(dataset, name), name)
            jpegs = decode(pack_path(dataset, name), data, list[bytes], using=msgspec.msgpack.decode)
            found |= {key: jpeg for key, jpeg in zip(keys, jpegs, strict=False) if key in wanted}
    return found
