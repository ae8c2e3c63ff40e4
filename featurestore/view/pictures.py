"""Small pictures for a report. One is shown only if its bytes have the row's hash."""

import base64
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.images import decoding
from featurestore.images.files import SHARD_SUFFIXES, SourceFile
from featurestore.images.shards import read_pictures
from featurestore.images.sources import Patterns, find_images
from featurestore.keys import key_of
from featurestore.plumbing.text import PathLike, existing
from featurestore.store.origins import Origin
from featurestore.store.thumbnails import read_thumbnails
from featurestore.view.view import View


def _is_on_this_machine(place: str) -> bool:
    return (PurePosixPath(place).is_absolute() and not place.startswith("//")) or place[1:3] == ":\\"


def _at_their_paths(place: str, ids: Collection[str]) -> list[SourceFile]:
    files = {}
    for id in ids:
        parts = id.split("/")
        if ".." in parts or "\\" in id or not parts[0]:
            continue
        files[id] = SourceFile(id, f"{place}/{id}", None)
        for depth, part in enumerate(parts[:-1], 1):
            if part.lower().endswith(SHARD_SUFFIXES):
                shard = "/".join(parts[:depth])
                files[shard] = SourceFile(
                    shard, place if place.endswith(f"/{shard}") else f"{place}/{shard}", None, True
                )
    return list(files.values())


def _looked_up(place: str, origin: Origin, ids: Collection[str]) -> Iterator[SourceFile]:
    """The files for ids that are no paths: a table says where they are, or else they are somewhere in the shards."""
    for name in origin.files:
        if ".." not in name.split("/"):
            with suppress(FeaturestoreError):
                listed = find_images(place if place.endswith(f"/{name}") else f"{place}/{name}", Patterns()).files
                yield from (f for f in listed if (f.shard or f.name in ids) and _is_on_this_machine(f.location))


def _candidates(origin: Origin, ids: list[str], *, named_by_user: bool) -> Iterator[SourceFile]:
    """A place that only the store names is never listed, and never fetched from if it isn't on this machine."""
    place, paths = origin.location.rstrip("/"), {id.removeprefix(origin.prefix) for id in ids}
    if named_by_user or _is_on_this_machine(place):
        yield from _at_their_paths(place, paths)
        yield from _looked_up(place, origin, paths)
    if named_by_user:
        with suppress(FeaturestoreError):
            yield from (file for file in find_images(place, Patterns()).files if file.shard or file.name in paths)


def _originals(files: Iterable[SourceFile], wanted: set[bytes]) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    for file in files:
        with suppress(FeaturestoreError, ValueError):
            for picture in read_pictures(file):
                if isinstance(picture.data, bytes) and (key := key_of(picture.data)) in wanted:
                    found[key] = _small(picture.data)
                    if len(found) == len(wanted):
                        return found
    return found


def _small(data: bytes) -> bytes:
    return decoding.thumbnail(decoding.decode(data, needed=decoding.THUMBNAIL_SIDE))


def find_pictures(view: View, ids: Collection[str], folder: PathLike | None) -> dict[str, str]:
    """A data URL for each id that has a picture: in `folder`, where it was embedded, or among the thumbnails."""
    dataset = view.dataset
    rows = dataset.table.filter(pc.is_in(dataset.ids, pa.array(list(ids), pa.string())))
    keys = dict(zip(rows["id"].to_pylist(), rows["key"].to_pylist(), strict=True))
    records, name, found = dataset.store.records, dataset.version.dataset, dict[bytes, bytes]()
    places = [(origin, False) for origin in dataset.origins]
    if folder is not None:
        given = str(folder) if str(folder).startswith("s3://") else str(existing(folder).absolute())
        moved = [msgspec.structs.replace(origin, location=given) for origin in dataset.origins] or [Origin(given)]
        places = [(origin, True) for origin in moved] + places
    for origin, named_by_user in places:
        if missing := [id for id, key in keys.items() if key not in found]:
            files = _candidates(origin, missing, named_by_user=named_by_user)
            found |= _originals(files, {keys[id] for id in missing})
    if wanted := set(keys.values()) - found.keys():
        for key, jpeg in read_thumbnails(records, name, wanted).items():
            with suppress(decoding.UnreadableError):
                found[key] = _small(jpeg)
    return {
        id: "data:image/jpeg;base64," + base64.b64encode(found[key]).decode()
        for id, key in keys.items()
        if key in found
    }
