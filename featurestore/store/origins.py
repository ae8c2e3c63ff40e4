"""The folders that a dataset's pictures were seen in. They stand apart from versions: a move changes no dataset."""

import os

import msgspec
import numpy as np

from featurestore.store.keys import Keys, from_hex, key_of
from featurestore.store.records import Records
from featurestore.store.scope import DatasetScope, Kept
from featurestore.store.sealing import HASH, Checksum, seal

_WITNESSES = 16


class Origin(msgspec.Struct, frozen=True):
    """`prefix` stands before its ids. `keys` are a few of its pictures, which tie it to rows; format 1 has none."""

    location: str
    prefix: str = ""
    keys: list[Checksum] | None = None


def note_origin(records: Records, dataset: str, location: str, prefix: str, keys: Keys) -> None:
    folder = f"datasets/{dataset}/sources/"
    path = f"{folder}{key_of(os.fsencode(location) + prefix.encode()).hex()}.json"
    lowest = keys[np.argsort(keys.view("<u8")[::2])[:_WITNESSES]]
    origin = Origin(location.encode(errors="replace").decode(), prefix, [key.hex() for key in lowest.tolist()])
    if not records.exists(path) or records.raw(path) != seal(path, origin):
        records.put_all({path: seal(path, origin)})


def origins(records: Records, dataset: str) -> list[Origin]:
    folder = f"datasets/{dataset}/sources/"
    return [records.read(f"{folder}{name}.json", Origin) for name in records.names(folder, HASH)]


def _is_from_before_a_removal(records: Records, path: str, scope: DatasetScope) -> bool:
    history, kept = scope.history, {version.id for version in scope.versions}
    removals = [id for id, version in history.versions.items() if version.removed and kept.isdisjoint(version.parents)]
    noted = records.objects.list(path.rpartition("/")[0] + "/")[path].modified
    return any(noted <= history.arrived[id] for id in removals)


def trim(records: Records, path: str, scope: DatasetScope) -> Kept:
    origin = records.read(path, Origin)
    if origin.keys is None:
        return {path: None} if scope.versions and not _is_from_before_a_removal(records, path, scope) else {}
    kept = [key for key, wanted in zip(origin.keys, scope.keys.has(from_hex(origin.keys)), strict=True) if wanted]
    if not kept:
        return {}
    return {path: None if kept == origin.keys else seal(path, msgspec.structs.replace(origin, keys=kept))}
