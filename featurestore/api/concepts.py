"""`concepts select` and `concepts generate`: building a concept file."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from featurestore import limits
from featurestore.analyses.selection import Concepts, choose_concepts
from featurestore.errors import FeaturestoreError, UsageError, listing
from featurestore.notices import notice, with_notices
from featurestore.plumbing import atomic
from featurestore.plumbing.http import web_client
from featurestore.plumbing.local_cache import cache_file
from featurestore.plumbing.objects import NotWritableError
from featurestore.plumbing.progress import progress_bar
from featurestore.plumbing.text import PathLike, read_lines
from featurestore.scoring.chat import KEY_VARIABLE, ask_for_concepts
from featurestore.scoring.options import ScoringOptions, Words, parse_share
from featurestore.scoring.subject import make_subject
from featurestore.store.selections import note_selection
from featurestore.store.store import StoreLike, as_store
from featurestore.tables.concepts import (
    SUFFIXES,
    Lists,
    ListsLike,
    check_concepts_output,
    read_concepts,
    write_concepts,
)
from featurestore.tables.roles import ColumnsLike
from featurestore.view.view import open_view
from featurestore.view.where import Where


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
    prompt: Words = None,
    label_map: ListsLike | None = None,
    where: Where = None,
    column: ColumnsLike = None,
    holdout: float | str = 0.0,
    out: PathLike | None = None,
) -> Concepts:
    """From a pool, each class's k concepts that are most similar to its images.

    The file and the store note which images chose them, and `score` leaves those out of its metrics. `holdout` spares
    a share.
    """
    _check_count(k)
    share = parse_share(holdout, "--holdout")
    options = ScoringOptions(concepts=concepts, column=column, prompt=prompt, label_map=label_map, where=where)
    subject = make_subject(open_view(as_store(store), name), options)
    check_concepts_output(out, options.inputs, subject.setup.concepts)
    assert subject.zero_shot
    view = subject.view
    chosen, used = choose_concepts(subject.zero_shot, k, holdout=share)
    with suppress(NotWritableError), view.store.writing():
        note_selection(view.store.records, view.version.dataset, chosen, view.keys[used])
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
    short = [name for name, own in concepts.items() if len(own) < k]
    if short:
        notice(f"{len(short):,} classes got fewer than {k:,} concepts: {listing(short)}")
    if out:
        write_concepts(out, concepts)
    with suppress(OSError):
        cache_file("answers", memory).unlink()
    return Concepts(concepts, str(out) if out else None)
