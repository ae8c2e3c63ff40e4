"""The folders that a dataset's pictures were seen in. They stand apart from versions: a move changes no dataset."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from featurestore.images.files import read_image_bytes
from featurestore.keys import Keys, first_halves, from_hex, key_of
from featurestore.plumbing.sealing import HASH, Checksum, seal
from featurestore.store.records import Records
from featurestore.store.rows import read_part
from featurestore.store.scope import DatasetScope, Kept

_WITNESSES = 16


class Origin(msgspec.Struct, frozen=True):
    """`prefix` stands before its ids. `keys` are a few of its pictures, which tie it to rows; format 1 has none.

    `files` are the table or shards there that give the images their ids, where those are no paths.
    """

    location: str
    prefix: str = ""
    keys: list[Checksum] | None = None
    files: list[str] = []
    owner: str | None = None
    image_column: str | None = None


def _folder(dataset: str) -> str:
    return f"datasets/{dataset}/sources/"


def _witnesses(keys: Keys) -> list[str]:
    lowest = np.argsort(first_halves(keys))[:_WITNESSES]
    return [key.hex() for key in keys[lowest].tolist()]


def note_origin(records: Records, dataset: str, origin: Origin, keys: Keys) -> None:
    place = origin.location + origin.prefix + "".join(origin.files[:1])
    path = f"{_folder(dataset)}{key_of(os.fsencode(place)).hex()}.json"
    location = origin.location.encode(errors="replace").decode()
    origin = msgspec.structs.replace(origin, location=location, keys=_witnesses(keys))
    sealed = seal(path, origin)
    if not records.exists(path) or records.raw(path) != sealed:
        records.put_all({path: sealed})


def origins(records: Records, dataset: str) -> list[Origin]:
    folder = _folder(dataset)
    return [records.read(f"{folder}{name}.json", Origin) for name in records.names(folder, HASH)]


def _found_there(records: Records, location: str, scope: DatasetScope) -> list[str]:
    """The keys of the first few rows whose files lie at this location, as far as this machine can see."""
    newest = next((version for version in scope.versions if version.content.parts), None)
    if not newest or not Path(location).is_absolute() or location.startswith("//"):
        return []
    found = []
    for row in read_part(records, newest, newest.content.parts[0])[:_WITNESSES].to_pylist():
        with suppress(OSError, ValueError):
            if ".." not in row["id"] and key_of(read_image_bytes(f"{location}/{row['id']}")) == row["key"]:
                found.append(row["key"].hex())
    return found


def _is_surely_live(records: Records, path: str, scope: DatasetScope) -> bool:
    """Format 1 doesn't say which rows came from where, so this goes by what is kept, and by when it was noted."""
    history, kept = scope.history, {version.id for version in scope.versions}
    left = [id for id, version in history.versions.items() if id not in kept and not version.removed]
    noted = records.objects.list(path.rpartition("/")[0] + "/")
    # A source is noted just after its version.
    earlier = [id for id in history.versions if history.arrived[id] <= noted[path].modified]
    return not left or max(earlier, key=lambda id: history.arrived[id], default=None) in kept


def trim(records: Records, path: str, scope: DatasetScope) -> Kept:
    origin, history = records.read(path, Origin), scope.history
    if not scope.versions or origin.owner not in {None, *map(history.owner, scope.versions), *history.live_owners()}:
        return {}
    if origin.keys is not None:
        kept = [key for key, wanted in zip(origin.keys, scope.keys.has(from_hex(origin.keys)), strict=True) if wanted]
    elif _is_surely_live(records, path, scope):
        kept = _witnesses(scope.keys.keys)
    else:
        kept = _found_there(records, origin.location, scope)
    if not kept:
        return {}
    return {path: None if kept == origin.keys else seal(path, msgspec.structs.replace(origin, keys=kept))}
