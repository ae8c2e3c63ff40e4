"""A dataset's history: immutable versions, each named by a hash of its content and its parents."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Annotated, Literal

import msgspec

from featurestore.errors import DamagedError, FeaturestoreError, listing, suggestion
from featurestore.store.records import NAME, Checksum, Records, check_name, decode

VERSION = r"[0-9a-f]{16}"


class Failure(msgspec.Struct, frozen=True, order=True):
    id: str
    reason: str


class Content(msgspec.Struct, frozen=True):
    """What a version holds. Without a kind, it records the dataset's removal."""

    kind: Literal["images", "imported"] | None = None
    rows: Annotated[int, msgspec.Meta(ge=0)] = 0
    columns: tuple[str, ...] = ()
    parts: tuple[Checksum, ...] = ()
    failed: Checksum | None = None
    layout: str | None = None
    """How paths become columns, so that files added later get theirs. Empty for none, None for the default."""


class Version(msgspec.Struct, frozen=True):
    dataset: str
    parents: tuple[Annotated[str, msgspec.Meta(pattern=rf"^{VERSION}\Z")], ...]
    content: Content
    created: Annotated[datetime, msgspec.Meta(tz=True)]
    adds_only: bool = False

    @property
    def id(self) -> str:
        """The time is left out, so two people who make the same change make the same version."""
        return hashlib.sha256(msgspec.json.encode([self.dataset, self.parents, self.content])).hexdigest()[:16]

    @property
    def path(self) -> str:
        return version_path(self.dataset, self.id)

    @property
    def removed(self) -> bool:
        return self.content.kind is None

    @property
    def reference(self) -> str:
        return f"{self.dataset}@{self.id}"


def version_path(dataset: str, version: str) -> str:
    return f"versions/{dataset}/{version}.json"


@dataclass(frozen=True)
class History:
    name: str
    versions: dict[str, Version]

    @cached_property
    def heads(self) -> list[Version]:
        """The versions that no other follows."""
        followed = {parent for version in self.versions.values() for parent in version.parents}
        return [version for id, version in sorted(self.versions.items()) if id not in followed]

    @property
    def forked(self) -> bool:
        return len({head.content for head in self.heads}) > 1

    @property
    def exists(self) -> bool:
        return any(not head.removed for head in self.heads)

    def current(self) -> Version | None:
        """The newest version, or None if the dataset never existed or is removed."""
        if self.forked:
            sides = ", ".join(
                f"{head.reference} ({'removed' if head.removed else f'{head.content.rows:,} rows'})"
                for head in self.heads
            )
            raise FeaturestoreError(
                f"Dataset {self.name} was changed in different ways at once: {sides}. Read one by its full "
                f"name, or choose with `featurestore settle STORE {self.name}@VERSION`."
            )
        return self.heads[0] if self.exists else None

    def live(self, *, removed_after: datetime | None = None) -> list[Version]:
        """Versions whose data is kept: all but those behind a removal, unless that is more recent."""
        found: dict[str, Version] = {}
        pending = [head.id for head in self.heads]
        while pending:
            if (id := pending.pop()) in found or id not in self.versions:
                continue
            found[id] = version = self.versions[id]
            if not version.removed or (removed_after and version.created > removed_after):
                pending += version.parents
        return [version for version in found.values() if not version.removed]

    def diverged(self) -> list[Version]:
        """The versions that lead to some heads but not to all."""
        lines = []
        for head in self.heads:
            line, pending = set(), [head.id]
            while pending:
                if (id := pending.pop()) not in line and id in self.versions:
                    line.add(id)
                    pending += self.versions[id].parents
            lines.append(line)
        return [self.versions[id] for id in set.union(*lines) - set.intersection(*lines)]

    def oldest_first(self) -> list[Version]:
        """Parents before children, whatever the writers' clocks said."""
        by_time = sorted(self.versions.items(), key=lambda item: item[1].created)
        order = TopologicalSorter({id: version.parents for id, version in by_time}).static_order()
        return [self.versions[id] for id in order if id in self.versions]


class Versions:
    def __init__(self, records: Records) -> None:
        self.records = records

    def names(self) -> list[str]:
        """Every dataset that has a history, removed ones too."""
        return sorted({path.split("/")[0] for path in self.records.names("versions/", f"{NAME}/{VERSION}")})

    def ids(self, name: str) -> list[str]:
        return self.records.names(f"versions/{check_name(name, 'dataset')}/", VERSION)

    def read(self, name: str, id: str) -> Version:
        version = self.records.read(version_path(name, id), Version)
        if version.path != version_path(name, id):
            raise DamagedError(version_path(name, id), "is not the version that its name says")
        return version

    def history(self, name: str) -> History:
        versions = self.records.each(lambda id: self.read(name, id), self.ids(name))
        return History(name, {version.id: version for version in versions})

    def resolve(self, reference: str, *, removal: bool = False) -> Version:
        """The version that NAME or NAME@VERSION means. The first few digits of a version are enough."""
        name, at, start = reference.partition("@")
        if not (ids := self.ids(name)):
            known = [other for other in self.names() if self.history(other).exists]
            raise FeaturestoreError(
                f"{self.records.objects.address} has no dataset called {name}. {suggestion(name, known)}"
            )
        version: Version | None
        if at:
            matches = [id for id in ids if start and id.startswith(start)]
            if len(matches) != 1:
                raise FeaturestoreError(
                    f"{reference} names {len(matches)} versions, not one. Choose from: {listing(ids)}."
                )
            version = self.read(name, matches[0])
        else:
            version = self.history(name).current()
        if version is None or (version.removed and not removal):
            raise FeaturestoreError(
                f"Dataset {reference} was removed. `featurestore versions STORE {name}` lists its history."
            )
        return version

    def commit(self, name: str, content: Content, parents: Iterable[Version], *, adds_only: bool = False) -> Version:
        """Publish content whose data is already in the store. No change makes no version."""
        followed = {parent.id: parent for parent in parents}
        if followed and all(parent.content == content for parent in followed.values()):
            return followed[min(followed)]
        version = Version(check_name(name, "dataset"), tuple(sorted(followed)), content, datetime.now(UTC), adds_only)
        self.records.write(version.path, version)
        return version

    def failures(self, version: Version) -> list[Failure]:
        if not (name := version.content.failed):
            return []
        path = f"datasets/{version.dataset}/failed/{name}.json"
        return decode(path, self.records.blob(path, name), list[Failure])
