"""Which images chose a set of concepts, so that no score is measured on them unawares."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from featurestore.keys import KEY_BYTES, KeyIndex, Keys, as_keys
from featurestore.plumbing.sealing import HASH, Checksum, checksum, seal
from featurestore.store.records import NAME, Records
from featurestore.store.scope import DatasetScope, Kept
from featurestore.vectors import Mask

_SAME_SELECTION = 0.6


class Selection(msgspec.Struct, frozen=True):
    concepts: dict[str, list[str]]
    keys: Checksum


def _objects(dataset: str, concepts: dict[str, list[str]], keys: Keys) -> dict[str, bytes]:
    selection = Selection(concepts, checksum(keys.tobytes()))
    path = f"selections/{dataset}/{checksum(msgspec.json.encode(selection))}.json"
    return {_keys_path(path, selection): keys.tobytes(), path: seal(path, selection)}


def _keys_path(path: str, selection: Selection) -> str:
    return f"{path.rpartition('/')[0]}/{selection.keys}.keys"


def _keys(records: Records, path: str, selection: Selection) -> Keys:
    data = records.named_blob(_keys_path(path, selection))
    return as_keys([data[: len(data) - len(data) % KEY_BYTES]])


def note_selection(records: Records, dataset: str, concepts: Mapping[str, list[str]], keys: Keys) -> None:
    records.put_all(_objects(dataset, dict(concepts), keys))


def _pairs(concepts: Mapping[str, Sequence[str]]) -> set[tuple[str, str]]:
    return {(name, concept) for name, own in concepts.items() for concept in own}


def chose(records: Records, concepts: Mapping[str, Sequence[str]], keys: Keys) -> Mask:
    """Which images helped to choose these concepts, or concepts that differ from them by a few edits."""
    seen, ours = np.zeros(len(keys), bool), _pairs(concepts)
    for name in records.names("selections/", f"{NAME}/{HASH}"):
        path = f"selections/{name}.json"
        selection = records.read(path, Selection)
        theirs = _pairs(selection.concepts)
        if len(ours & theirs) > _SAME_SELECTION * len(ours | theirs):
            seen |= KeyIndex(_keys(records, path, selection)).has(keys)
    return seen


def blobs_of(records: Records, path: str) -> list[str]:
    return [_keys_path(path, records.read(path, Selection))]


def trim(records: Records, path: str, scope: DatasetScope) -> Kept:
    """A selection guards its images in whichever dataset they are."""
    selection = records.read(path, Selection)
    keys = _keys(records, path, selection)
    wanted = scope.store.keys.has(keys)
    if wanted.all():
        return dict.fromkeys([_keys_path(path, selection), path])
    return {**_objects(scope.history.name, selection.concepts, keys[wanted])} if wanted.any() else {}
