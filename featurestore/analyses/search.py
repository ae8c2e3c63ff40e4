"""The images nearest to a text, an image, a vector, or some images of a dataset."""

from dataclasses import dataclass, field
from shlex import join
from typing import Any

import numpy as np

from featurestore.encoders.backends import checked
from featurestore.errors import FeaturestoreError
from featurestore.images import decoding
from featurestore.images.failures import UnreadableError
from featurestore.images.files import read_image_bytes
from featurestore.images.preparing import prepare
from featurestore.images.scaling import Reading
from featurestore.keys import KeyIndex, as_keys, derived_key, key_of
from featurestore.notices import with_notices
from featurestore.plumbing.text import PathLike, existing
from featurestore.results import Result
from featurestore.store.encoder_choice import get_encoder
from featurestore.store.rows import readings_in
from featurestore.store.store import Store
from featurestore.store.text_cache import text_vectors
from featurestore.vectors import Vectors, unit, usable, widen
from featurestore.view.neighbours import Neighbours, scan
from featurestore.view.view import View


@dataclass(frozen=True)
class Hit:
    """Where several images were searched for, `like` is the one that it is nearest to."""

    id: str
    score: float
    like: str | None = None


@dataclass(frozen=True)
class Hits(Result):
    listed = "hits"

    hits: list[Hit]
    exact: bool
    query: str = field(default="", compare=False)


@dataclass(frozen=True)
class Query:
    """`examples` are the images whose vectors these are, if any."""

    description: str
    vectors: Vectors
    is_text: bool = False
    examples: View | None = None


def text_query(view: View, text: str) -> Query:
    """To keep the text would mean to write a whole HDF5 file anew."""
    store, command = view.store, join([view.store.address, "--text", text])
    found = text_vectors(store, [text], owner=view.dataset.owner, command=command, keep=not store.objects.one_writer)
    return Query(text, found.vectors, is_text=True)


def image_query(view: View, image: PathLike) -> Query:
    """The image is decoded as the dataset's own are."""
    store, asked = view.store, Reading.chosen(None, None, readings_in(view.dataset.table))
    try:
        data = read_image_bytes(str(existing(image)))
        reading = decoding.reading_of(data, asked)
        keys = as_keys([derived_key(key_of(data), box="", decoding=str(reading))])
        if not store.cache("images").lacks(keys).any():
            return Query(str(image), store.cache("images").read(keys))
        decoding.decode(data, reading, needed=1)  # So that a bad file is refused before the model loads.
    except (UnreadableError, OSError) as error:
        raise FeaturestoreError(f"{image} can't be read: {error}.") from error
    encoder = get_encoder(store)
    pixels = prepare(data, encoder.identity.preprocessing, reading=reading)
    return Query(str(image), checked(encoder.encode_images(pixels[None]), encoder))


def vector_query(store: Store, vector: Any) -> Query:
    width = store.declared.width
    try:
        vectors = np.atleast_2d(np.asarray(vector, np.float32))
    except (TypeError, ValueError):
        raise FeaturestoreError("A search takes a text, or a vector of numbers.") from None
    if vectors.shape[1:] != (width,) or not len(vectors) or not usable(vectors).all():
        raise FeaturestoreError(
            f"A vector for {store.address} has {width} finite numbers that aren't all zero; "
            f"this has the shape {np.shape(vector)}."
        )
    return Query("a vector", unit(vectors))


def examples_query(examples: View) -> Query:
    description = examples.ids_at([0])[0] if len(examples) == 1 else f"{len(examples):,} images"
    return Query(description, widen(examples.vectors), examples=examples)


@with_notices
def search(view: View, query: Query, k: int, *, neighbours: Neighbours | None = None) -> Hits:
    """A hit's score is its cosine to the nearest of the queries. Several examples are not among their own hits.

    `neighbours` serves a single query on a whole version. All else is searched exactly.
    """
    examples = query.examples if query.examples and len(query.examples) > 1 else None
    if examples and examples.version == view.version:
        view = view.filter(~KeyIndex(examples.keys).has(view.keys))
    if not len(view):
        return Hits([], True, query.description)
    if neighbours and view is neighbours.view and len(query.vectors) == 1:
        found = neighbours.nearest(query.vectors, k, is_text=query.is_text)
    else:
        found = scan(view, query.vectors, k)
    likes = examples.ids_at(found.queries) if examples else [None] * len(found.rows)
    hits = map(Hit, view.ids_at(found.rows), found.cosines.tolist(), likes)
    return Hits(sorted(hits, key=lambda hit: (-hit.score, hit.id)), found.exact, query.description)
