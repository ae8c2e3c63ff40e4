"""Small pictures, if asked for. A pack is a blob of JPEGs, and a record of their keys."""

from collections.abc import Mapping

import msgspec

from featurestore.keys import from_hex
from featurestore.plumbing.sealing import HASH, Checksum, checksum, decode, seal
from featurestore.store.records import Records
from featurestore.store.scope import DatasetScope, Kept


class Pack(msgspec.Struct):
    keys: list[Checksum]


def _pack(dataset: str, thumbnails: Mapping[bytes, bytes]) -> dict[str, bytes]:
    data = msgspec.msgpack.encode(list(thumbnails.values()))
    # Different images can have equal thumbnails, so the record's name covers the keys too.
    path = f"datasets/{dataset}/thumbnails/{checksum(data)}-{checksum(b''.join(thumbnails))}.json"
    return {_blob_path(path): data, path: seal(path, Pack([key.hex() for key in thumbnails]))}


def _blob_path(path: str) -> str:
    return f"{path.rpartition('-')[0]}.msgpack"


def _packs(records: Records, dataset: str) -> list[str]:
    folder = f"datasets/{dataset}/thumbnails/"
    return [f"{folder}{name}.json" for name in records.names(folder, f"{HASH}-{HASH}")]


def _keys(records: Records, path: str) -> list[bytes]:
    return from_hex(records.read(path, Pack).keys).tolist()


def _unpack(records: Records, path: str, keys: list[bytes], wanted: set[bytes]) -> dict[bytes, bytes]:
    data = records.named_blob(_blob_path(path))
    jpegs = decode(_blob_path(path), data, list[bytes], using=msgspec.msgpack.decode)
    return {key: jpeg for key, jpeg in zip(keys, jpegs, strict=False) if key in wanted}


def add_thumbnails(records: Records, dataset: str, thumbnails: Mapping[bytes, bytes]) -> None:
    records.put_all(_pack(dataset, thumbnails))


def thumbnail_keys(records: Records, dataset: str) -> set[bytes]:
    return {key for keys in records.each(lambda path: _keys(records, path), _packs(records, dataset)) for key in keys}


def read_thumbnails(records: Records, dataset: str, wanted: set[bytes]) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    for path in _packs(records, dataset):
        keys = _keys(records, path)
        if not wanted.isdisjoint(keys):
            found |= _unpack(records, path, keys, wanted)
    return found


def blobs_of(records: Records, path: str) -> list[str]:
    return [_blob_path(path)]


def trim(records: Records, path: str, scope: DatasetScope) -> Kept:
    keys = from_hex(records.read(path, Pack).keys)
    wanted = scope.pictured.has(keys)
    if wanted.all():
        return dict.fromkeys([_blob_path(path), path])
    if not wanted.any():
        return {}
    return {**_pack(scope.history.name, _unpack(records, path, keys.tolist(), set(keys[wanted].tolist())))}
