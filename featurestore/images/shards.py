"""Streaming the images inside WebDataset tar shards and Parquet files."""

import json
import lzma
import re
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from featurestore import limits
from featurestore.errors import FeaturestoreError, listing
from featurestore.images.companions import SIDECARS, plain_fields, sidecar_columns
from featurestore.images.files import SourceFile, is_hidden, is_image, open_stream, printable, read_image_bytes
from featurestore.plumbing.objects import UnavailableError
from featurestore.tables.table import heading

_USUAL_HEADINGS = ("image", "img", "jpg", "jpeg", "png", "webp", "pixel_values")
_IMAGES_A_SAMPLE = 16
_NOT_THE_PICTURE = re.compile(
    r"(?i)(?<![a-z])(seg(mentation|map)?|masks?|depth|labels?|annotations?|normals|flow|thumb(nail)?|audio|wav|video|"
    r"embeddings?|gt)(?![a-z])"
)


class Picture(NamedTuple):
    """An image's bytes, or the reason why there are none."""

    id: str
    data: bytes | str
    columns: Mapping[str, str] = {}


def is_parquet(file: SourceFile) -> bool:
    return file.name.lower().endswith(".parquet")


def read_pictures(file: SourceFile) -> Generator[Picture, None, None]:
    """A broken shard is an error, not a failed image: nothing says how many rows it would take along."""
    if not file.shard:
        try:
            yield Picture(file.name, read_image_bytes(file.location))
        except OSError as error:
            yield Picture(file.name, error.strerror or str(error))
        except UnavailableError as error:
            yield Picture(file.name, error.reason)
        return
    try:
        try:
            stream = open_stream(file.location)
        except UnavailableError as error:
            yield Picture(file.name, error.reason)
            return
        with closing(stream):
            read = _in_parquet if is_parquet(file) else _in_tar
            yield from read(file, stream)
    except (tarfile.TarError, pa.ArrowException, OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise FeaturestoreError(
            f"The shard {file.location} can't be read ({error}). Fetch it again, or pass it over with --exclude."
        ) from error


class _WholeHeader(tarfile.TarInfo):
    """tarfile takes a missing or broken header for the archive's end, which would lose rows unseen."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"it is cut short or damaged: {error}") from error


def _sample(file: SourceFile, images: list[tuple[str, bytes | str]], columns: dict[str, str]) -> list[Picture]:
    """Beside 0.jpg, 0.seg.png is a part of the sample and no picture of its own."""
    kinds = [name.rpartition("/")[2].partition(".")[2].rpartition(".")[0] for name, _ in images]
    is_part = [bool(_NOT_THE_PICTURE.search(kind) or (kind and columns and "" in kinds)) for kind in kinds]
    return [
        Picture(f"{file.name}/{name}", data, columns)
        for (name, data), part in zip(images, is_part, strict=True)
        if not part or all(is_part)
    ]


def _in_tar(file: SourceFile, stream: BinaryIO) -> Iterator[Picture]:
    """Neighbouring members whose names agree up to the first dot are one sample, as in WebDataset."""
    sample = ""
    images: list[tuple[str, bytes | str]] = []
    columns: dict[str, str] = {}
    with tarfile.open(fileobj=stream, mode="r|*", tarinfo=_WholeHeader) as archive:
        for member in archive:
            name = printable(member.name).removeprefix("./")
            if member.isdir() or is_hidden(name):
                continue
            folder, _, base = name.rpartition("/")
            stem, _, suffix = base.partition(".")
            if sample != f"{folder}/{stem}" or len(images) >= _IMAGES_A_SAMPLE:
                yield from _sample(file, images, columns)
                sample, images, columns = f"{folder}/{stem}", [], {}
            content = archive.extractfile(member) if member.isfile() else None
            if is_image(name):
                if member.size > limits.IMAGE_BYTES:
                    images.append((name, f"it has more bytes than the limit of {limits.IMAGE_BYTES:,}"))
                else:
                    images.append((name, content.read() if content else "a link in an archive isn't followed"))
            elif content and suffix.lower() in SIDECARS and member.size <= limits.CELL_CHARACTERS:
                columns |= sidecar_columns(suffix, content.read())
    yield from _sample(file, images, columns)


def _features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """What Hugging Face declares of each column."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: kind for name, kind in features.items() if isinstance(kind, dict)}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(part.name == "bytes" and _holds_bytes(part.type) for part in kind)
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _image_column(schema: pa.Schema, file: SourceFile) -> str | None:
    """The one that the user named, or else the one that is declared or called an image."""
    names = [column.name for column in schema if _holds_bytes(column.type)]
    if not names:
        return None
    if file.image_column:
        fitting = [name for name in names if heading(name) == file.image_column]
    else:
        declared = [name for name in names if _features(schema).get(name, {}).get("_type") == "Image"]
        usual = [name for name in declared or names if name.lower() in _USUAL_HEADINGS]
        fitting = usual[:1] or [name for name in declared or names if not _NOT_THE_PICTURE.search(name)]
    if len(fitting) != 1:
        raise FeaturestoreError(
            f"{file.location} has bytes in {listing(names)}. Name the images' column with --column image=HEADING."
        )
    return fitting[0]


def holds_bytes(file: SourceFile) -> bool:
    """Whether a Parquet file has a column that could be images. One in a bucket isn't fetched to find out."""
    try:
        return file.location.startswith("s3://") or any(map(_holds_bytes, pq.read_schema(file.location).types))
    except (pa.ArrowException, OSError) as error:
        raise FeaturestoreError(f"{file.location} can't be read as Parquet: {error}") from error


def _in_parquet(file: SourceFile, stream: BinaryIO) -> Iterator[Picture]:
    with ExitStack() as stack:
        if file.location.startswith("s3://"):  # Parquet is read from its end.
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            stream = copy
        parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        column = _image_column(parquet.schema_arrow, file)
        if not column:
            return
        features = _features(parquet.schema_arrow)
        names = {
            name: dict(enumerate(kind["names"]))
            for name, kind in features.items()
            if isinstance(kind.get("names"), list)
        }
        records = (record for batch in parquet.iter_batches(batch_size=32) for record in batch.to_pylist())
        for row, record in enumerate(records):
            cell = record.pop(column)
            data, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
            record |= {name: classes.get(record[name]) for name, classes in names.items() if name in record}
            id = f"{file.name}/{row:07}" + (f"/{path.rpartition('/')[2]}" if path else "")
            if record.get("id") is not None:
                id = str(record["id"])
            lacking = "the row has no image bytes" + (", only a path; list the paths in a table" if path else "")
            yield Picture(id, lacking if data is None else data, plain_fields(record))
