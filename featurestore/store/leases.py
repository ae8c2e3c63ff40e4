"""Keeping a prune and writers apart. Writers never wait for each other, and readers take no lease.

A writer counts on data that no version lists yet, which is just what a prune deletes. So each puts a lease in the
store and then looks for the other's: whichever comes second sees the first. A lease that isn't renewed runs out.
"""

import os
import random
import re
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from featurestore.errors import FeaturestoreError
from featurestore.notices import notice
from featurestore.plumbing.objects import Objects
from featurestore.plumbing.sealing import checksum

LEASE = r"leases/(?P<role>write|prune)-(?P<machine>[0-9a-f]{12})-(?P<process>\d{1,9})-[0-9a-f]{12}"
LIFE_SECONDS = 60.0
_TRUSTED_SHARE = 0.8
"""Its holder gives a lease up after this share of its life, before anyone else takes it to have run out."""
_RENEWALS_A_LIFE = 6
_PRUNE_WAIT_SECONDS = 120
_QUIET_SECONDS = 3


@cache
def _machine() -> str:
    """The same for processes that see each other's numbers, so that a killed one holds nobody up."""
    try:
        known = Path("/proc/sys/kernel/random/boot_id").read_text() + str(Path("/proc/self/ns/pid").readlink())
    except OSError:
        return secrets.token_hex(6)
    return checksum(known.encode())[:12]


def _has_ended(lease: re.Match[str]) -> bool:
    process = int(lease["process"])
    if lease["machine"] != _machine() or process == os.getpid():
        return False
    try:
        os.kill(process, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False


class _Lease:
    def __init__(self, objects: Objects, role: str) -> None:
        self.objects = objects
        self.path = f"leases/{role}-{_machine()}-{os.getpid()}-{secrets.token_hex(6)}"
        self._renewed = time.time()  # Unlike the monotonic clock, this one runs while the machine sleeps.
        self._ended = threading.Event()

    @property
    def lapsed(self) -> bool:
        return time.time() - self._renewed > _TRUSTED_SHARE * LIFE_SECONDS

    def _renew(self) -> None:
        while not self._ended.wait(LIFE_SECONDS / _RENEWALS_A_LIFE) and not self.lapsed:
            with suppress(OSError, FeaturestoreError):
                started = time.time()
                self.objects.write(self.path, b"")
                if not self.lapsed:
                    self._renewed = started

    @contextmanager
    def held(self) -> Iterator[None]:
        self.objects.write(self.path, b"")
        renewing = threading.Thread(target=self._renew, daemon=True)
        renewing.start()
        try:
            yield
        finally:
            self._ended.set()
            renewing.join()
            with suppress(OSError, FeaturestoreError):
                self.objects.delete(self.path)


def is_live(objects: Objects, path: str, modified: float) -> bool:
    lease = re.fullmatch(LEASE, path)
    return lease is not None and not _has_ended(lease) and objects.now() - modified < LIFE_SECONDS


class Leases:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._thread = threading.local()

    def _others(self, role: str) -> bool:
        own = self._own()
        listed = self._objects.list("leases/")
        others = [path for path in listed if path.startswith(f"leases/{role}-") and not (own and own.path == path)]
        return any(is_live(self._objects, path, listed[path].modified) for path in others)

    def _own(self) -> _Lease | None:
        return getattr(self._thread, "lease", None)

    def check(self) -> None:
        """Call this before each step that counts on the lease."""
        own = self._own()
        if own and own.lapsed:
            raise FeaturestoreError(
                f"The command was cut off from {self._objects.address} for about a minute, so it stopped. Run it again."
            )

    @contextmanager
    def _taken(self, role: str) -> Iterator[None]:
        started, told = time.monotonic(), False
        try:
            while True:
                self._thread.lease = _Lease(self._objects, role)
                with self._thread.lease.held():
                    if not self._others("prune"):
                        yield
                        return
                time.sleep(random.uniform(0.05, 0.5))
                if not told and time.monotonic() - started > _QUIET_SECONDS:
                    notice(f"Waiting for a prune of {self._objects.address} to end.")
                    told = True
        finally:
            self._thread.lease = None

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Nothing that is in the store at the start of the block is pruned before its end. It may nest."""
        if self._own() or self._objects.one_writer:
            yield
            return
        with self._taken("write"):
            yield

    @contextmanager
    def pruning(self) -> Iterator[None]:
        """No writer is between finding data and listing it in a version, for the whole block."""
        if self._objects.one_writer:
            yield
            return
        with self._taken("prune"):
            deadline = time.monotonic() + _PRUNE_WAIT_SECONDS
            while self._others("write"):
                if time.monotonic() > deadline:
                    raise FeaturestoreError(
                        f"Another command is writing to {self._objects.address}. Prune again when it has ended."
                    )
                time.sleep(0.1)
            yield
