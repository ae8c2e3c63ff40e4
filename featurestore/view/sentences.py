"""The sentences that a view's images are described with."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import compress
from shlex import join
from typing import NamedTuple

import numpy as np

from featurestore.encoders.identity import NoEncoderError
from featurestore.errors import FeaturestoreError
from featurestore.keys import text_keys
from featurestore.notices import notice
from featurestore.plumbing.text import PathLike, clean_text, read_lines
from featurestore.sentences import broad_names, built_in_sentences, vocabulary
from featurestore.store.text_cache import text_vectors
from featurestore.vectors import Mask, Vectors, widen
from featurestore.view.view import View

SentencesLike = PathLike | Sequence[str]


def read_sentences(sentences: SentencesLike) -> list[str]:
    if isinstance(sentences, str) or not isinstance(sentences, Sequence):
        return read_lines(sentences)
    cleaned = (clean_text(sentence, "the sentences") for sentence in sentences)
    return list(dict.fromkeys(filter(None, cleaned)))


def dataset_sentences(view: View) -> list[str]:
    """The built-in sentences, and one for each of the whole dataset's own labels."""
    return built_in_sentences(View(view.dataset).labels.names)


def are_cached(view: View, texts: Iterable[str]) -> bool:
    return not view.store.cache("texts").lacks(text_keys(texts)).any()


def _embed_text(view: View, *arguments: str) -> str:
    """The command, as a notice shows it."""
    return f"`featurestore embed-text {join([view.store.address, *arguments])}`"


def vectors_for(view: View, texts: Sequence[str], arguments: Iterable[str]) -> Vectors:
    """`arguments` are those with which `embed-text` would cache the texts."""
    command = join([view.store.address, *arguments])
    return text_vectors(view.store, texts, owner=view.dataset.owner, command=command).vectors


def sentence_vectors(
    view: View, sentences: SentencesLike | None, *, table_arguments: Sequence[str] = ()
) -> tuple[list[str], Vectors]:
    """The user's sentences, or else the dataset's. Those for a joined table's labels count if that needs no model."""
    texts, arguments = dataset_sentences(view), [view.version.dataset]
    if sentences is not None:
        texts = read_sentences(sentences) or texts
        arguments += ["--sentences", "FILE" if isinstance(sentences, list | tuple) else str(sentences)]
    elif "label" in view.joined and "label" not in view.version.content.columns:
        more = built_in_sentences(view.whole.labels.names)
        if view.store.encoder or are_cached(view, more):
            texts = more
        else:
            command = _embed_text(view, *table_arguments)
            notice(f"To try the table's class names as sentences too, run {command}.")
    return texts, vectors_for(view, texts, arguments)


class Texts(NamedTuple):
    """The first `sentences` are tried on every image, and the others are the vocabulary. `given` are the user's."""

    texts: list[str]
    vectors: Vectors
    sentences: int
    broad: Mask
    given: Mask


def _texts(sentences: list[str], more: list[str], vectors: Vectors, *, given: bool) -> Texts:
    texts, broad = sentences + more, set(broad_names())
    own = set(sentences).difference(() if given else built_in_sentences())
    is_broad, is_own = (np.array([text in chosen for text in texts]) for chosen in (broad, own))
    return Texts(texts, widen(vectors), len(sentences), is_broad, is_own)


def _cached(view: View, texts: list[str]) -> list[str]:
    return list(compress(texts, ~view.store.cache("texts").lacks(text_keys(texts))))


def with_vocabulary(view: View, sentences: list[str], vectors: Vectors, *, given: bool) -> Texts:
    """Without an encoder, only what the store has of the vocabulary counts."""
    own = set(sentences)
    more = [text for text in vocabulary() if text not in own]
    try:
        more_vectors = vectors_for(view, more, [view.version.dataset])
    except NoEncoderError:
        more = _cached(view, more)
        more_vectors = vectors_for(view, more, []) if more else vectors[:0]
        command = _embed_text(view, view.version.dataset)
        notice(f"Names are less sure without the vocabulary. Add it with {command}.")
    return _texts(sentences, more, np.concatenate([vectors, more_vectors]), given=given)


def optional_texts(view: View, *, load_model: bool = True) -> Texts | None:
    """The dataset's sentences and the vocabulary. Where they can't all be had, those that the store has, or None."""
    texts = dataset_sentences(view)
    if load_model or are_cached(view, [*texts, *vocabulary()]):
        with suppress(FeaturestoreError):
            return with_vocabulary(view, texts, vectors_for(view, texts, []), given=False)
    sentences, more = _cached(view, texts), _cached(view, sorted(set(vocabulary()).difference(texts)))
    command = _embed_text(view, view.version.dataset)
    notice(f"Some groups may go unnamed, since the store lacks sentences. Add them with {command}.")
    if not sentences:
        return None
    return _texts(sentences, more, vectors_for(view, sentences + more, []), given=False)


def cache_sentences(view: View, *, load_model: bool = True) -> None:
    """So that a first `explain` needs no model."""
    texts = [*dataset_sentences(view), *vocabulary()]
    if load_model or view.store.encoder or are_cached(view, texts):
        with suppress(NoEncoderError):
            vectors_for(view, texts, [view.version.dataset])
            return
    command = _embed_text(view, view.version.dataset)
    notice(f"So that teammates need not download the model, cache the sentences that describe it with {command}.")
