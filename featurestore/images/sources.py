"""Finding images: in a folder, below an S3 prefix, in a table of paths, and inside tar or Parquet shards."""

import os
import re
import stat
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from braceexpand import braceexpand

from featurestore import limits
from featurestore.errors import FeaturestoreError
from featurestore.images.companions import Companion, companion_columns, is_companion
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
from featurestore.images.shards import holds_bytes, is_parquet, read_pictures
from featurestore.notices import notice
from featurestore.plumbing.local_cache import file_stamp
from featurestore.plumbing.objects import holds_store
from featurestore.plumbing.text import PathLike, existing
from featurestore.tables.reader import read_table
from featurestore.tables.roles import NO_ROLES, Roles

_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".xlsx", ".txt")
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|II\*\0|MM\0\*|RIFF....WEBP|....ftyp(avif|hei|mif1)", re.DOTALL)
PATH_HEADINGS = ("path", "file", "filename", "file_name", "filepath", "image_path", "id")
_TEASERS = 50
Found = SourceFile | Companion | Failure


@dataclass(frozen=True)
class Source:
    location: str
    files: list[SourceFile]
    failed: list[Failure] = field(default_factory=list)
    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    """What a table of paths, or the files beside the images, say of each id."""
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


def _begins_like_an_image(path: str) -> bool:
    try:
        with Path(path).open("rb") as file:
            return bool(_SIGNATURE.match(file.read(16)))
    except OSError:
        return False


def _walk(folder: str, below: str, above: tuple[tuple[int, int], ...]) -> Iterator[Found]:
    try:
        status = Path(folder).stat()
        here = (status.st_dev, status.st_ino)
        if here in above:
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
        elif id.lower().endswith(SHARD_SUFFIXES) and not is_companion(id):
            yield SourceFile(id, entry.path, file_stamp(status), shard=True, size=status.st_size)
        elif is_image(id) or (stat.S_ISREG(status.st_mode) and _begins_like_an_image(entry.path)):
            yield SourceFile(id, entry.path, file_stamp(status), size=status.st_size)
        elif is_companion(id):
            yield Companion(id, entry.path)


def _in_prefix(location: str) -> Iterator[Found]:
    bucket, start = in_bucket(location)
    for path, item in bucket.described(start):
        if path == start or not start or path.startswith(start + "/"):
            id = path.rpartition("/")[2] if path == start else path[len(start) :].lstrip("/")
            if not is_hidden(id) and is_companion(id):
                yield Companion(id, f"{bucket.address}/{path}")
            elif not is_hidden(id) and (is_image(id) or id.lower().endswith(SHARD_SUFFIXES)):
                stamp = f"{item['ETag']}:{item['Size']}"
                yield SourceFile(id, f"{bucket.address}/{path}", stamp, shard=not is_image(id), size=item["Size"])


def _as_on_disk(folder: Path, path: str) -> Path:
    """A Mac writes an accent in a name apart from its letter, and a table has them as one."""
    forms = [] if path.isascii() else [path, *(unicodedata.normalize(form, path) for form in ("NFD", "NFC"))]
    return folder / next((form for form in forms if os.path.lexists(folder / form)), path)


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
        image = _as_on_disk(file.parent, path.replace("\\", "/"))
        try:
            status = image.stat()
            source.files.append(SourceFile(id, str(image), file_stamp(status), size=status.st_size))
        except OSError as error:
            source.failed.append(Failure(id, f"{error.strerror} (paths start at the table's folder)"))
    return source


def _lists_paths(file: Path) -> bool:
    as_shard = SourceFile(file.name, str(file), None)
    return file.suffix.lower() in _TABLES or (is_parquet(as_shard) and not holds_bytes(as_shard))


def _one_file(name: str, path: Path) -> SourceFile:
    status, is_shard = path.stat(), name.lower().endswith(SHARD_SUFFIXES)
    return SourceFile(printable(name), str(path), file_stamp(status), is_shard, size=status.st_size)


def _in_braces(location: str) -> tuple[str, list[Found]]:
    """The files that a pattern such as shard-{00..11}.tar names, and the folder that they share."""
    folder = location[: location.rfind("/", 0, location.index("{")) + 1]
    try:
        names = list(islice(braceexpand(location[len(folder) :]), limits.SHARDS + 1))
    except ValueError:
        raise FeaturestoreError(f"{location} does not exist, and its braces don't pair.") from None
    limits.check(len(names), limits.SHARDS, location, "or more files")
    if not location.startswith("s3://"):
        place = existing(folder or ".").absolute()
        return str(place), [_one_file(name, existing(place / name)) for name in dict.fromkeys(names)]
    listed = {file.name: file for file in _in_prefix(folder.rstrip("/")) if isinstance(file, SourceFile)}
    if lacking := [name for name in names if name not in listed]:
        raise FeaturestoreError(f"{folder}{lacking[0]} does not exist.")
    return folder.rstrip("/"), [listed[name] for name in dict.fromkeys(names)]


def _listed(location: PathLike) -> tuple[str, list[Found]]:
    place = os.fspath(location)
    if "{" in place and not Path(place).expanduser().exists():
        return _in_braces(place)
    if place.startswith("s3://"):
        return place.rstrip("/"), list(_in_prefix(place.rstrip("/")))
    path = existing(location).absolute()
    if path.is_dir():
        return str(path), list(_walk(str(path), "", ()))
    file = _one_file(path.name, path)
    return str(path if file.shard else path.parent), [file]


def _holds_other_images(shard: SourceFile, images: list[SourceFile]) -> bool:
    """Whether it has any, and isn't just the archive that the loose ones came from."""
    with suppress(FeaturestoreError), closing(read_pictures(shard)) as pictures:
        first = next(pictures, None)
        return bool(first and not any(first.id.endswith(f"/{file.name.rpartition('/')[2]}") for file in images))
    return is_parquet(shard) and not shard.location.startswith("s3://")


def _check_beside(location: PathLike, images: list[SourceFile], shards: list[SourceFile]) -> None:
    """Many loose images are the source. A few beside shards may be just a teaser."""
    suspects = shards if len(images) <= _TEASERS else []
    other = next((one for one in suspects if _holds_other_images(one, images)), None)
    if other:
        raise FeaturestoreError(
            f"{location} has both shards, such as {other.name}, and loose images, such as {images[0].name}. "
            "Leave one kind out with --exclude."
        )
    if any(not is_parquet(one) or not one.location.startswith("s3://") for one in shards):
        notice("The source has both images and archives. Only the images are embedded.")


def _has_bytes(shard: SourceFile) -> bool:
    """A damaged file counts, so that reading it says what is wrong."""
    with suppress(FeaturestoreError):
        return not is_parquet(shard) or holds_bytes(shard)
    return True


def find_images(location: PathLike, patterns: Patterns, roles: Roles = NO_ROLES) -> Source:
    """List a source without reading its images. Shards count only where there is no loose image beside them."""
    path = Path(location).expanduser()
    if path.is_file() and _lists_paths(path):
        return _from_table(path.absolute(), patterns, roles)
    place, found = _listed(location)
    files = sorted(file for file in found if isinstance(file, SourceFile))
    images = [file for file in files if not file.shard and patterns.allow(file.name)]
    archives = [file for file in files if file.shard and not _fits(file.name, patterns.exclude)]
    shards = [file._replace(image_column=roles.headings.get("image")) for file in archives if _has_bytes(file)]
    failed = [failure for failure in found if isinstance(failure, Failure) and patterns.allow(failure.id)]
    if images:
        _check_beside(location, images, [file for file in shards if patterns.allow(file.name)])
        beside = sorted(one for one in found if isinstance(one, Companion) and not _fits(one.name, patterns.exclude))
        return Source(place, images, failed, companion_columns([file.name for file in images], beside))
    if archives and not shards:
        raise FeaturestoreError(
            f"{archives[0].location} has no column of image bytes. If it lists their paths, name that file as the "
            "source, with --column path=HEADING if need be."
        )
    if not shards and not failed:
        chosen = " that --include and --exclude allow" if patterns.include or patterns.exclude else ""
        raise FeaturestoreError(
            f"{location} holds no images{chosen}. Name a folder of images, shards or a table of paths."
        )
    return Source(place, shards, failed)
