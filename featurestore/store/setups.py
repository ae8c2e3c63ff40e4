"""Scoring set-ups: all that decides a score besides the images, saved in the store under a name."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from typing import Annotated

import msgspec

from featurestore import limits
from featurestore.errors import FeaturestoreError, UsageError, listing, suggestion
from featurestore.keys import KEY_BYTES, Kind, as_keys
from featurestore.notices import notice
from featurestore.plumbing.sealing import seal
from featurestore.store.records import NAME, UNIQUE_NAME, Records, check_name, unique_name
from featurestore.store.scope import Kept, StoreScope

DEFAULT_PROMPT = "a photo of a {}"
_MOST_BY_DEFAULT = 25


class Calibration(msgspec.Struct, frozen=True, omit_defaults=True):
    """A threshold, and the images that say what it holds for: those within `radius` of the `reference` keys.

    `highest` is the highest confidence that they had, and `repeated` the share of pictures that occur many times.
    `units` has a number for each key, where some aren't independent. `group` is the column that said so.
    """

    method: str
    risk: float
    threshold: float
    dataset: str
    kind: Kind
    reference: bytes
    radius: float
    highest: float | None = None
    repeated: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0
    group: str | None = None
    units: tuple[Annotated[int, msgspec.Meta(ge=0, le=limits.TABLE_ROWS)], ...] = ()

    def __post_init__(self) -> None:
        if not self.reference or len(self.reference) % KEY_BYTES:
            raise ValueError("reference must be a run of keys")
        if self.units and len(self.units) * KEY_BYTES != len(self.reference):
            raise ValueError("units must have a number for each key")


class Setup(msgspec.Struct, frozen=True):
    """All that decides a score besides the images. The first prompt makes the texts; several make the ensemble."""

    concepts: dict[str, list[str]] = {}
    prompts: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)] = (DEFAULT_PROMPT,)
    label_map: dict[str, list[str]] = {}
    k: tuple[Annotated[int, msgspec.Meta(ge=1, le=limits.CONCEPTS_A_CLASS)], ...] = ()
    weighting: str = "logarithmic"
    calibration: Calibration | None = None

    @property
    def sweep(self) -> tuple[int, ...]:
        longest = max([1, *map(len, self.concepts.values())])
        return self.k or (min(_MOST_BY_DEFAULT, longest),)

    def class_text(self, name: str, prompt: str | None = None) -> str:
        return (prompt or self.prompts[0]).replace("{}", name)

    def concept_text(self, name: str, concept: str) -> str:
        return f"{self.class_text(name)}, {concept}" if concept else self.class_text(name)

    def first_concepts(self, k: int) -> list[tuple[str, str]]:
        """K (class, concept) pairs a class. A short list repeats, and an empty one stands for the class's prompt."""
        limits.check(k * len(self.concepts), limits.TEXTS, f"A ranking with K = {k}", "concepts")
        return [(name, concept) for name, own in self.concepts.items() for concept in islice(cycle(own or [""]), k)]


def check_prompt(prompt: str) -> str:
    if "{}" not in prompt:
        raise UsageError(f'The prompt {prompt!r} needs {{}} where the class goes, as in "{DEFAULT_PROMPT}".')
    return prompt


class Saved(Setup, frozen=True):
    """`replaces` names all the earlier records that its writer saw. Format 1 has none, and goes by their order."""

    replaces: tuple[str, ...] | None = None
    owner: str | None = None

    @property
    def setup(self) -> Setup:
        return Setup(**{field: getattr(self, field) for field in Setup.__struct_fields__})


def _path(name: str, id: str) -> str:
    return f"setups/{name}/{id}.json"


def _reference(name: str, id: str) -> str:
    return f"{name}@{id.partition('-')[2]}"


def saved(records: Records) -> list[str]:
    return sorted({path.partition("/")[0] for path in records.names("setups/", f"{NAME}/{UNIQUE_NAME}")})


def _history(records: Records, name: str) -> dict[str, Saved]:
    """Saving again adds a record, so that a sync loses none."""
    found: dict[str, Saved] = {}
    unlinked: list[str] = []
    for id in records.names(f"setups/{check_name(name, 'set-up')}/", UNIQUE_NAME):
        found[id] = records.read(_path(name, id), Saved)
        if found[id].replaces is None:
            found[id] = msgspec.structs.replace(found[id], replaces=tuple(unlinked))
            unlinked.append(id)
    return found


def _newest(history: dict[str, Saved]) -> dict[str, Setup]:
    """The records that no other replaces, but for those that only repeat another."""
    replaced = {id for record in history.values() for id in record.replaces or ()}
    newest: dict[str, Setup] = {}
    for id, record in history.items():
        if id not in replaced and record.setup not in newest.values():
            newest[id] = record.setup
    return newest


def all_newest(records: Records) -> dict[str, list[Setup]]:
    return {name: list(_newest(_history(records, name)).values()) for name in saved(records)}


def _replaced_notice(name: str, old: str) -> str:
    return (
        f"The set-up {name} replaces an earlier one. To undo that, score with --setup {_reference(name, old)} "
        f"--save {name}."
    )


def _conflict(name: str, newest: dict[str, Setup]) -> str:
    return (
        f"The set-up {name} was saved in different ways at once: {listing(_reference(name, id) for id in newest)}. "
        f"Use one by its full name, and add --save {name} to choose it."
    )


def save(records: Records, name: str, setup: Setup, *, owner: str) -> None:
    history = _history(records, name)
    replaced = [id for id, other in _newest(history).items() if other != setup]
    if not replaced and any(record.setup == setup and record.owner == owner for record in history.values()):
        return
    record = Saved(**msgspec.structs.asdict(setup), replaces=tuple(history), owner=owner)
    records.binding.upgrade()
    path = _path(name, unique_name())
    records.put_all({path: seal(path, record)})
    for id in replaced:
        notice(_replaced_notice(name, id))


def load(records: Records, reference: str) -> Setup:
    """The set-up that NAME or NAME@RECORD means."""
    name, at, start = reference.partition("@")
    history = _history(records, name)
    if at:
        found = {id: one.setup for id, one in history.items() if _reference(name, id).startswith(reference) and start}
    else:
        found = _newest(history)
    if not found:
        known = [_reference(name, id) for id in history] or saved(records)
        raise FeaturestoreError(f"The store has no set-up called {reference}. {suggestion(reference, known)}")
    if len(found) > 1:
        raise FeaturestoreError(_conflict(name, found))
    return found.popitem()[1]


def _travels(record: Saved, scope: StoreScope) -> bool:
    """A calibration lists images, so it goes only where they all go."""
    calibration = record.calibration
    if not calibration:
        return record.owner is None or record.owner in scope.owners
    named = calibration.dataset.partition("@")[0] in scope.datasets
    return named and bool(scope.keys.has(as_keys([calibration.reference])).all())


def share(records: Records, scope: StoreScope) -> Kept:
    """The newest set-ups of the scope's datasets."""
    shared: Kept = {}
    left = []
    for name in saved(records):
        history = _history(records, name)
        newest = list(_newest(history).values())
        sent = {id: record for id, record in history.items() if record.setup in newest and _travels(record, scope)}
        shared |= {_path(name, id): seal(_path(name, id), record) for id, record in sent.items()}
        if not sent:
            left.append(name)
    if left:
        notice(f"Set-ups that were made on other datasets or on removed rows stay behind: {listing(left, 10)}.")
    return shared


@contextmanager
def announcing_changes(records: Records) -> Iterator[None]:
    before = {name: _newest(_history(records, name)) for name in saved(records)}
    yield
    for name, old in before.items():
        newest = _newest(_history(records, name))
        if len(newest) > 1:
            notice(_conflict(name, newest))
        for id, setup in old.items():
            if setup not in newest.values():
                notice(_replaced_notice(name, id))
