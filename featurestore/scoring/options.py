"""Turning the scoring options into one set-up."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from featurestore import limits
from featurestore.analyzers.orca import WEIGHTINGS
from featurestore.errors import FeaturestoreError, UsageError, check_choice, listing
from featurestore.notices import notice
from featurestore.plumbing.text import clean_text
from featurestore.store import setups
from featurestore.store.setups import Setup
from featurestore.store.store import Store
from featurestore.tables.concepts import ListsLike, read_concepts, read_label_map
from featurestore.tables.reader import TableLike
from featurestore.tables.roles import ColumnsLike
from featurestore.view.where import Where, where_files

Words = str | Sequence[str] | None
Ks = int | str | Sequence[int] | None


def listed(names: Words) -> list[str]:
    """Names given one by one, or with commas between them."""
    parts = [names] if isinstance(names, str) else names or []
    return list(dict.fromkeys(name.strip().lower() for part in parts for name in part.split(",") if name.strip()))


def _is_a_k(word: str) -> bool:
    is_short_number = len(word) < 9 and word.isdecimal()  # `int` refuses very long ones.
    return is_short_number and 1 <= int(word) <= limits.CONCEPTS_A_CLASS


def _sweep(k: int | str | Sequence[int]) -> tuple[int, ...]:
    words = listed(str(k) if isinstance(k, int | str) else [str(one) for one in k])
    if not words or not all(map(_is_a_k, words)):
        raise UsageError(f"-k takes numbers from 1 to {limits.CONCEPTS_A_CLASS}, such as 10 or 5,10, not {k}.")
    return tuple(dict.fromkeys(map(int, words)))


def parse_share(value: float | str, option: str) -> float:
    text = str(value).strip().replace(",", ".")
    try:
        share = float(text.rstrip("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= 1:
        raise UsageError(f"{option} takes a share, such as 5% or 0.05, not {value}.")
    return share


@dataclass(frozen=True, kw_only=True)
class ScoringOptions:
    """What a user said to a verb that scores. Whatever is given overrides the saved `setup`."""

    concepts: ListsLike | None = None
    predictions: TableLike | None = None
    column: ColumnsLike = None
    prompt: Words = None
    label_map: ListsLike | None = None
    k: Ks = None
    weighting: str | None = None
    setup: str | None = None
    where: Where = None
    allow_seen: bool = False

    @property
    def prompts(self) -> list[str]:
        return [self.prompt] if isinstance(self.prompt, str) else list(self.prompt or [])

    @property
    def inputs(self) -> list[object]:
        return [self.concepts, self.predictions, self.label_map, *where_files(self.where)]


@dataclass(frozen=True)
class ChosenSetup:
    """`arguments` are those with which `embed-text` caches its texts."""

    setup: Setup
    arguments: list[str]
    concepts_name: str
    name: str | None
    """Of the saved set-up that it is based on."""


def _only_setup(store: Store) -> str:
    known = setups.saved(store.records)
    if len(known) != 1:
        raise UsageError(
            "Nothing says how to score: give --concepts FILE, --predictions TABLE or --setup NAME."
            + (f" The store's set-ups are {listing(known, 10)}." if known else "")
        )
    notice(f"Using the store's set-up {known[0]}.")
    return known[0]


def choose_setup(store: Store, options: ScoringOptions, *, needed: bool = True) -> ChosenSetup:
    """If concepts are `needed` and none are named, a store's only saved set-up is adopted."""
    name = options.setup or (_only_setup(store) if needed and options.concepts is None else None)
    base = setups.load(store.records, name) if name else Setup()
    prompts = tuple(setups.check_prompt(clean_text(prompt, "--prompt")) for prompt in options.prompts)
    setup = Setup(
        concepts=base.concepts if options.concepts is None else read_concepts(options.concepts),
        prompts=prompts or base.prompts,
        label_map=base.label_map if options.label_map is None else read_label_map(options.label_map),
        k=base.k if options.k is None else _sweep(options.k),
        weighting=options.weighting or base.weighting,
        calibration=base.calibration,
    )
    check_choice("weighting", setup.weighting, WEIGHTINGS)
    if len(setup.concepts) < 2 and (needed or setup.concepts):
        raise FeaturestoreError(f"The set-up {name} has no concepts. Give --predictions with it.")
    changed = differing(setup, base) if base.calibration else ""
    if changed:
        raise FeaturestoreError(
            f"The threshold of {name} holds only with the set-up that it was calibrated with, and this one "
            f"differs in {changed}. Leave that option out, or calibrate again."
        )
    file = os.fspath(options.concepts) if isinstance(options.concepts, str | os.PathLike) else None
    arguments = [] if options.concepts is None else ["--concepts", file or "FILE"]
    arguments += [word for prompt in options.prompts for word in ("--prompt", prompt)]
    return ChosenSetup(setup, arguments + (["--setup", name] if name else []), file or "the concepts", name)


def differing(setup: Setup, other: Setup) -> str:
    """The settings that would give other confidences."""
    ours, theirs = (
        {"concepts": msgspec.json.encode(s.concepts), "prompt": s.prompts, "k": s.sweep, "weighting": s.weighting}
        for s in (setup, other)
    )
    return ", ".join(name for name in ours if ours[name] != theirs[name])
