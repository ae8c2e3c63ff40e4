"""Files that appear whole or not at all, and survive a power cut once they have appeared."""

import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from featurestore.plumbing.sealing import checksum

_LONGEST_STEM = 48  # Characters, of up to four bytes each.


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


class Permissions(NamedTuple):
    """What new files and folders get, in place of what the writer's umask and group would give them."""

    file_mode: int
    folder_mode: int
    group: int

    @classmethod
    def of(cls, file: Path, folder: Path | None = None) -> "Permissions":
        status = file.stat()
        file_mode = status.st_mode & 0o666 | 0o600
        searchable = file_mode | (file_mode & 0o444) >> 2  # Whoever may read the files may search the folders.
        folder_mode = (stat.S_IMODE(folder.stat().st_mode) | 0o700) if folder else searchable
        return cls(file_mode, folder_mode, status.st_gid)

    def apply(self, path: Path) -> None:
        """As far as the file system allows, and the writer is in the group."""
        status = path.stat()
        if status.st_gid != self.group:
            with suppress(OSError):
                shutil.chown(path, group=self.group)
        mode = self.folder_mode if stat.S_ISDIR(status.st_mode) else self.file_mode
        if stat.S_IMODE(status.st_mode) != mode:
            with suppress(OSError):
                path.chmod(mode)


def make_folder(folder: Path, permissions: Permissions | None = None) -> None:
    if not folder.is_dir():
        make_folder(folder.parent, permissions)
        folder.mkdir(exist_ok=True)
        if permissions:
            permissions.apply(folder)
        flush(folder.parent)


def _draft_prefix(path: Path) -> str:
    """A long name would leave no room for the rest. Its hash keeps it apart from others that begin alike."""
    if len(path.name) <= _LONGEST_STEM:
        return f".{path.name}."
    return f".{path.name[:_LONGEST_STEM]}-{checksum(os.fsencode(path.name))[:8]}."


def remove_drafts(path: Path) -> None:
    """Those that killed writers of a file have left. No other writer of it may be at work."""
    for draft in path.parent.glob(".*.tmp"):
        if re.fullmatch(rf"{re.escape(_draft_prefix(path))}[0-9a-f]{{12}}\.tmp", draft.name):
            draft.unlink()


@contextmanager
def replacing(path: Path, permissions: Permissions | None = None) -> Iterator[Path]:
    """A temporary name for a file or folder, which becomes `path` if the block succeeds."""
    make_folder(path.parent, permissions)
    draft = path.with_name(f"{_draft_prefix(path)}{secrets.token_hex(6)}.tmp")
    try:
        yield draft
        flush(draft)
        if permissions:
            permissions.apply(draft)
        elif path.is_file() and draft.is_file():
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


def write_bytes(path: Path, data: bytes, permissions: Permissions | None = None) -> None:
    with replacing(path, permissions) as draft:
        draft.write_bytes(data)
