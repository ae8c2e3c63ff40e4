"""The sentences that a view's images are described with."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from shlex import join

from featurestore.encoders.backends import NoEncoderError
from featurestore.keys import text_keys
from featurestore.notices import notice
from featurestore.plumbing.text import PathLike, clean_text, read_lines
from featurestore.sentences import built_in_sentences
from featurestore.store.text_cache import text_vectors
from featurestore.vectors import Vectors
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
        if view.store.encoder or not view.store.cache("texts").lacks(text_keys(more)).any():
            texts = more
        else:
            command = join([view.store.address, *table_arguments])
            notice(f"To try the table's class names as sentences too, run `featurestore embed-text {command}`.")
    return texts, vectors_for(view, texts, arguments)


def cache_sentences(view: View, *, load_model: bool = True) -> None:
    """So that a first `explain` needs no torch."""
    store, texts = view.store, dataset_sentences(view)
    if load_model or store.encoder or not store.cache("texts").lacks(text_keys(texts)).any():
        with suppress(NoEncoderError):
            vectors_for(view, texts, [view.version.dataset])
            return
    command = join([store.address, view.version.dataset])
    notice(f"For teammates without torch, cache the labels' sentences with `featurestore embed-text {command}`.")
