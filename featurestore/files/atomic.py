"""Files that appear whole or not at all, and survive a power cut once they have appeared."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def flush(path: Path) -> None:
    """Push a file, or a folder's entries, to the disk."""
    if path.is_dir():
        # Windows and some network file systems can't flush a folder.
        with suppress(OSError):
            _fsync(path, os.O_RDONLY)
    else:
        _fsync(path, os.O_RDWR)


def _fsync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        flush(folder.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name for a file or folder, which becomes `path` if the block succeeds."""
    make_folder(path.parent)
    draft = path.with_name(f".{path.name[:64]}.{secrets.token_hex(6)}.tmp")
    try:
        yield draft
        flush(draft)
        if path.is_file() and draft.is_file():
            shutil.copymode(path, draft)
        draft.replace(path)
        flush(path.parent)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename, error.filename2 = str(path), None
        raise
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        elif draft.exists():
            draft.unlink()


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)
