"""`cluster`: k-means, or matching images to saved prototypes."""

from featurestore.analyses import cluster as analysis
from featurestore.encoders.identity import Profile
from featurestore.notices import with_notices
from featurestore.plumbing.text import PathLike
from featurestore.reports.delivery import Delivery
from featurestore.reports.pages import cluster_page
from featurestore.store.store import StoreLike, as_store
from featurestore.tables.prototypes import check_prototypes_output, read_prototypes, write_prototypes
from featurestore.tables.roles import ColumnsLike, Roles
from featurestore.view.sentences import SentencesLike
from featurestore.view.view import open_view
from featurestore.view.where import Where, narrow, where_files


@with_notices
def cluster(
    store: StoreLike,
    name: str,
    *,
    k: int = 15,
    seed: int = 0,
    sentences: SentencesLike | None = None,
    where: Where = None,
    column: ColumnsLike = None,
    prototypes: PathLike | None = None,
    save_prototypes: PathLike | None = None,
    out: PathLike | None = None,
    report: PathLike | None = None,
    images: PathLike | None = None,
) -> analysis.Clusters:
    """Find k clusters or, with `prototypes`, match the images to ones that were saved."""
    delivery, inputs = Delivery(out=out, report=report, images=images), [sentences, prototypes, *where_files(where)]
    delivery.check(inputs, analysis.CLUSTER_COLUMNS)
    check_prototypes_output(save_prototypes, inputs)
    store, saved = as_store(store), None
    view = narrow(open_view(store, name), where, Roles.of(column))
    if prototypes:
        saved, made_with = read_prototypes(prototypes)
        store.check_encoder(made_with, str(prototypes), ignored=("precision",))
    result = analysis.cluster(view, k=k, seed=seed, sentences=sentences, prototypes=saved)
    if save_prototypes:
        write_prototypes(save_prototypes, result.prototypes, store.profile() or Profile())
    return delivery.deliver(result, view, cluster_page)
