"""`concepts select` and `concepts generate`: building a concept file."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np

from featurestore import limits
from featurestore.analyzers.selection import closest_concepts
from featurestore.api.score import parse_share
from featurestore.client import web_client
from featurestore.errors import FeaturestoreError, UsageError, listing
from featurestore.files.concepts import SUFFIXES, Lists, ListsLike, read_concepts, write_concepts
from featurestore.files.outputs import check_output
from featurestore.files.text import PathLike, clean_text, read_lines
from featurestore.progress import progress_bar
from featurestore.results import Result
from featurestore.scoring.options import Names, Options
from featurestore.scoring.scoring import Scoring
from featurestore.store.datasets import Where
from featurestore.store.selections import note_selection
from featurestore.store.store import StoreLike, as_store

log = logging.getLogger(__name__)
_QUESTION = (
    "List {count} visual features that help to recognise {name!r} in {domain}. "
    "Write each as a short phrase on a line of its own, and write nothing else."
)
_ASKS = 3


@dataclass(frozen=True)
class Concepts(Result):
    """`chosen_by` counts the labelled images that selected the concepts."""

    concepts: Lists
    out: str | None
    chosen_by: int = 0


def _check_count(k: int) -> None:
    if not 1 <= k <= limits.CONCEPTS_A_CLASS:
        raise UsageError(f"-k must be from 1 to {limits.CONCEPTS_A_CLASS}.")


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

    The store notes which images chose them, and `score` leaves those out of its metrics. `holdout` spares a share.
    """
    _check_count(k)
    check_output(out, SUFFIXES, concepts)
    share, store = parse_share(holdout, "--holdout"), as_store(store)
    scoring = Scoring(store, name, Options(concepts, prompt, label_map), where=where)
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
        log.warning("%d classes have no images, and keep their first concepts: %s", len(blind), listing(blind))
    note_selection(store, scoring.dataset.version.dataset, chosen, scoring.dataset.keys[used])
    if out:
        write_concepts(out, chosen)
    return Concepts(chosen, str(out) if out else None, int(used.sum()))


def phrases(answer: str) -> list[str]:
    """The entries of a list that a language model wrote, without bullets, numbers and chatter."""
    lines = re.sub(r"(?s)<think>.*?</think>", "", answer[:100_000]).splitlines()
    bullet = r"\s*(?:[-*•]|\d+[.)])\s+"
    if any(re.match(bullet, line) for line in lines):
        lines = [line for line in lines if re.match(bullet, line)]
    plain = (re.sub(f"^{bullet}|[*`]", "", line).strip(" \t\"'.,") for line in lines)
    return [clean_text(line, "the answer") for line in plain if 2 < len(line) <= 200 and not line.endswith(":")]


def _ask(client: httpx.Client, model: str, question: str) -> str:
    try:
        response = client.post(
            "chat/completions", json={"model": model, "messages": [{"role": "user", "content": question}]}
        )
        if not response.is_success:
            raise FeaturestoreError(
                f"{client.base_url} answered {response.status_code}. Check --llm, FEATURESTORE_LLM_KEY, "
                "and that the address ends as the provider's does, often in /v1."
            )
        return str(response.json()["choices"][0]["message"]["content"] or "")
    except httpx.HTTPError as error:
        raise FeaturestoreError(f"Can't reach {client.base_url} ({error}). Check --endpoint.") from error
    except (ValueError, LookupError, TypeError) as error:
        raise FeaturestoreError(f"{client.base_url} doesn't answer as an OpenAI-compatible endpoint does.") from error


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
    check_output(out, SUFFIXES, classes)
    if isinstance(classes, str) or not isinstance(classes, Sequence):
        classes = list(read_concepts(classes)) if Path(classes).suffix.lower() in SUFFIXES else read_lines(classes)
    concepts = read_concepts({name: [] for name in classes})
    variable = "FEATURESTORE_LLM_KEY"
    with (
        web_client(endpoint, token=os.environ.get(variable), variable=variable) as client,
        progress_bar(len(concepts), "classes") as bar,
    ):
        for name in concepts:
            found: dict[str, str] = {}
            for _ in range(_ASKS):
                if len(found) < k:
                    answer = _ask(client, llm, _QUESTION.format(count=k, name=name, domain=domain))
                    found |= {phrase.casefold(): phrase for phrase in phrases(answer)}
            concepts[name] = list(found.values())[:k]
            bar.update()
    if not any(concepts.values()):
        raise FeaturestoreError(f"{llm} gave no list of concepts for any class. Try another model.")
    if short := [name for name, own in concepts.items() if len(own) < k]:
        log.warning("%d classes got fewer than %d concepts: %s", len(short), k, listing(short))
    if out:
        write_concepts(out, concepts)
    return Concepts(concepts, str(out) if out else None)
