"""`cluster`: k-means, with each cluster's prototype, nearest images and nearest sentences."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from featurestore import limits
from featurestore.analyzers import prototypes as analyzer
from featurestore.api.embed_text import SentencesLike, sentence_vectors
from featurestore.encoding import NoEncoderError
from featurestore.errors import UsageError
from featurestore.files.outputs import check_report_output, check_table_output, write_table
from featurestore.files.prototypes import check_prototypes_output, read_prototypes, write_prototypes
from featurestore.files.text import PathLike
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.store.datasets import Where, load
from featurestore.store.store import StoreLike, as_store
from featurestore.vectors import Vectors, top

EXEMPLARS = 8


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


def check_clusters(k: int, seed: int) -> None:
    if not 1 <= k <= limits.CLUSTERS or seed < 0:
        raise UsageError(f"The number of clusters must be from 1 to {limits.CLUSTERS}, and the seed at least 0.")


@with_notices
def cluster(
    store: StoreLike,
    name: str,
    *,
    k: int = 15,
    seed: int = 0,
    sentences: SentencesLike | None = None,
    where: Where = None,
    prototypes: PathLike | None = None,
    save_prototypes: PathLike | None = None,
    out: PathLike | None = None,
    report: PathLike | None = None,
    images: PathLike | None = None,
) -> Clusters:
    """Find k clusters or, with `prototypes`, match the images to ones that were saved."""
    check_clusters(k, seed)
    inputs = [sentences, prototypes]
    check_table_output(out, inputs, always=("id", "cluster", "similarity"))
    check_prototypes_output(save_prototypes, inputs)
    check_report_output(report, inputs)
    store = as_store(store)
    whole = load(store, name)
    dataset = whole.where(where)
    try:
        texts, text_vectors = sentence_vectors(store, whole, sentences)
    except NoEncoderError as error:
        if sentences is not None:
            raise
        notice(f"The clusters get no sentences. {error}")
        texts, text_vectors = [], np.empty((0, store.declared.width), np.float32)
    if prototypes:
        found = analyzer.match(dataset.vectors(), read_prototypes(prototypes, store))
    elif len((found := analyzer.kmeans(dataset.vectors(), k, seed=seed)).prototypes) < k:
        notice(f"There are too few distinct images for {k:,} clusters, so there are {len(found.prototypes):,}.")
    clusters = []
    for number, prototype in enumerate(found.prototypes):
        rows = found.members(number)
        similarity = float(found.similarity[rows].mean()) if len(rows) else None
        nearest = [texts[at] for at in top(text_vectors @ prototype, 3)]
        clusters.append(Cluster(number, len(rows), similarity, dataset.ids_at(rows[:EXEMPLARS]), nearest))
    table = pa.table({"id": dataset.ids, "cluster": found.assignment, "similarity": found.similarity})
    result = Clusters(dataset.version.dataset, dataset.version.id, len(dataset), clusters, found.prototypes, table)
    if save_prototypes:
        write_prototypes(save_prototypes, found.prototypes, store)
    if out:
        write_table(out, table)
    if report:
        from featurestore.reports.groups import write_cluster_report

        write_cluster_report(report, result, dataset, images=images)
    return result
