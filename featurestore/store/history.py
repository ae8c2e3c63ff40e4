"""A dataset's history: immutable versions, each named by a hash of its content and its parents."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Literal

import msgspec

from featurestore.errors import DamagedError, FeaturestoreError
from featurestore.plumbing.sealing import Checksum

VERSION = r"[0-9a-f]{16}"
VersionId = Annotated[str, msgspec.Meta(pattern=rf"^{VERSION}\Z")]
DERIVATION = ("BOX", "DECODING", "FILE")
"""Columns that say how a row's key came about, if not from a file's bytes alone. Users' are never upper-case."""


class Content(msgspec.Struct, frozen=True):
    """What a version holds. Without a kind, it records the dataset's removal."""

    kind: Literal["images", "imported"] | None = None
    rows: Annotated[int, msgspec.Meta(ge=0)] = 0
    columns: tuple[str, ...] = ()
    parts: tuple[Checksum, ...] = ()
    failed: Checksum | None = None
    layout: str | None = None
    """How paths become columns, so that files added later get theirs. Empty for none, None for the default."""

    @property
    def user_columns(self) -> tuple[str, ...]:
        return tuple(name for name in self.columns if name not in DERIVATION)


class Version(msgspec.Struct, frozen=True, omit_defaults=True):
    dataset: str
    parents: tuple[VersionId, ...]
    content: Content
    created: Annotated[datetime, msgspec.Meta(tz=True)]
    adds_only: bool = False
    dropped: tuple[str, ...] = ()
    """Columns that were dropped here, and so aren't inherited from further back."""
    restores: VersionId | None = None
    """The version that `settle` went back to. Nothing is inherited from those that it undid."""
    absent: Literal["withheld", "lost"] | None = None
    """Why this store may lack some of the version's data: `sync` left it out, or `verify --mend` found it lost."""
    stands_for: VersionId | None = None
    """The id of a version whose record was ruined, and whose place in the history this one keeps."""

    @property
    def id(self) -> str:
        """The time is left out, so two people who make the same change make the same version."""
        if self.stands_for:
            return self.stands_for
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

    @property
    def part_paths(self) -> list[str]:
        return [part_path(self.dataset, part) for part in self.content.parts]

    @property
    def parts_by_path(self) -> dict[str, str]:
        return dict(zip(self.part_paths, self.content.parts, strict=True))

    @property
    def blob_paths(self) -> list[str]:
        failed = [failed_path(self.dataset, self.content.failed)] if self.content.failed else []
        return self.part_paths + failed


def of_kind(versions: Iterable[Version], kind: str) -> list[Version]:
    return [version for version in versions if version.content.kind == kind]


def version_path(dataset: str, version: str) -> str:
    return f"versions/{dataset}/{version}.json"


def part_path(dataset: str, part: str) -> str:
    return f"datasets/{dataset}/rows/{part}.parquet"


def failed_path(dataset: str, name: str) -> str:
    return f"datasets/{dataset}/failed/{name}.json"


@dataclass(frozen=True)
class History:
    """`arrived` says when each version reached this store, by the store's clock."""

    name: str
    versions: dict[str, Version]
    arrived: Mapping[str, float] = field(default_factory=dict)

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

    @property
    def missing_parents(self) -> set[str]:
        return {parent for version in self.versions.values() for parent in version.parents} - self.versions.keys()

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

    def live(self, *, removed_after: float | None = None) -> list[Version]:
        """Versions whose data is kept, newest first: all but those behind a removal, unless that arrived later."""
        reached = {head.id for head in self.heads}
        found = []
        for id in reversed(self._order):
            version = self.versions[id]
            if id not in reached:
                continue
            if not version.removed:
                found.append(version)
            if not version.removed or (removed_after is not None and self.arrived[id] > removed_after):
                reached.update(version.parents)
        return found

    def ancestors(self, id: str) -> set[str]:
        """A version's id, and those of all that lead to it."""
        line, pending = set(), [id]
        while pending:
            id = pending.pop()
            if id not in line:
                line.add(id)
                pending += self.versions[id].parents if id in self.versions else ()
        return line

    def diverged(self) -> list[Version]:
        """The versions that lead to some heads but not to all."""
        lines = [self.ancestors(head.id) for head in self.heads]
        return [self.versions[id] for id in set.union(*lines) - set.intersection(*lines) if id in self.versions]

    @cached_property
    def _order(self) -> list[str]:
        by_time = sorted(self.versions.items(), key=lambda item: item[1].created)
        try:
            order = list(TopologicalSorter({id: version.parents for id, version in by_time}).static_order())
        except CycleError:
            raise DamagedError(f"versions/{self.name}/", "holds versions that follow each other in a circle") from None
        return [id for id in order if id in self.versions]

    def oldest_first(self) -> list[Version]:
        """Parents before children, whatever the writers' clocks said."""
        return [self.versions[id] for id in self._order]

    @cached_property
    def _owners(self) -> dict[str, str]:
        owners: dict[str, str] = {}
        for id in self._order:
            version = self.versions[id]
            inherited = max((owners[parent] for parent in version.parents if parent in owners), default=self.name)
            owners[id] = version.reference if version.removed else inherited
        return owners

    def owner(self, version: Version) -> str:
        """Whose the texts and set-ups are that are made for a version. A name that is used again is a new owner."""
        return self._owners.get(version.id) or self._owners[version.parents[0]]

    def live_owners(self) -> set[str]:
        """With the owners from before a removal that `settle` has undone."""
        contents = {version.content for version in self.live()}
        return {self._owners[id] for id, version in self.versions.items() if version.content in contents}
