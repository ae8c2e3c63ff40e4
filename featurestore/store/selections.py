"""Which images chose a set of concepts, so that no score is measured on them unawares."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
import numpy as np

from featurestore.store.backends import NotWritableError
from featurestore.store.backends.folder import Folder
from featurestore.store.keys import KEY_BYTES, KeyIndex, Keys, as_keys
from featurestore.store.local_cache import cache_file
from featurestore.store.records import NAME, Checksum, Records, checksum
from featurestore.store.store import Store
from featurestore.vectors import Mask

_SAME_SELECTION = 0.6


class Selection(msgspec.Struct, frozen=True):
    concepts: dict[str, list[str]]
    keys: Checksum


def _on_this_machine(store: Store) -> Records:
    return Records(Folder(cache_file("selections", store.address)))


def note_selection(store: Store, dataset: str, concepts: dict[str, list[str]], keys: Keys) -> None:
    """In the store, for teammates too, or on this machine where the store can't be written."""

    def write(records: Records) -> None:
        selection = Selection(concepts, records.put_blob(f"selections/{dataset}", ".keys", keys.tobytes()))
        records.write(f"selections/{dataset}/{checksum(msgspec.json.encode(selection))}.json", selection)

    try:
        with store.writing():
            write(store.records)
    except NotWritableError:
        write(_on_this_machine(store))


def _pairs(concepts: Mapping[str, Sequence[str]]) -> set[tuple[str, str]]:
    return {(name, concept) for name, own in concepts.items() for concept in own}


def chose(store: Store, concepts: Mapping[str, Sequence[str]], keys: Keys) -> Mask:
    """Which images helped to choose these concepts, or concepts that differ from them by a few edits."""
    seen, ours, places = np.zeros(len(keys), bool), _pairs(concepts), [store.records]
    with suppress(OSError):
        places.append(_on_this_machine(store))
    for records in places:
        for name in records.names("selections/", rf"{NAME}/[0-9a-f]{{32}}"):
            selection = records.read(f"selections/{name}.json", Selection)
            theirs = _pairs(selection.concepts)
            if len(ours & theirs) > _SAME_SELECTION * len(ours | theirs):
                data = records.blob(f"selections/{name.partition('/')[0]}/{selection.keys}.keys", selection.keys)
                seen |= KeyIndex(as_keys([data[: len(data) - len(data) % KEY_BYTES]])).find(keys) >= 0
    return seen
