"""`embed-text`: fill the cache, so that a later analysis needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from shlex import join

import pyarrow as pa

from featurestore.encoder import Profile
from featurestore.encoding import check_model, text_vectors
from featurestore.files.concepts import ListsLike
from featurestore.files.predictions import Predictions, read_predictions
from featurestore.files.tables import TableLike
from featurestore.files.text import PathLike, clean_text, read_lines
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.scoring.options import Names, Options
from featurestore.scoring.scoring import class_texts, predicted_texts
from featurestore.sentences import built_in_sentences
from featurestore.store.datasets import Dataset, load
from featurestore.store.keys import text_keys
from featurestore.store.store import Store, StoreLike, as_store
from featurestore.vectors import Vectors

SentencesLike = PathLike | Sequence[str]


@dataclass(frozen=True)
class EmbeddedTexts(Result):
    encoded: int
    cached: int
    cut: int


def read_sentences(sentences: SentencesLike) -> list[str]:
    if isinstance(sentences, str) or not isinstance(sentences, Sequence):
        return read_lines(sentences)
    return list(dict.fromkeys(text for sentence in sentences if (text := clean_text(sentence, "the sentences"))))


def _with_labels(labels: pa.Array | pa.ChunkedArray) -> list[str]:
    return built_in_sentences(labels.unique().drop_null().to_pylist())


def dataset_sentences(dataset: Dataset) -> list[str]:
    """The built-in sentences, and one for each of the dataset's labels."""
    return _with_labels(dataset.table["label"]) if "label" in dataset.table.column_names else built_in_sentences()


def sentence_vectors(
    store: Store, whole: Dataset, sentences: SentencesLike | None, predictions: Predictions | None = None
) -> tuple[list[str], Vectors]:
    """The user's sentences, or else the dataset's. Those for a table's labels join them if that needs no model."""
    texts, words = dataset_sentences(whole), [store.address, whole.version.dataset]
    if sentences is not None:
        texts = read_sentences(sentences) or texts
        words += ["--sentences", "FILE" if isinstance(sentences, list | tuple) else str(sentences)]
    elif predictions and "label" not in whole.table.column_names and predictions.label is not None:
        more = _with_labels(predictions.label)
        if store.encoder or not store.cache("texts").lacks(text_keys(more)).any():
            texts = more
        else:
            command = join([store.address, "--predictions", predictions.table.name])
            notice(f"To try the table's class names as sentences too, run `featurestore embed-text {command}`.")
    return texts, text_vectors(store, texts, owner=whole.owner, command=join(words)).vectors


@with_notices
def embed_text(
    store: StoreLike,
    name: str | None = None,
    *,
    concepts: ListsLike | None = None,
    prompt: Names = None,
    setup: str | None = None,
    sentences: SentencesLike | None = None,
    predictions: TableLike | None = None,
    texts: Sequence[str] = (),
    model: str | None = None,
    precision: str | None = None,
    resize: str | None = None,
) -> EmbeddedTexts:
    """Cache every text that `score`, `explain`, `cluster` or `search` could need with these options.

    The built-in sentences are included if a dataset is named, or if nothing else is.
    """
    store, choice = as_store(store, new=True), Profile(model, precision, resize)
    store.check_vacant()
    chosen = Options(concepts, prompt, setup=setup).resolve(store, needed=False)
    wanted = [*class_texts(chosen, "zeroshot", 1), *class_texts(chosen, "ensemble", 1)]
    wanted += [chosen.concept_text(cls, concept) for cls, own in chosen.concepts.items() for concept in own]
    wanted += read_sentences(list(texts)) + ([] if sentences is None else read_sentences(sentences))
    if predictions is not None:
        given = read_predictions(predictions)
        wanted += [] if given.prediction is None else predicted_texts(chosen, given.prediction.unique().to_pylist())
        wanted += [] if given.label is None else _with_labels(given.label)
    dataset = load(as_store(store), name) if name else None
    check_model(store, choice)
    wanted = list(dict.fromkeys(wanted)) or ([] if dataset else built_in_sentences())
    requests: dict[str | None, list[str]] = {None: wanted}
    if dataset:
        requests[dataset.owner] = sorted(set(dataset_sentences(dataset)) - set(wanted))
    done = [
        text_vectors(store, own, owner=owner, choice=choice, must_keep=True) for owner, own in requests.items() if own
    ]
    return EmbeddedTexts(
        sum(one.encoded for one in done), sum(one.cached for one in done), sum(int(one.cut.sum()) for one in done)
    )
