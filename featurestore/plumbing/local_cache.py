"""This machine's own cache: copies of remote objects, and the hashes of files that it has seen."""

import hashlib
import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

from featurestore import limits
from featurestore.errors import UsageError
from featurestore.plumbing import atomic
from featurestore.plumbing.sealing import HASH

_SETTLE_NS = 2_000_000_000


def file_stamp(status: os.stat_result) -> str | None:
    """A file's bytes are the same for as long as this is. None promises nothing."""
    # A file changed just now could change again within the clock's resolution. Windows has no change time.
    if os.name == "nt" or time.time_ns() - status.st_ctime_ns < _SETTLE_NS:
        return None
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _file(root: str, kind: str, name: str) -> Path:
    folder = Path(root, kind)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder / hashlib.sha256(os.fsencode(name)).hexdigest()[:32]


def cache_file(kind: str, name: str) -> Path:
    """Where to keep something, in a folder that only this user can read. Raises OSError if there is none."""
    return _file(os.environ.get("FEATURESTORE_CACHE") or platformdirs.user_cache_dir("featurestore"), kind, name)


def state_file(kind: str, name: str) -> Path:
    """The same for what can't be made again, and so must outlive a cleaning of caches."""
    return _file(os.environ.get("FEATURESTORE_STATE") or platformdirs.user_state_dir("featurestore"), kind, name)


class Downloads:
    """Bounded in size; the least recently used copies go first. A failure here only costs a download."""

    def __init__(self) -> None:
        setting = os.environ.get("FEATURESTORE_CACHE_BYTES", str(limits.LOCAL_CACHE_BYTES))
        if not setting.isdecimal():
            raise UsageError(f"FEATURESTORE_CACHE_BYTES is {setting!r}. Set it to a number of bytes.")
        self._limit = int(setting)
        self._room = 0
        self._lock = threading.Lock()

    def get(self, name: str) -> bytes | None:
        with suppress(OSError):
            file = cache_file("downloads", name)
            os.utime(file)
            return file.read_bytes()
        return None

    def put(self, name: str, data: bytes) -> None:
        if len(data) > self._limit:
            return
        with suppress(OSError):
            file = cache_file("downloads", name)
            atomic.write_bytes(file, data)
            with self._lock:
                self._room -= len(data)
                if self._room < 0:
                    self._room = self._evict(file.parent)

    def _evict(self, folder: Path) -> int:
        """Make a tenth of the limit free, and say how much may be written before the next look."""
        files = []
        for file in folder.iterdir():
            if not re.fullmatch(HASH, file.name):
                continue
            with suppress(FileNotFoundError):
                status = file.stat()
                files.append((status.st_mtime_ns, status.st_size, file))
        used, room = sum(size for _, size, _ in files), self._limit // 10
        for _, size, file in sorted(files):
            if used + room <= self._limit:
                break
            file.unlink(missing_ok=True)
            used -= size
        return room
