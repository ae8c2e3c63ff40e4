"""A store's objects as files. Links are refused, so that a store from elsewhere can't reach outside itself."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from featurestore import limits
from featurestore.errors import DamagedError, FeaturestoreError
from featurestore.plumbing import atomic
from featurestore.plumbing.atomic import Permissions
from featurestore.plumbing.objects import DECLARATION, NO_PERMISSION, Entry, NotWritableError, Unstaged


class Folder(Unstaged):
    remote = False

    def __init__(self, address: str | Path, *, permissions: Permissions | None = None) -> None:
        self.address = str(address)
        self.root = Path(address).expanduser().resolve()
        self._given_permissions = permissions
        if self.root.is_file():
            raise FeaturestoreError(
                f"{address} is a file, not a store. To make a store from vectors, use `featurestore import`."
            )

    def _check_no_link(self, path: str) -> None:
        file = self.root / path
        if Path(os.path.realpath(file)) != file:
            raise FeaturestoreError(
                f"{path} in {self.address} leads through a link, which a store may not hold. "
                "Replace the link with a copy if you trust its target."
            )

    def _file(self, path: str) -> Path:
        self._check_no_link(path)
        return self.root / path

    def _permissions(self) -> Permissions | None:
        """Those of the store's first file, whatever this writer's umask is."""
        first = self.root / DECLARATION
        if self._given_permissions or not first.exists():
            return self._given_permissions
        return Permissions.of(first, first.parent)

    def read(self, path: str) -> bytes:
        file = self._file(path)
        try:
            status = file.stat()
        except NotADirectoryError:
            raise FileNotFoundError(path) from None
        if not stat.S_ISREG(status.st_mode) or status.st_size > limits.STORE_OBJECT_BYTES:
            raise DamagedError(path, "is not a plain file of a size that a store writes")
        return file.read_bytes()

    def list(self, folder: str) -> dict[str, Entry]:
        """A link is listed like a file and not followed, since it may be among the user's own files."""
        self._check_no_link(folder)
        found: dict[str, Entry] = {}
        pending = [folder]
        while pending:
            below = pending.pop()
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.root / below) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(f"{below}{entry.name}/")
                        continue
                    with suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        found[below + entry.name] = Entry(status.st_size, status.st_mtime)
        return found

    @contextmanager
    def _permitted(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in NO_PERMISSION:
                raise NotWritableError(
                    f"You may not write to {self.address}. Ask for access, or sync it to a store of your own."
                ) from error
            raise

    def write(self, path: str, data: bytes) -> None:
        with self._permitted():
            atomic.write_bytes(self._file(path), data, self._permissions())

    def create(self, path: str, data: bytes) -> None:
        # Renaming onto a folder that has a file fails everywhere, also where hard links don't exist.
        file, permissions = self._file(path), self._permissions()
        try:
            with self._permitted(), atomic.replacing(file.parent, permissions) as draft:
                atomic.write_bytes(draft / file.name, data, permissions)
        except OSError:
            if not file.exists():
                raise

    def delete(self, path: str) -> None:
        file = self._file(path)
        with self._permitted():
            file.unlink(missing_ok=True)
        # Folders that several writers share stay, since one of them may be about to write there.
        with suppress(OSError):
            for parent in file.parents[: max(0, path.count("/") - 2)]:
                parent.rmdir()

    def now(self) -> float:
        with self._permitted(), tempfile.TemporaryFile(dir=self.root, prefix=".") as probe:
            return os.fstat(probe.fileno()).st_mtime
