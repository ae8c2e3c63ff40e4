"""Reading and writing the records of versions."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from featurestore.errors import DamagedError
from featurestore.images.failures import Failure
from featurestore.plumbing.objects import Entry
from featurestore.plumbing.sealing import MissingError, decode
from featurestore.store.history import VERSION, Content, History, Version, failed_path, version_path
from featurestore.store.records import NAME, Records, check_name

_PATH = re.compile(rf"versions/({NAME})/({VERSION})\.json")


def new_version(
    name: str, content: Content, parents: Iterable[Version], *, adds_only: bool = False, dropped: tuple[str, ...] = ()
) -> Version:
    ids = tuple(sorted({parent.id for parent in parents}))
    return Version(check_name(name, "dataset"), ids, content, datetime.now(UTC), adds_only, dropped)


def _without_unfinished(versions: dict[str, Version]) -> dict[str, Version]:
    """A withheld version counts only once a later one has arrived, so a broken-off sync leaves the newest whole."""
    children = Counter(parent for version in versions.values() for parent in version.parents)
    pending = list(versions)
    while pending:
        id = pending.pop()
        if id in versions and not children[id] and versions[id].absent == "withheld":
            parents = versions.pop(id).parents
            children.subtract(parents)
            pending += parents
    return versions


class Versions:
    def __init__(self, records: Records) -> None:
        self.records = records
        self._known: dict[str, tuple[Entry, Version]] = {}

    def _listed(self, folder: str) -> dict[str, dict[str, Entry]]:
        found: dict[str, dict[str, Entry]] = {}
        for path, entry in self.records.objects.list(folder).items():
            if match := _PATH.fullmatch(path):
                found.setdefault(match[1], {})[match[2]] = entry
            elif re.fullmatch(f"versions/{NAME}", path):
                self.records.objects.list(f"{path}/")  # A link in place of a dataset's history is refused here.
        return dict(sorted(found.items()))

    def names(self) -> list[str]:
        """Every dataset that has a history, removed ones too."""
        return list(self._listed("versions/"))

    def read(self, name: str, id: str) -> Version:
        version = self.records.read(version_path(name, id), Version)
        if version.path != version_path(name, id):
            raise DamagedError(version_path(name, id), "is not the version that its name says")
        return version

    def _history(self, name: str, entries: dict[str, Entry], *, lenient: bool) -> History:
        def read(id: str) -> None:
            try:
                self._known[version_path(name, id)] = (entries[id], self.read(name, id))
            except DamagedError:
                self._known.pop(version_path(name, id), None)
                if not lenient:
                    raise

        def known(id: str) -> Version | None:
            entry, version = self._known.get(version_path(name, id), (None, None))
            return version if entry == entries[id] else None

        self.records.each(read, [id for id in entries if not known(id)])
        found = {id: known(id) for id in entries}
        versions = {id: version for id, version in found.items() if version}
        arrived = {id: entry.modified for id, entry in entries.items()}
        # A listing that is made while others write can show a version and miss its parent.
        unlisted = History(name, versions).missing_parents - entries.keys()
        while unlisted:
            id = unlisted.pop()
            with suppress(DamagedError if lenient else MissingError):
                versions[id], arrived[id] = self.read(name, id), float("inf")
                unlisted |= set(versions[id].parents) - arrived.keys()
        return History(name, _without_unfinished(versions), arrived)

    def history(self, name: str, *, lenient: bool = False) -> History:
        """If `lenient`, damaged records are left out."""
        entries = self._listed(f"versions/{check_name(name, 'dataset')}/").get(name, {})
        return self._history(name, entries, lenient=lenient)

    def histories(self, *, lenient: bool = False) -> list[History]:
        listed = self._listed("versions/")
        return [self._history(name, entries, lenient=lenient) for name, entries in listed.items()]

    def put(self, version: Version) -> Version:
        """Publish a version whose data is already in the store."""
        self.records.binding.upgrade()
        self.records.write(version.path, version)
        self._known.pop(version.path, None)
        return version

    def commit(self, name: str, content: Content, parents: list[Version], *, restores: str | None = None) -> Version:
        """No change makes no version."""
        if parents and all(parent.content == content for parent in parents):
            return parents[0]
        return self.put(msgspec.structs.replace(new_version(name, content, parents), restores=restores))


def read_failures(records: Records, version: Version) -> list[Failure]:
    if not version.content.failed:
        return []
    path = failed_path(version.dataset, version.content.failed)
    return decode(path, records.blob(path, version.content.failed), list[Failure])
