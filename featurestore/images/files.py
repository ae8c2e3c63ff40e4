"""One file of a source: what its name says, and its bytes."""

import stat
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from featurestore import limits

if TYPE_CHECKING:
    from featurestore.plumbing.bucket import Bucket


_DECODED = "jpg jpeg jpe jfif mpo png apng webp tif tiff gif bmp avif heic heif hif jp2 j2k ppm pgm pbm pnm ico qoi tga"
_LISTED_AS_FAILED = "svg eps psd jxl exr hdr dcm dng raw cr2 cr3 nef arw orf raf rw2"
IMAGE_SUFFIXES = frozenset(_DECODED.split() + _LISTED_AS_FAILED.split())
SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".parquet")
SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


class SourceFile(NamedTuple):
    """An image, or a shard of many. Its bytes are the same for as long as its `stamp` is; None promises nothing.

    With `boxes`, those are embedded in place of the whole. They were drawn on a photo of that `aspect`.
    """

    name: str
    location: str
    stamp: str | None
    shard: bool = False
    boxes: tuple[str, ...] = ()
    aspect: float | None = None
    image_column: str | None = None
    size: int = 0
    """In bytes, where the listing told."""


def is_hidden(id: str) -> bool:
    return any(part.startswith(".") or part in SYSTEM_FOLDERS for part in id.split("/"))


def is_image(name: str) -> bool:
    return "." in name and name.rpartition(".")[2].lower() in IMAGE_SUFFIXES


def printable(id: str) -> str:
    """A name that isn't valid UTF-8 keeps its odd bytes as escapes."""
    return id if id.isascii() else id.encode(errors="surrogateescape").decode(errors="backslashreplace")


def in_bucket(location: str) -> tuple["Bucket", str]:
    from featurestore.plumbing.bucket import locate

    bucket, _, path = location.removeprefix("s3://").partition("/")
    return locate(bucket), path


def open_stream(location: str) -> BinaryIO:
    if location.startswith("s3://"):
        bucket, path = in_bucket(location)
        return bucket.stream(path)
    return Path(location).open("rb")


def read_image_bytes(location: str) -> bytes:
    """Raises OSError with the reason."""
    if location.startswith("s3://"):
        bucket, path = in_bucket(location)
        return bucket.read(path, most=limits.IMAGE_BYTES)
    file = Path(location)
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError("not a plain file")
    if status.st_size > limits.IMAGE_BYTES:
        raise OSError(f"it has more bytes than the limit of {limits.IMAGE_BYTES:,}")
    return file.read_bytes()
