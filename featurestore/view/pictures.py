"""Pictures for a report or the explorer. One is shown only if its bytes have the row's hash."""

import base64
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.images.decoding import decode
from featurestore.images.failures import UnreadableError
from featurestore.images.files import SHARD_SUFFIXES, SourceFile
from featurestore.images.masks import MASK_SUFFIXES, coloured, read_mask
from featurestore.images.preparing import THUMBNAIL_SIDE, thumbnail
from featurestore.images.scaling import Reading
from featurestore.images.shards import read_pictures
from featurestore.images.sources import Patterns, find_images
from featurestore.keys import key_of
from featurestore.plumbing.text import PathLike, existing, files_by_stem
from featurestore.store.origins import Origin
from featurestore.store.thumbnails import read_thumbnails
from featurestore.tables.ids import places_of
from featurestore.view.view import View

Listing = Callable[[str], list[SourceFile]]


def _is_on_this_machine(place: str) -> bool:
    return (PurePosixPath(place).is_absolute() and not place.startswith("//")) or place[1:3] == ":\\"


def _below(place: str, name: str) -> str:
    """A source that is one file is its own place."""
    return place if place.endswith(f"/{name}") else f"{place}/{name}"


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
                files[shard] = SourceFile(shard, _below(place, shard), None, shard=True)
    return list(files.values())


def _listing(place: str) -> list[SourceFile]:
    return find_images(place, Patterns()).files


def _looked_up(place: str, origin: Origin, ids: Collection[str], listing: Listing) -> Iterator[SourceFile]:
    """The files for ids that are no paths: a table says where they are, or else they are somewhere in the shards."""
    for name in origin.files:
        if ".." not in name.split("/"):
            with suppress(FeaturestoreError):
                listed = listing(_below(place, name))
                yield from (f for f in listed if (f.shard or f.name in ids) and _is_on_this_machine(f.location))


def _candidates(origin: Origin, ids: list[str], listing: Listing, *, named_by_user: bool) -> Iterator[SourceFile]:
    """A place that only the store names is never listed, and never fetched from if it isn't on this machine."""
    place, paths = origin.location.rstrip("/"), {id.removeprefix(origin.prefix) for id in ids}
    if named_by_user or _is_on_this_machine(place):
        yield from _at_their_paths(place, paths)
        yield from _looked_up(place, origin, paths, listing)
    if named_by_user:
        with suppress(FeaturestoreError):
            yield from (file for file in listing(place) if file.shard or file.name in paths)


class _Shown(NamedTuple):
    """What a row shows: a file, decoded in some way, and maybe a box in it."""

    file: bytes
    decoding: str
    box: str


def _originals(files: Iterable[SourceFile], wanted: set[_Shown], side: int) -> dict[_Shown, bytes]:
    found: dict[_Shown, bytes] = {}
    for file in files:
        with suppress(FeaturestoreError, ValueError):
            for picture in read_pictures(file):
                if not isinstance(picture.data, bytes):
                    continue
                key = key_of(picture.data)
                for one in wanted:
                    if one.file == key and one not in found:
                        found[one] = _small(picture.data, side, Reading.parse(one.decoding), one.box)
                if len(found) == len(wanted):
                    return found
    return found


def _small(data: bytes, side: int, reading: Reading | None = None, box: str = "") -> bytes:
    return thumbnail(decode(data, reading, needed=side), box, side)


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def remembering_listing() -> Listing:
    """For a caller that asks again and again."""
    return cache(_listing)


def find_pictures(
    view: View,
    ids: Collection[str],
    folder: PathLike | None,
    *,
    side: int = THUMBNAIL_SIDE,
    listing: Listing = _listing,
) -> dict[str, str]:
    """A data URL for each id that has a picture: in `folder`, where it was embedded, or among the thumbnails."""
    dataset = view.dataset
    rows = dataset.table.filter(pc.is_in(dataset.ids, pa.array(list(ids), pa.string()))).to_pylist()
    shown = {
        row["id"]: _Shown(
            bytes.fromhex(row.get("FILE") or "") or row["key"], row.get("DECODING") or "", row.get("BOX") or ""
        )
        for row in rows
    }
    found: dict[_Shown, bytes] = {}
    places = [(origin, False) for origin in dataset.origins]
    if folder is not None:
        given = str(folder) if str(folder).startswith("s3://") else str(existing(folder).absolute())
        moved = [msgspec.structs.replace(origin, location=given) for origin in dataset.origins] or [Origin(given)]
        places = [(origin, True) for origin in moved] + places
    for origin, named_by_user in places:
        if missing := {id: one for id, one in shown.items() if one not in found}:
            photos = [id.rpartition("#")[0] if one.box else id for id, one in missing.items()]
            files = _candidates(origin, photos, listing, named_by_user=named_by_user)
            files = (file._replace(image_column=origin.image_column) for file in files)
            found |= _originals(files, set(missing.values()), side)
    wanted = {row["key"]: shown[row["id"]] for row in rows if shown[row["id"]] not in found}
    if wanted:
        for key, jpeg in read_thumbnails(dataset.store.records, dataset.version.dataset, set(wanted)).items():
            with suppress(UnreadableError):
                found[wanted[key]] = _small(jpeg, side)
    return {id: _data_url("jpeg", found[one]) for id, one in shown.items() if one in found}


def find_masks(view: View, ids: Collection[str], folder: PathLike, *, side: int = THUMBNAIL_SIDE) -> dict[str, str]:
    """A data URL for each id that has a mask in the folder."""
    files = files_by_stem(folder, MASK_SUFFIXES)
    if not files:
        raise FeaturestoreError(f"{folder} holds no PNG masks.")
    every = view.dataset.ids.to_pylist()
    found = {}
    for file, place in zip(files.values(), places_of(list(files), every, str(folder)), strict=True):
        if place >= 0 and every[place] in ids:
            with suppress(UnreadableError):
                found[every[place]] = _data_url("png", coloured(read_mask(file), side))
    return found
