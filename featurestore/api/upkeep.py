"""`verify`, `compact` and `sync`: looking after a store, and sharing it."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import timedelta

from featurestore.errors import FeaturestoreError, UsageError
from featurestore.progress import progress_bar
from featurestore.results import Result
from featurestore.store import compaction, syncing, verification
from featurestore.store.keys import KINDS
from featurestore.store.store import StoreLike, as_store
from featurestore.store.verification import Problem

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


@dataclass(frozen=True)
class Verified(Result):
    """After mending, `problems` holds what an embed, import or sync must still fill in."""

    ok: bool
    problems: list[Problem]
    mended: list[Problem]


@dataclass(frozen=True)
class Compacted(Result):
    merged_segments: int
    pruned_vectors: int
    pruned_objects: int
    dry_run: bool


@dataclass(frozen=True)
class Synced(Result):
    datasets: list[str]
    vectors: int
    texts: int
    versions: int
    conflicts: list[str]


def verify(store: StoreLike, *, mend: bool = False) -> Verified:
    """Read everything, and name whatever is missing, altered or misplaced."""
    store = as_store(store).without_downloads()
    found = problems = verification.find_damage(store)
    if mend and found:
        with store.writing():
            verification.mend(store, found)
        problems = verification.find_damage(store.without_downloads())
    return Verified(not problems, problems, [problem for problem in found if problem not in problems])


def compact(
    store: StoreLike, *, prune: bool = False, grace: str | timedelta = "7d", dry_run: bool = False
) -> Compacted:
    """Merge small segments. With `prune`, also delete what no version needs and is older than `grace`."""
    if isinstance(grace, str):
        if not (match := re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([smhd])|0", grace.strip())):
            raise UsageError(f"--grace takes a time such as 7d, 12h, 30m or 0, not {grace}.")
        grace = timedelta(seconds=float(match[1] or 0) * _SECONDS[match[2] or "s"])
    store = as_store(store)
    with nullcontext() if dry_run else store.writing():
        # Pruning goes first, since a merged segment is new and so would start its grace period again.
        pruned = compaction.prune(store, grace, dry_run=dry_run) if prune else compaction.Pruned()
        merged = sum(compaction.merge(store.cache(kind), dry_run=dry_run) for kind in KINDS)
    return Compacted(merged, pruned.vectors, len(pruned.objects), dry_run)


def sync(source: StoreLike, target: StoreLike, names: Sequence[str] = ()) -> Synced:
    """Copy all datasets or the named ones, with their histories, the cached texts and the set-ups."""
    source, target = as_store(source), as_store(target, new=True)
    names = [names] if isinstance(names, str) else names
    histories = [source.versions.history(name) for name in names or source.versions.names()]
    own = {name.lower(): name for name in target.versions.names()}
    for history in histories:
        if not history.versions:
            source.versions.resolve(history.name)
        if own.get(history.name.lower(), history.name) != history.name:
            raise FeaturestoreError(
                f"{target.address} has a dataset whose name differs from {history.name} by case alone."
            )
    with target.writing(), progress_bar(None, "vectors") as bar:
        syncing.match_encoders(source, target)
        texts = syncing.copy_vectors(source, target, "texts", None, bar.update)
        copied = [syncing.copy_dataset(source, target, history, bar.update) for history in histories]
        syncing.copy_setups(source, target, names := [history.name for history in histories])
    conflicts = [name for name in names if target.versions.history(name).forked]
    return Synced(list(names), sum(c[0] for c in copied), texts, sum(c[1] for c in copied), conflicts)
