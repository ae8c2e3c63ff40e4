"""`concepts select` and `concepts generate`: building a concept file."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from featurestore import limits
from featurestore.analyzers.selection import closest_concepts
from featurestore.api.score import parse_share
from featurestore.chat import KEY_VARIABLE, ask_for_concepts
from featurestore.client import web_client
from featurestore.errors import FeaturestoreError, UsageError, listing
from featurestore.files import atomic
from featurestore.files.concepts import (
    SUFFIXES,
    ChosenConcepts,
    Lists,
    ListsLike,
    check_concepts_output,
    read_concepts,
    write_concepts,
)
from featurestore.files.text import PathLike, read_lines
from featurestore.notices import notice, with_notices
from featurestore.progress import progress_bar
from featurestore.results import Result
from featurestore.scoring.options import Names, Options
from featurestore.scoring.scoring import Scoring
from featurestore.store.backends import NotWritableError
from featurestore.store.datasets import Where
from featurestore.store.local_cache import cache_file
from featurestore.store.selections import note_selection
from featurestore.store.store import StoreLike, as_store


@dataclass(frozen=True)
class Concepts(Result):
    """`chosen_by` counts the labelled images that selected the concepts."""

    concepts: Lists
    out: str | None
    chosen_by: int = 0


def _check_count(k: int) -> None:
    if not 1 <= k <= limits.CONCEPTS_A_CLASS:
        raise UsageError(f"-k must be from 1 to {limits.CONCEPTS_A_CLASS}.")


@with_notices
def select_concepts(
    store: StoreLike,
    name: str,
    *,
    concepts: ListsLike,
    k: int = 10,
    prompt: Names = None,
    label_map: ListsLike | None = None,
    where: Where = None,
    holdout: float | str = 0.0,
    out: PathLike | None = None,
) -> Concepts:
    """From a pool, each class's k concepts that are most similar to its images.

    The file and the store note which images chose them, and `score` leaves those out of its metrics. `holdout` spares
    a share.
    """
    _check_count(k)
    share, store = parse_share(holdout, "--holdout"), as_store(store)
    scoring = Scoring(store, name, Options(concepts, prompt, label_map), where=where)
    check_concepts_output(out, [concepts, label_map], scoring.classes)
    # By key, so that copies of an image fall on the same side.
    used = (scoring.labels.codes >= 0) & (scoring.dataset.keys.view("<u4")[::4] >= share * 2**32)
    if not used.any():
        raise FeaturestoreError(
            f"Selecting needs labelled images, and {name} has none to spare. Add labels with `embed --labels`."
        )
    labels_of: dict[int, list[int]] = {}
    for label, own in enumerate(scoring.right_classes):
        for number in own:
            labels_of.setdefault(number, []).append(label)
    pools = {cls: list(dict.fromkeys(pool)) for cls, pool in scoring.setup.concepts.items()}
    texts = [scoring.setup.concept_text(cls, concept) for cls, pool in pools.items() for concept in pool]
    if not texts:
        raise FeaturestoreError("The pool has no concepts to choose from. Make some with `concepts generate`.")
    vectors = np.split(scoring.text_vectors(texts), np.cumsum([len(pool) for pool in pools.values()]))
    chosen, blind = {}, []
    for number, (cls, pool) in enumerate(pools.items()):
        if (rows := used & np.isin(scoring.labels.codes, labels_of.get(number, []))).any():
            chosen[cls] = [pool[at] for at in closest_concepts(scoring.images[rows], vectors[number], k)]
        else:
            chosen[cls] = pool[:k]
            blind.append(cls)
    if blind:
        notice(f"{len(blind):,} classes have no images, and keep their first concepts: {listing(blind)}")
    keys = scoring.dataset.keys[used]
    chosen = ChosenConcepts.made(chosen, keys, pool=scoring.setup.concepts)
    with suppress(NotWritableError), store.writing():
        note_selection(store.records, scoring.dataset.version.dataset, chosen, keys)
    if out:
        write_concepts(out, chosen)
    return Concepts(chosen, str(out) if out else None, int(used.sum()))


def _recall(memory: str) -> Lists:
    """The answers that the same request had got when it was broken off."""
    try:
        return msgspec.json.decode(cache_file("answers", memory).read_bytes(), type=Lists)
    except (OSError, msgspec.DecodeError):
        return {}


@with_notices
def generate_concepts(
    classes: PathLike | Sequence[str],
    *,
    endpoint: str,
    llm: str,
    k: int = 10,
    domain: str = "a photo",
    out: PathLike | None = None,
) -> Concepts:
    """Ask the language model at `endpoint` for each class's concepts. Only the names and `domain` are sent."""
    _check_count(k)
    inputs = [classes]
    if isinstance(classes, str) or not isinstance(classes, Sequence):
        classes = list(read_concepts(classes)) if Path(classes).suffix.lower() in SUFFIXES else read_lines(classes)
    concepts = read_concepts({name: [] for name in classes})
    check_concepts_output(out, inputs, concepts)
    memory = repr([endpoint, llm, k, domain])
    concepts |= {name: own for name, own in _recall(memory).items() if name in concepts}
    client = web_client(endpoint, token=os.environ.get(KEY_VARIABLE), variable=KEY_VARIABLE)
    with client, progress_bar(len(concepts), "classes") as bar:
        try:
            for name, own in concepts.items():
                concepts[name] = own or ask_for_concepts(client, llm, name, count=k, domain=domain)
                bar.update()
        except BaseException:
            with suppress(OSError):
                atomic.write_bytes(cache_file("answers", memory), msgspec.json.encode(concepts))
                if any(concepts.values()):
                    notice("The answers so far are kept. Run the command again to go on from there.")
            raise
    if not any(concepts.values()):
        raise FeaturestoreError(f"{llm} gave no list of concepts for any class. Try another model.")
    if short := [name for name, own in concepts.items() if len(own) < k]:
        notice(f"{len(short):,} classes got fewer than {k:,} concepts: {listing(short)}")
    if out:
        write_concepts(out, concepts)
    with suppress(OSError):
        cache_file("answers", memory).unlink()
    return Concepts(concepts, str(out) if out else None)
