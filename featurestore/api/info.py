"""`info`: what a store holds. It reads only small records, so it is quick at any size."""

from dataclasses import dataclass
from datetime import datetime

from featurestore.encoders.identity import Identity
from featurestore.images.failures import Failure
from featurestore.keys import KINDS
from featurestore.results import Result
from featurestore.store import indexes, setups
from featurestore.store.history import Version
from featurestore.store.indexes import IndexRecord
from featurestore.store.references import joined_in_memory, resolve
from featurestore.store.store import Store, StoreLike, as_store
from featurestore.store.versions import read_failures


@dataclass(frozen=True)
class DatasetInfo:
    """`conflict` says that the dataset has several newest versions, each of which is listed."""

    name: str
    version: str
    created: datetime
    rows: int
    imported: bool
    columns: tuple[str, ...]
    failed: list[Failure]
    index: IndexRecord | None
    conflict: bool


@dataclass(frozen=True)
class CacheInfo:
    """`vectors` counts a key twice where two writers stored it, until a compaction."""

    vectors: int
    segments: int
    runtimes: list[dict[str, str]]


@dataclass(frozen=True)
class Info(Result):
    listed = "datasets"

    store: str
    format: int
    model: str
    precision: str
    width: int
    encoder: Identity | None
    cache: dict[str, CacheInfo]
    datasets: list[DatasetInfo]
    setups: list[str]


def _describe(store: Store, version: Version, *, conflict: bool) -> DatasetInfo:
    return DatasetInfo(
        name=version.dataset,
        version=version.id,
        created=version.created,
        rows=version.content.rows,
        imported=version.content.kind == "imported",
        columns=version.content.user_columns,
        failed=read_failures(store.records, version),
        index=indexes.read_record(store.records, version),
        conflict=conflict,
    )


def list_datasets(store: Store) -> list[DatasetInfo]:
    described = []
    for history in store.versions.histories():
        if not history.heads:
            continue
        joined = joined_in_memory(store, history)
        conflict = history.forked and not joined
        newest = history.heads if conflict else [joined or history.heads[0]]
        described += [_describe(store, version, conflict=conflict) for version in newest if not version.removed]
    return described


def info(store: StoreLike, name: str | None = None) -> Info:
    """The encoder, the cache, and every dataset or just the named one."""
    store = as_store(store)
    cache = {}
    for kind in KINDS:
        markers = [segment.marker for segment in store.cache(kind).segments()]
        runtimes = list({str(marker.runtime): marker.runtime for marker in markers if marker.runtime}.values())
        cache[str(kind)] = CacheInfo(sum(marker.rows for marker in markers), len(markers), runtimes)
    datasets = [_describe(store, resolve(store, name), conflict=False)] if name else list_datasets(store)
    declared = store.declared
    return Info(
        store=store.address,
        format=declared.format,
        model=declared.model,
        precision=declared.precision,
        width=declared.width,
        encoder=store.identity(),
        cache=cache,
        datasets=datasets,
        setups=setups.saved(store.records),
    )
