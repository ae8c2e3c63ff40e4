"""`verify`, `compact` and `sync`: looking after a store, and sharing it."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import timedelta

from featurestore.errors import UsageError
from featurestore.keys import KINDS
from featurestore.notices import with_notices
from featurestore.plumbing.progress import progress_bar
from featurestore.results import Result
from featurestore.store import compaction, mending, pruning, syncing, verification
from featurestore.store.store import Store, StoreLike, as_store
from featurestore.store.syncing import Synced
from featurestore.store.verification import Problem

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


@dataclass(frozen=True)
class StoreCheck(Result):
    """After mending, `problems` holds what an embed, import or sync must still fill in, and `lost` what is gone."""

    listed = "problems"

    ok: bool
    problems: list[Problem]
    mended: list[Problem]
    lost: list[Problem]


@dataclass(frozen=True)
class Compacted(Result):
    merged_segments: int
    pruned_vectors: int
    pruned_objects: int
    dry_run: bool


@with_notices
def verify(store: StoreLike, *, mend: bool = False) -> StoreCheck:
    """Read everything, and name whatever is missing, altered or misplaced."""
    opened = store if isinstance(store, Store) else Store(store)
    opened = opened.afresh()
    if not mend:
        problems = verification.find_damage(as_store(opened))
        return StoreCheck(not problems, problems, [], [])
    result = mending.mend(opened)
    return StoreCheck(not result.left and not result.lost, result.left, result.mended, result.lost)


def _parse_grace(text: str) -> timedelta:
    if text.strip() == "0":
        return timedelta()
    match = re.fullmatch(r"(?P<count>\d{1,5}(?:\.\d+)?) ?(?P<unit>[smhd])", text.strip())
    if not match:
        raise UsageError(f"--grace takes a time such as 7d, 12h, 30m or 0, not {text}.")
    return timedelta(seconds=float(match["count"]) * _SECONDS[match["unit"]])


@with_notices
def compact(
    store: StoreLike,
    *,
    prune: bool = False,
    grace: str | timedelta = "7d",
    quarantine: bool = False,
    dry_run: bool = False,
) -> Compacted:
    """Merge small segments. With `prune`, also delete what no version needs and is older than `grace`.

    `quarantine` gives up the damaged objects that were set aside, and the data that is kept for their sake.
    """
    if quarantine and not prune:
        raise UsageError("--quarantine goes with --prune.")
    if isinstance(grace, str):
        grace = _parse_grace(grace)
    store = as_store(store)
    with nullcontext() if dry_run else store.writing():
        # Pruning goes first, since a merged segment is new and so would start its grace period again.
        pruned = pruning.prune(store, grace, quarantine=quarantine, dry_run=dry_run) if prune else pruning.Pruned()
        merged = sum(compaction.merge(store.cache(kind), dry_run=dry_run) for kind in KINDS)
    return Compacted(merged, pruned.vectors, len(pruned.objects), dry_run)


@with_notices
def sync(source: StoreLike, target: StoreLike, names: Sequence[str] = (), *, history: bool = False) -> Synced:
    """Copy the whole store, or the named datasets with their own texts and set-ups.

    A named dataset travels without the earlier versions that have rows which it has since lost, unless `history`.
    """
    source, target = as_store(source), as_store(target, new=True)
    names = [names] if isinstance(names, str) else names
    with target.writing(), progress_bar(None, "vectors") as bar:
        return syncing.sync(source, target, names, history=history, on_copied=bar.update)
