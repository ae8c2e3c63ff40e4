"""Copying what one store has and another lacks. Data goes before the records that point at it, so it resumes."""

from collections.abc import Callable, Sequence

import numpy as np

from featurestore.encoder import same_name
from featurestore.store import inventory, setups
from featurestore.store.compaction import needed_keys
from featurestore.store.datasets import load
from featurestore.store.keys import KeyIndex, Keys, Kind, distinct, join
from featurestore.store.store import Store
from featurestore.store.versions import History

_BLOCK_ROWS = 16_384


def match_encoders(source: Store, target: Store) -> None:
    """Make the target if it is new, and refuse it if it belongs to another encoder."""
    declared, identity = source.declared, source.identity()
    target.declare(declared)
    if not (identity and target.identity()):
        pairs: dict[str, tuple[object, object]] = {
            "width": (target.declared.width, declared.width),
            "precision": (target.declared.precision, declared.precision),
        }
        if not same_name(target.declared.model, declared.model):
            pairs["model"] = (target.declared.model, declared.model)
        if target.declared.resize and declared.resize:
            pairs["resize"] = (target.declared.resize, declared.resize)
        target.refuse(source.address, {field: pair for field, pair in pairs.items() if pair[0] != pair[1]})
    if identity:
        target.check_encoder(identity, source.address)
        target.bind(identity, declared.model)


def copy_vectors(
    source: Store, target: Store, kind: Kind, wanted: Keys | None, on_copied: Callable[[int], object]
) -> int:
    """Copy the wanted keys, or all. They go in the source's order, so that each chunk is read about once."""
    origin, destination = source.cache(kind), target.cache(kind)
    loaded = origin.refresh()
    keys = distinct(join(keys for _, keys in loaded))
    if wanted is not None:
        keys = keys[KeyIndex(wanted).find(keys) >= 0]
    keys = keys[destination.lacks(keys)]
    for start in range(0, len(keys), _BLOCK_ROWS):
        block = keys[start : start + _BLOCK_ROWS]
        destination.add(block, origin.read(block), cut=origin.was_cut(block), runtime=loaded[0][0].marker.runtime)
        on_copied(len(block))
    return len(keys)


def _copy_objects(source: Store, target: Store, folder: str, paths: Sequence[str] | None = None) -> None:
    present = target.objects.list(folder)
    for path in inventory.known_objects(source.records, folder) if paths is None else paths:
        if path not in present:
            target.objects.write(path, inventory.checked_bytes(source.records, path))


def copy_dataset(source: Store, target: Store, history: History, on_copied: Callable[[int], object]) -> tuple[int, int]:
    """Gives the numbers of vectors and versions copied. Of a removed dataset, only the history travels."""
    name, own = history.name, target.versions.history(history.name)
    live = {version.id for version in History(name, own.versions | history.versions).live()}
    versions, vectors = [version for version in history.live() if version.id in live], 0
    kinds: set[Kind] = {version.content.kind for version in versions if version.content.kind}
    for kind in kinds:
        vectors += copy_vectors(source, target, kind, needed_keys(source, versions, kind), on_copied)
    for head in history.heads:
        if head in versions:
            dataset = load(source, head.reference)
            if len(lacking := np.flatnonzero(target.cache(dataset.cache.kind).lacks(dataset.keys))):
                # Either a compaction hid a segment from the listing, or the source is damaged, which this names.
                dataset.take(lacking).vectors()
                vectors += copy_vectors(source, target, dataset.cache.kind, dataset.keys, on_copied)
    if versions:
        used = {n for version in versions for n in (*version.content.parts, version.content.failed)}
        paths = [
            path
            for path in inventory.known_objects(source.records, f"datasets/{name}/")
            if path.split("/")[2] not in ("rows", "failed") or path.split("/")[3].partition(".")[0] in used
        ]
        _copy_objects(source, target, f"datasets/{name}/", paths)
        _copy_objects(source, target, f"selections/{name}/")
    _copy_objects(source, target, f"versions/{name}/", [version.path for version in history.oldest_first()])
    return vectors, len(history.versions.keys() - own.versions.keys())


def copy_setups(source: Store, target: Store, datasets: Sequence[str]) -> None:
    """A calibrated set-up lists images of the dataset that it came from, so it travels only with that dataset."""
    paths = []
    for path in inventory.known_objects(source.records, "setups/"):
        calibration = source.records.read(path, setups.Setup).calibration
        if not calibration or calibration.dataset.partition("@")[0] in datasets:
            paths.append(path)
    _copy_objects(source, target, "setups/", paths)
