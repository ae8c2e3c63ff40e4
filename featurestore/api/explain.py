"""`explain`: a model's failure modes, in words."""

from featurestore.analyses import explain as analysis
from featurestore.analyses.modes import LbeeOptions
from featurestore.findings.candidates import FINDING_COLUMNS
from featurestore.notices import with_notices
from featurestore.plumbing.text import PathLike
from featurestore.reports.delivery import Delivery
from featurestore.reports.pages import explain_page
from featurestore.scoring.options import Ks, ScoringOptions, Words, listed
from featurestore.scoring.subject import make_subject
from featurestore.store.store import StoreLike, as_store
from featurestore.tables.concepts import ListsLike
from featurestore.tables.reader import TableLike
from featurestore.tables.roles import ColumnsLike, Roles
from featurestore.view.sentences import SentencesLike
from featurestore.view.view import open_view
from featurestore.view.where import Where


@with_notices
def explain(
    store: StoreLike,
    name: str,
    *,
    predictions: TableLike | None = None,
    column: ColumnsLike = None,
    concepts: ListsLike | None = None,
    prompt: Words = None,
    label_map: ListsLike | None = None,
    k: Ks = None,
    weighting: str | None = None,
    setup: str | None = None,
    sentences: SentencesLike | None = None,
    relevance: TableLike | None = None,
    method: Words = None,
    by: str | None = None,
    group: str | None = None,
    where: Where = None,
    split: str = LbeeOptions.split,
    margin: float = LbeeOptions.margin,
    clusters: int = LbeeOptions.clusters,
    per_cluster: int = LbeeOptions.per_cluster,
    pool: int = LbeeOptions.pool,
    seed: int = LbeeOptions.seed,
    out: PathLike | None = None,
    report: PathLike | None = None,
    images: PathLike | None = None,
    truth: PathLike | None = None,
    predicted: PathLike | None = None,
) -> analysis.Explanations:
    """Ranked findings of where the model fails. Confidence is the table's, or else ORCA-R's."""
    options = ScoringOptions(
        concepts=concepts,
        predictions=predictions,
        column=column,
        prompt=prompt,
        label_map=label_map,
        k=k,
        weighting=weighting,
        setup=setup,
        where=where,
    )
    lbee = LbeeOptions(split=split, margin=margin, clusters=clusters, per_cluster=per_cluster, pool=pool, seed=seed)
    delivery = Delivery(out=out, report=report, images=images, truth=truth, predicted=predicted)
    delivery.check([*options.inputs, sentences, relevance], FINDING_COLUMNS)
    subject = make_subject(open_view(as_store(store), name), options)
    result = analysis.explain(
        subject,
        methods=listed(method),
        sentences=sentences,
        relevance=relevance,
        roles=Roles.of(column),
        by=by,
        group=group,
        lbee=lbee,
    )
    return delivery.deliver(result, subject.view, explain_page)
