"""Streaming the images inside WebDataset tar shards and Parquet files."""

import json
import lzma
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from featurestore import limits
from featurestore.errors import FeaturestoreError
from featurestore.images.files import SourceFile, is_hidden, is_image, open_stream, printable, read_image_bytes
from featurestore.plumbing.objects import UnavailableError
from featurestore.tables.table import heading

_SIDECARS = {"cls": "label", "txt": "caption", "json": None}


class Picture(NamedTuple):
    """An image's bytes, or the reason why there are none."""

    id: str
    data: bytes | str
    columns: Mapping[str, str] = {}


def read_pictures(file: SourceFile) -> Iterator[Picture]:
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
            yield from (_in_parquet if file.name.lower().endswith(".parquet") else _in_tar)(file, stream)
    except (tarfile.TarError, pa.ArrowException, OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise FeaturestoreError(
            f"The shard {file.location} can't be read ({error}). Fetch it again, or pass it over with --exclude."
        ) from error


def _columns(record: Mapping[str, Any]) -> dict[str, str]:
    return {
        printable(heading(name)): printable(str(value))
        for name, value in record.items()
        if isinstance(value, str | int | float) and heading(name) not in ("id", "key", "")
    }


class _WholeHeader(tarfile.TarInfo):
    """tarfile takes a missing or broken header for the archive's end, which would lose rows unseen."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(f"it is cut short or damaged: {error}") from error


def _in_tar(file: SourceFile, stream: BinaryIO) -> Iterator[Picture]:
    """Neighbouring members whose names agree up to the first dot are one sample, as in WebDataset."""
    sample, images, columns = "", list[tuple[str, bytes | str]](), dict[str, str]()
    with tarfile.open(fileobj=stream, mode="r|*", tarinfo=_WholeHeader) as archive:
        for member in archive:
            name = printable(member.name).removeprefix("./")
            if member.isdir() or is_hidden(name):
                continue
            folder, _, base = name.rpartition("/")
            stem, _, suffix = base.partition(".")
            if sample != f"{folder}/{stem}" or len(images) >= 16:
                yield from (Picture(f"{file.name}/{id}", data, columns) for id, data in images)
                sample, images, columns = f"{folder}/{stem}", [], {}
            content = archive.extractfile(member) if member.isfile() else None
            if is_image(name):
                if member.size > limits.IMAGE_BYTES:
                    images.append((name, f"it has more bytes than the limit of {limits.IMAGE_BYTES:,}"))
                else:
                    images.append((name, content.read() if content else "a link in an archive isn't followed"))
            elif content and suffix in _SIDECARS and member.size <= limits.CELL_CHARACTERS:
                with suppress(ValueError, AttributeError, RecursionError):
                    text = content.read().decode("utf-8-sig").strip()
                    columns |= _columns({column: text} if (column := _SIDECARS[suffix]) else json.loads(text))
    yield from (Picture(f"{file.name}/{id}", data, columns) for id, data in images)


def _image_column(schema: pa.Schema) -> str | None:
    def holds_bytes(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return any(part.name == "bytes" and holds_bytes(part.type) for part in kind)
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    names = [column.name for column in schema if holds_bytes(column.type)]
    return min(names, key=lambda name: name.lower() not in ("image", "img", "jpg"), default=None)


def image_column(file: Path) -> str | None:
    try:
        return _image_column(pq.read_schema(file))
    except (pa.ArrowException, OSError) as error:
        raise FeaturestoreError(f"{file} can't be read as Parquet: {error}") from error


def _class_names(schema: pa.Schema) -> dict[str, dict[int, str]]:
    """The names that Hugging Face keeps for class numbers."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: dict(enumerate(kind["names"])) for name, kind in features.items() if "names" in kind}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def _in_parquet(file: SourceFile, stream: BinaryIO) -> Iterator[Picture]:
    with ExitStack() as stack:
        if file.location.startswith("s3://"):  # Parquet is read from its end.
            shutil.copyfileobj(stream, copy := stack.enter_context(tempfile.TemporaryFile()))
            stream = copy
        parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        if not (column := _image_column(parquet.schema_arrow)):
            return
        names = _class_names(parquet.schema_arrow)
        records = (record for batch in parquet.iter_batches(batch_size=32) for record in batch.to_pylist())
        for row, record in enumerate(records):
            cell = record.pop(column)
            data, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
            record |= {name: classes.get(record[name]) for name, classes in names.items() if name in record}
            id = f"{file.name}/{row:07}" + (f"/{path.rpartition('/')[2]}" if path else "")
            if record.get("id") is not None:
                id = str(record["id"])
            yield Picture(id, "the row has no image bytes" if data is None else data, _columns(record))
