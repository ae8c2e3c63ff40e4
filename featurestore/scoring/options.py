"""Turning the scoring options into one set-up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from shlex import join

import msgspec

from featurestore import limits
from featurestore.analyzers.orca import WEIGHTINGS
from featurestore.errors import FeaturestoreError, UsageError, check_choice, listing
from featurestore.files.concepts import ListsLike, read_concepts, read_label_map
from featurestore.files.text import clean_text
from featurestore.notices import notice
from featurestore.store import setups
from featurestore.store.setups import Setup
from featurestore.store.store import Store

Names = str | Sequence[str] | None


def listed(names: Names) -> list[str]:
    """Names given one by one, or with commas between them."""
    parts = [names] if isinstance(names, str) else names or []
    return list(dict.fromkeys(name.strip().lower() for part in parts for name in part.split(",") if name.strip()))


def _sweep(k: int | str | Sequence[int]) -> tuple[int, ...]:
    words = listed(str(k) if isinstance(k, int | str) else [str(one) for one in k])
    if not words or not all(len(w) < 9 and w.isdecimal() and 1 <= int(w) <= limits.CONCEPTS_A_CLASS for w in words):
        raise UsageError(f"-k takes numbers from 1 to {limits.CONCEPTS_A_CLASS}, such as 10 or 5,10, not {k}.")
    return tuple(dict.fromkeys(map(int, words)))


@dataclass(frozen=True)
class Options:
    """What a user said. Whatever is given overrides the saved `setup`."""

    concepts: ListsLike | None = None
    prompt: Names = None
    label_map: ListsLike | None = None
    k: int | str | Sequence[int] | None = None
    weighting: str | None = None
    setup: str | None = None

    @property
    def prompts(self) -> list[str]:
        return [self.prompt] if isinstance(self.prompt, str) else list(self.prompt or [])

    def embed_text_arguments(self, store: Store, *more: str) -> str:
        """What `embed-text` needs in order to cache the texts of these options."""
        words = [store.address, *more]
        if self.concepts is not None:
            words += ["--concepts", "FILE" if isinstance(self.concepts, Mapping) else str(self.concepts)]
        words += [word for prompt in self.prompts for word in ("--prompt", prompt)]
        return join(words + (["--setup", self.setup] if self.setup else []))

    def resolve(self, store: Store, *, needed: bool = True) -> Setup:
        """If concepts are `needed` and none are named, a store's only saved set-up is adopted."""
        name = self.setup
        if needed and not name and self.concepts is None:
            if len(known := setups.saved(store.records)) != 1:
                raise UsageError(
                    "Nothing says how to score: give --concepts FILE, --predictions TABLE or --setup NAME."
                    + (f" The store's set-ups are {listing(known, 10)}." if known else "")
                )
            name = known[0]
            notice(f"Using the store's set-up {name}.")
        base = setups.load(store.records, name) if name else Setup()
        setup = Setup(
            concepts=base.concepts if self.concepts is None else read_concepts(self.concepts),
            prompts=tuple(setups.check_prompt(clean_text(p, "--prompt")) for p in self.prompts) or base.prompts,
            label_map=base.label_map if self.label_map is None else read_label_map(self.label_map),
            k=base.k if self.k is None else _sweep(self.k),
            weighting=self.weighting or base.weighting,
            calibration=base.calibration,
        )
        check_choice("weighting", setup.weighting, WEIGHTINGS)
        if len(setup.concepts) < 2 and (needed or setup.concepts):
            raise FeaturestoreError(f"The set-up {name} has no concepts. Give --predictions with it.")
        if base.calibration and (changed := differing(setup, base)):
            raise FeaturestoreError(
                f"The threshold of {name} holds only with the set-up that it was calibrated with, and this one "
                f"differs in {changed}. Leave that option out, or calibrate again."
            )
        return setup


def differing(setup: Setup, other: Setup) -> str:
    """The settings that would give other confidences."""
    ours, theirs = (
        {"concepts": msgspec.json.encode(s.concepts), "prompt": s.prompts, "k": s.sweep, "weighting": s.weighting}
        for s in (setup, other)
    )
    return ", ".join(name for name in ours if ours[name] != theirs[name])
