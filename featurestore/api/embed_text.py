"""`embed-text`: fill the cache, so that a later analysis needs no model."""

from collections.abc import Sequence
from dataclasses import dataclass

from featurestore.encoders.identity import Profile
from featurestore.notices import with_notices
from featurestore.results import Result
from featurestore.scoring.options import ScoringOptions, Words, choose_setup
from featurestore.scoring.texts import all_texts, predicted_texts
from featurestore.sentences import built_in_sentences, vocabulary
from featurestore.store.encoder_choice import check_model
from featurestore.store.setups import Setup
from featurestore.store.store import StoreLike, as_store
from featurestore.store.text_cache import text_vectors
from featurestore.tables.concepts import ListsLike
from featurestore.tables.predictions import read_predictions
from featurestore.tables.reader import TableLike
from featurestore.tables.roles import ColumnsLike, Roles
from featurestore.view.categories import Categories
from featurestore.view.sentences import SentencesLike, dataset_sentences, read_sentences
from featurestore.view.view import open_view


@dataclass(frozen=True)
class EmbeddedTexts(Result):
    encoded: int
    cached: int
    cut: int


def _texts_for_predictions(setup: Setup, predictions: TableLike, roles: Roles) -> list[str]:
    given = read_predictions(predictions, roles)
    texts: list[str] = []
    if given.prediction is not None:
        texts += predicted_texts(setup, Categories.of(given.prediction).names)
    if "label" in given.columns:
        texts += built_in_sentences(Categories.of(given.columns["label"]()).names)
    return texts


@with_notices
def embed_text(
    store: StoreLike,
    name: str | None = None,
    *,
    concepts: ListsLike | None = None,
    prompt: Words = None,
    setup: str | None = None,
    sentences: SentencesLike | None = None,
    predictions: TableLike | None = None,
    column: ColumnsLike = None,
    texts: Sequence[str] = (),
    model: str | None = None,
    precision: str | None = None,
    resize: str | None = None,
) -> EmbeddedTexts:
    """Cache every text that `score`, `explain`, `cluster` or `search` could need with these options.

    The built-in sentences and vocabulary are included if a dataset is named, or if nothing else is.
    """
    store, choice = as_store(store, new=True), Profile(model, precision, resize)
    store.check_vacant()
    chosen = choose_setup(store, ScoringOptions(concepts=concepts, prompt=prompt, setup=setup), needed=False).setup
    wanted = all_texts(chosen) + read_sentences(list(texts))
    if sentences is not None:
        wanted += read_sentences(sentences)
    if predictions is not None:
        wanted += _texts_for_predictions(chosen, predictions, Roles.of(column))
    view = open_view(as_store(store), name) if name else None
    check_model(store, choice)
    if sentences is not None or (view is None and not wanted):
        wanted += vocabulary()
    requests: dict[str | None, list[str]] = {None: list(dict.fromkeys(wanted))}
    if view is not None:
        requests[view.dataset.owner] = sorted({*dataset_sentences(view), *vocabulary()} - set(wanted))
    done = [
        text_vectors(store, own, owner=owner, choice=choice, must_keep=True) for owner, own in requests.items() if own
    ]
    return EmbeddedTexts(
        sum(one.encoded for one in done), sum(one.cached for one in done), sum(int(one.cut.sum()) for one in done)
    )
