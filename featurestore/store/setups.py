"""Scoring set-ups: all that decides a score besides the images, saved in the store under a name."""

import logging
from typing import Annotated

import msgspec

from featurestore import limits
from featurestore.errors import FeaturestoreError, UsageError, suggestion
from featurestore.store.keys import KEY_BYTES, Kind
from featurestore.store.records import NAME, UNIQUE_NAME, Records, check_name, unique_name

log = logging.getLogger(__name__)

DEFAULT_PROMPT = "a photo of a {}"
_MOST_BY_DEFAULT = 25


class Calibration(msgspec.Struct, frozen=True):
    """A threshold, and the images that say what it holds for: those within `radius` of the `reference` keys."""

    method: str
    risk: float
    threshold: float
    dataset: str
    kind: Kind
    reference: bytes
    radius: float

    def __post_init__(self) -> None:
        if not self.reference or len(self.reference) % KEY_BYTES:
            raise ValueError("reference must be a run of keys")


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
        return self.k or (min(_MOST_BY_DEFAULT, max([1, *map(len, self.concepts.values())])),)

    def class_text(self, name: str, prompt: str | None = None) -> str:
        return (prompt or self.prompts[0]).replace("{}", name)

    def concept_text(self, name: str, concept: str) -> str:
        return f"{self.class_text(name)}, {concept}" if concept else self.class_text(name)

    def first_concepts(self, k: int) -> list[tuple[str, str]]:
        """K (class, concept) pairs a class. A short list repeats, and an empty one stands for the class's prompt."""
        limits.check(k * len(self.concepts), limits.TEXTS, f"A ranking with K = {k}", "concepts")
        return [(name, (own or [""])[at % max(1, len(own))]) for name, own in self.concepts.items() for at in range(k)]


def check_prompt(prompt: str) -> str:
    if "{}" not in prompt:
        raise UsageError(f'The prompt {prompt!r} needs {{}} where the class goes, as in "{DEFAULT_PROMPT}".')
    return prompt


def saved(records: Records) -> dict[str, str]:
    """The path of each name's newest record. Saving again adds a record, so that a sync loses none."""
    found = records.names("setups/", f"{NAME}/{UNIQUE_NAME}")
    return {path.partition("/")[0]: f"setups/{path}.json" for path in found}


def save(records: Records, name: str, setup: Setup) -> None:
    newest = saved(records).get(check_name(name, "set-up"))
    if not newest or records.read(newest, Setup) != setup:
        if newest:
            log.warning("The set-up %s now replaces an earlier one of that name.", name)
        # A clock that is behind must not leave the earlier record the newest.
        after = int(newest.rpartition("/")[2][:16], 16) + 1 if newest else 0
        record = unique_name()
        records.write(f"setups/{name}/{max(after, int(record[:16], 16)):016x}{record[16:]}.json", setup)


def load(records: Records, name: str) -> Setup:
    if name not in (known := saved(records)):
        raise FeaturestoreError(f"The store has no set-up called {name}. {suggestion(name, known)}")
    return records.read(known[name], Setup)
