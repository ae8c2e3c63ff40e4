"""Finding images: in a folder, below an S3 prefix, in a table of paths, and inside tar or Parquet shards."""

import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from featurestore import limits
from featurestore.errors import FeaturestoreError
from featurestore.images.failures import Failure
from featurestore.images.files import (
    SHARD_SUFFIXES,
    SYSTEM_FOLDERS,
    SourceFile,
    in_bucket,
    is_hidden,
    is_image,
    printable,
)
from featurestore.images.shards import image_column
from featurestore.notices import notice
from featurestore.plumbing.objects import holds_store
from featurestore.plumbing.text import PathLike, existing
from featurestore.tables.reader import read_table
from featurestore.tables.roles import NO_ROLES, Roles

_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".txt")
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|II\*\0|MM\0\*|RIFF....WEBP|....ftyp(avif|hei|mif1)", re.DOTALL)
PATH_HEADINGS = ("path", "file", "filename", "file_name", "filepath", "image_path", "id")
_SETTLE_NS = 2_000_000_000


@dataclass(frozen=True)
class Source:
    location: str
    files: list[SourceFile]
    failed: list[Failure] = field(default_factory=list)
    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    """What a table of paths says of each id."""
    table: str | None = None
    """The name of that table, which lies at `location`."""


@dataclass(frozen=True)
class Patterns:
    """Shell patterns, each tried on an id, on its file name and on its folders."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def allow(self, id: str) -> bool:
        return (not self.include or _fits(id, self.include)) and not _fits(id, self.exclude)


def _fits(id: str, patterns: Sequence[str]) -> bool:
    shapes = ("{}", "{}/*", "*/{}", "*/{}/*")
    cleaned = (pattern.strip("/").removeprefix("./").removeprefix("**/") for pattern in patterns)
    return any(fnmatchcase(id, shape.format(pattern)) for pattern in cleaned for shape in shapes)


def _stamp(status: os.stat_result) -> str | None:
    # A file changed just now could change again within the clock's resolution. Windows has no change time.
    if os.name == "nt" or time.time_ns() - status.st_ctime_ns < _SETTLE_NS:
        return None
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _begins_like_an_image(path: str) -> bool:
    try:
        with Path(path).open("rb") as file:
            return bool(_SIGNATURE.match(file.read(16)))
    except OSError:
        return False


def _walk(folder: str, below: str, above: tuple[tuple[int, int], ...]) -> Iterator[SourceFile | Failure]:
    try:
        status = Path(folder).stat()
        if (here := (status.st_dev, status.st_ino)) in above:
            return
        limits.check(len(above), limits.FOLDER_DEPTH, folder, "folders above it")
        with os.scandir(folder) as listed:
            entries = list(listed)
    except OSError as error:
        if not below:
            raise
        yield Failure(below, f"the folder can't be listed: {error.strerror}")
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
            continue
        id = below + printable(entry.name)
        try:
            status = entry.stat()
        except OSError as error:
            if is_image(id) or "." not in entry.name:
                yield Failure(id, "the link leads nowhere" if entry.is_symlink() else str(error.strerror))
            continue
        if stat.S_ISDIR(status.st_mode):
            if not holds_store(entry.path):
                yield from _walk(entry.path, id + "/", (*above, here))
        elif id.lower().endswith(SHARD_SUFFIXES):
            yield SourceFile(id, entry.path, _stamp(status), shard=True)
        elif is_image(id) or (stat.S_ISREG(status.st_mode) and _begins_like_an_image(entry.path)):
            yield SourceFile(id, entry.path, _stamp(status))


def _in_prefix(location: str) -> Iterator[SourceFile]:
    bucket, start = in_bucket(location)
    for path, item in bucket.described(start):
        if path == start or not start or path.startswith(start + "/"):
            id = path.rpartition("/")[2] if path == start else path[len(start) :].lstrip("/")
            if not is_hidden(id) and (is_image(id) or id.lower().endswith(SHARD_SUFFIXES)):
                stamp = f"{item['ETag']}:{item['Size']}"
                yield SourceFile(id, f"{bucket.address}/{path}", stamp, shard=not is_image(id))


def _from_table(file: Path, patterns: Patterns, roles: Roles) -> Source:
    table = read_table(file, keys=PATH_HEADINGS, roles=roles)
    paths = table.texts(next(name for name in PATH_HEADINGS if name in table), required=True)
    ids = table.texts("id", required=True) if "id" in table else paths
    table.check_distinct(ids)
    others = {name: table.texts(name).to_pylist() for name in table.data.column_names if name not in PATH_HEADINGS}
    source = Source(str(file.parent), [], table=file.name)
    for row, (id, path) in enumerate(zip(ids.to_pylist(), paths.to_pylist(), strict=True)):
        id = id if "id" in table else id.replace("\\", "/").removeprefix("./")
        if not patterns.allow(id):
            continue
        if id in source.columns:
            table.fail(row, f"{id} is listed twice. Keep one of the two.")
        source.columns[id] = {name: cells[row] or "" for name, cells in others.items()}
        if path.startswith("s3://"):
            source.files.append(SourceFile(id, path, None))
            continue
        image = file.parent / path.replace("\\", "/")
        try:
            source.files.append(SourceFile(id, str(image), _stamp(image.stat())))
        except OSError as error:
            source.failed.append(Failure(id, f"{error.strerror} (paths start at the table's folder)"))
    return source


def _lists_paths(file: Path) -> bool:
    return file.suffix.lower() in _TABLES or (file.suffix.lower() == ".parquet" and not image_column(file))


def find_images(location: PathLike, patterns: Patterns, roles: Roles = NO_ROLES) -> Source:
    """List a source without reading its images. Shards count only where there is no loose image beside them."""
    found: list[SourceFile | Failure]
    if (place := os.fspath(location)).startswith("s3://"):
        found = list(_in_prefix(place := place.rstrip("/")))
    elif (path := existing(location).absolute()).is_dir():
        found = list(_walk(place := str(path), "", ()))
    elif _lists_paths(path):
        return _from_table(path, patterns, roles)
    else:
        shard = path.name.lower().endswith(SHARD_SUFFIXES)
        found = [SourceFile(printable(path.name), str(path), _stamp(path.stat()), shard)]
        place = str(path if shard else path.parent)
    files = sorted(file for file in found if isinstance(file, SourceFile))
    images = [file for file in files if not file.shard and patterns.allow(file.name)]
    shards = [file for file in files if file.shard and not _fits(file.name, patterns.exclude)]
    if images and any(patterns.allow(file.name) and not file.name.lower().endswith(".parquet") for file in shards):
        notice("The source has both images and archives. Only the images are embedded.")
    failed = [failure for failure in found if isinstance(failure, Failure) and patterns.allow(failure.id)]
    if not images and not shards and not failed:
        chosen = " that --include and --exclude allow" if patterns.include or patterns.exclude else ""
        raise FeaturestoreError(
            f"{location} holds no images{chosen}. Name a folder of images, shards or a table of paths."
        )
    return Source(place, images or shards, failed)
