"""Mistakes that users can fix, and the wording that their messages share."""

import difflib
from collections.abc import Collection, Iterable
from enum import StrEnum
from itertools import islice

_SHOWN_CHARACTERS = 120
_COMPARED_NAMES = 50_000
_COMPARED_CHARACTERS = 200
_LEAST_LIKENESS = 0.5


class FeaturestoreError(Exception):
    """A problem whose message names the object, the cause and the remedy."""


class UsageError(FeaturestoreError):
    """Options that are wrong whatever the data holds."""


class Damage(StrEnum):
    MISSING = "missing"
    ALTERED = "altered"
    MALFORMED = "malformed"
    INCOMPLETE = "incomplete"
    """The record is sound, but data that it points at is not."""
    NO_VECTORS = "no-vectors"


class DamagedError(FeaturestoreError):
    """An object in a store is missing or is not what was written."""

    def __init__(self, path: str, cause: str, kind: Damage = Damage.MALFORMED) -> None:
        super().__init__(path, cause)
        self.kind = kind
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return (
            f"{self.path} in the store {self.cause}. Run `featurestore verify STORE --mend`, then embed or sync again."
        )


def listing(names: Iterable[object], most: int = 5) -> str:
    """The first few names, for a message."""
    shown = [str(name)[:_SHOWN_CHARACTERS] for name in islice(names, most + 1)]
    return ", ".join(shown[:most]) + (", …" if len(shown) > most else "")


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a slip for."""
    folded = {other.casefold(): other for other in islice(known, _COMPARED_NAMES)}
    matches = difflib.get_close_matches(name.casefold()[:_COMPARED_CHARACTERS], folded, n=1, cutoff=_LEAST_LIKENESS)
    return folded[matches[0]] if matches else None


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence that offers the closest known name, or else the first few."""
    if match := closest(name, known):
        return f"Did you mean {match}?"
    return f"Choose from: {listing(known, 15)}." if known else "There are none yet."


def check_choice(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise UsageError(f"There is no {what} called {name}. {suggestion(name, known)}")
