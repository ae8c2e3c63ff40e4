"""k-means, with each cluster's prototype, nearest images and nearest sentences."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from featurestore import limits
from featurestore.analyzers.prototypes import kmeans, match
from featurestore.encoders.identity import NoEncoderError
from featurestore.errors import UsageError
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.vectors import Vectors, top
from featurestore.view.sentences import SentencesLike, sentence_vectors
from featurestore.view.view import View

CLUSTER_COLUMNS = ("id", "cluster", "similarity")
_EXEMPLARS, _SENTENCES = 8, 3


@dataclass(frozen=True)
class Cluster:
    """`similarity` is the mean cosine of its images to its prototype, and `exemplars` are the nearest ids."""

    cluster: int
    size: int
    similarity: float | None
    exemplars: list[str]
    sentences: list[str]


@dataclass(frozen=True)
class Clusters(Result):
    name: str
    version: str
    rows: int
    clusters: list[Cluster]
    prototypes: Vectors = field(repr=False)
    table: pa.Table = field(repr=False)


def check_clusters(count: int, seed: int) -> None:
    if not 1 <= count <= limits.CLUSTERS or seed < 0:
        raise UsageError(f"The number of clusters must be from 1 to {limits.CLUSTERS}, and the seed at least 0.")


@with_notices
def cluster(
    view: View, *, k: int = 15, seed: int = 0, sentences: SentencesLike | None = None, prototypes: Vectors | None = None
) -> Clusters:
    """Find k clusters or, with `prototypes`, match the images to those."""
    check_clusters(k, seed)
    try:
        texts, text_vectors = sentence_vectors(view, sentences)
    except NoEncoderError as error:
        if sentences is not None:
            raise
        notice(f"The clusters get no sentences. {error}")
        texts, text_vectors = [], np.empty((0, view.store.declared.width), np.float32)
    found = kmeans(view.vectors, k, seed=seed) if prototypes is None else match(view.vectors, prototypes)
    if prototypes is None and len(found.prototypes) < k:
        notice(f"There are too few distinct images for {k:,} clusters, so there are {len(found.prototypes):,}.")
    clusters = []
    for number, prototype in enumerate(found.prototypes):
        rows = np.flatnonzero(found.assignment == number)
        similarity = found.similarity[rows]
        exemplars = view.ids_at(rows[top(similarity, _EXEMPLARS)])
        nearest = [texts[at] for at in top(text_vectors @ prototype, _SENTENCES)]
        clusters.append(Cluster(number, len(rows), float(similarity.mean()) if len(rows) else None, exemplars, nearest))
    table = pa.table([view.ids, found.assignment, found.similarity], names=list(CLUSTER_COLUMNS))
    return Clusters(view.version.dataset, view.version.id, len(view), clusters, found.prototypes, table)
