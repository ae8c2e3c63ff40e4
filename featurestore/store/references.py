"""From NAME or NAME@VERSION to a version."""

from shlex import quote

from featurestore.errors import FeaturestoreError, listing, suggestion
from featurestore.store.history import History, Version
from featurestore.store.store import Store


def joined_in_memory(store: Store, history: History) -> Version | None:
    """The version that ends a fork of appends. A reader doesn't write it, but it has the id that a writer gives it."""
    if not history.forked:
        return None
    from featurestore.store.joining import union  # PyArrow would double the time of `info`.

    joined = union(store.records, history)
    if not joined:
        return None
    store.records.unwritten |= joined.blobs
    return joined.version


def existing_history(store: Store, name: str) -> History:
    history = store.versions.history(name)
    if not history.versions:
        known = [other.name for other in store.versions.histories(lenient=True) if other.exists]
        raise FeaturestoreError(f"{store.address} has no dataset called {name}. {suggestion(name, known)}")
    return history


def removed_error(reference: str) -> FeaturestoreError:
    name = reference.partition("@")[0]
    return FeaturestoreError(
        f"Dataset {reference} was removed. `featurestore versions STORE {name}` lists its history."
    )


def resolve(store: Store, reference: str, *, removal: bool = False) -> Version:
    """The first few digits of a version are enough."""
    name, at, start = reference.partition("@")
    version = _named(store, name, start) if at else _newest(store, name)
    if version is None or (version.removed and not removal):
        raise removed_error(reference)
    if version.stands_for and version.absent == "withheld":
        raise FeaturestoreError(
            f"The rows of {version.reference} were not copied to this store. Unless they were removed with their "
            "dataset, sync again with --history."
        )
    if version.stands_for:
        raise FeaturestoreError(
            f"The record of {version.reference} is lost. Sync it from a copy, run the embed or import that made it "
            f"again, or go back with `featurestore settle STORE {name}@VERSION`."
        )
    return version


def _newest(store: Store, name: str) -> Version | None:
    history = existing_history(store, name)
    return joined_in_memory(store, history) or history.current()


def _named(store: Store, name: str, start: str) -> Version:
    """A sound version can be read by its name, whatever has become of the others."""
    history = store.versions.history(name, lenient=True)
    ids = sorted(history.arrived or existing_history(store, name).versions)
    matches = [id for id in ids if start and id.startswith(start)]
    if len(matches) == 1:
        return store.versions.read(name, matches[0])
    joined = joined_in_memory(store, history) if start and not matches else None
    if joined and joined.id.startswith(start):
        return joined
    raise FeaturestoreError(f"{name}@{start} names {len(matches)} versions, not one. Choose from: {listing(ids)}.")


def undo_advice(store: Store, version: Version) -> str:
    return f"To undo it, run `featurestore settle {quote(store.address)} {version.reference}`."


def conflict_notice(store: Store, name: str) -> str:
    return (
        f"{name} was changed in different ways at once, and both versions are kept. "
        f"See `featurestore versions {quote(store.address)} {name}`, and choose one with `featurestore settle`."
    )
