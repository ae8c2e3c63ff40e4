"""Small pictures for a report. One is shown only if its bytes have the row's hash."""

import base64
from collections.abc import Collection
from contextlib import suppress
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError
from featurestore.files import images
from featurestore.files.shards import read_pictures
from featurestore.files.sources import Patterns, SourceFile, find_images
from featurestore.files.text import PathLike, existing
from featurestore.store.datasets import Dataset
from featurestore.store.keys import key_of
from featurestore.store.origins import Origin
from featurestore.store.thumbnails import read_thumbnails


def _candidates(place: str, ids: Collection[str], *, named_by_user: bool) -> list[SourceFile]:
    """A place that only the store names is never listed, and never fetched from if it isn't on this machine."""
    if not named_by_user and (not PurePosixPath(place).is_absolute() or place.startswith("//")) and place[1:3] != ":\\":
        return []
    files = {}
    for id in ids:
        parts = id.split("/")
        if ".." in parts or "\\" in id or not parts[0]:
            continue
        files[id] = SourceFile(id, f"{place}/{id}", None)
        for depth, part in enumerate(parts[:-1], 1):
            if part.lower().endswith((".tar", ".tar.gz", ".tgz", ".parquet")):
                shard = "/".join(parts[:depth])
                files[shard] = SourceFile(
                    shard, place if place.endswith(f"/{shard}") else f"{place}/{shard}", None, True
                )
    return list(files.values())


def _originals(files: list[SourceFile], wanted: set[bytes]) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    for file in files:
        with suppress(FeaturestoreError, ValueError):
            for picture in read_pictures(file) if len(found) < len(wanted) else ():
                if isinstance(picture.data, bytes) and (key := key_of(picture.data)) in wanted:
                    found[key] = _small(picture.data)
    return found


def _small(data: bytes) -> bytes:
    return images.thumbnail(images.decode(data, needed=images.THUMBNAIL_SIDE))


def find_pictures(dataset: Dataset, ids: Collection[str], folder: PathLike | None) -> dict[str, str]:
    """A data URL for each id that has a picture: in `folder`, where it was embedded, or among the thumbnails."""
    rows = dataset.table.filter(pc.is_in(dataset.ids, pa.array(list(ids), pa.string())))
    keys = dict(zip(rows["id"].to_pylist(), rows["key"].to_pylist(), strict=True))
    records, name, found = dataset.store.records, dataset.version.dataset, dict[bytes, bytes]()
    given = [] if folder is None else [str(folder) if str(folder).startswith("s3://") else str(existing(folder))]
    prefixes = sorted({"", *(origin.prefix for origin in dataset.origins)})
    for origin in [*(Origin(place, prefix) for place in given for prefix in prefixes), *dataset.origins]:
        place, missing = origin.location, [id for id, key in keys.items() if key not in found]
        wanted = {keys[id] for id in missing}
        paths = [id.removeprefix(origin.prefix) for id in missing]
        found |= _originals(_candidates(place.rstrip("/"), paths, named_by_user=place in given), wanted)
        if place in given and wanted - found.keys():  # Ids from a table or a Parquet column aren't paths.
            with suppress(FeaturestoreError):
                listed = find_images(place, Patterns()).files
                found |= _originals([f for f in listed if f.shard or f.name in keys], wanted - found.keys())
    if wanted := set(keys.values()) - found.keys():
        for key, jpeg in read_thumbnails(records, name, wanted).items():
            with suppress(images.UnreadableError):
                found[key] = _small(jpeg)
    return {
        id: "data:image/jpeg;base64," + base64.b64encode(found[key]).decode()
        for id, key in keys.items()
        if key in found
    }
