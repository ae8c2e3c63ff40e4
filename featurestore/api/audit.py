"""`audit`: copies, leaks and doubtful labels."""

from functools import partial
from pathlib import Path

from featurestore.analyses import audit as analysis
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.notices import with_notices
from featurestore.plumbing.text import PathLike
from featurestore.reports.delivery import Delivery
from featurestore.reports.pages import audit_page
from featurestore.scoring.labels import without_placeholders
from featurestore.scoring.options import ScoringOptions
from featurestore.scoring.subject import make_subject
from featurestore.store.store import StoreLike, as_store
from featurestore.tables.concepts import ListsLike, read_label_map
from featurestore.tables.outputs import refuse_to_overwrite
from featurestore.tables.reader import TableLike, read_table
from featurestore.tables.roles import ColumnsLike, Roles
from featurestore.view.view import View, open_view
from featurestore.view.where import Where, narrow


def _check_unedited(out: PathLike | None, view: View) -> None:
    """An earlier table may hold someone's corrections."""
    if out is None or not Path(out).expanduser().is_file() or not view.labels.names:
        return
    try:
        table = read_table(out)
        places = view.locate(table)
    except FeaturestoreError:
        return
    if "label" in table:
        known = places >= 0
        written, stored = table.texts("label").filter(known), view.whole.labels.cells().take(places[known])
        if not written.equals(stored):
            refuse_to_overwrite(out, "has labels that the dataset lacks, which `annotate` would take")


@with_notices
def audit(
    store: StoreLike,
    name: str,
    *,
    against: str | None = None,
    predictions: TableLike | None = None,
    label_map: ListsLike | None = None,
    where: Where = None,
    column: ColumnsLike = None,
    tolerance: float | str | None = None,
    out: PathLike | None = None,
    report: PathLike | None = None,
    images: PathLike | None = None,
) -> analysis.Audit:
    """`predictions` help to judge the labels, best if the model wasn't trained on them.

    `tolerance` is the share of the images that may be flagged.
    """
    if against is not None and not against.strip():
        raise UsageError("--against is empty. Name the other dataset, or leave the option out.")
    store, delivery = as_store(store), Delivery(out=out, report=report, images=images)
    options = ScoringOptions(predictions=predictions, label_map=label_map, where=where, column=column)
    delivery.check(options.inputs, analysis.AUDIT_COLUMNS, sometimes=["label"])
    view = open_view(store, name)
    other = open_view(store, against) if against else None
    if other is not None and other.version.reference == view.version.reference:
        raise UsageError("--against needs another dataset. Copies within this one are found anyway.")
    mapping = {} if label_map is None else read_label_map(label_map)
    model = None
    if predictions is None:
        view = narrow(view, where, Roles.of(column))
    else:
        subject = make_subject(view, options)
        view = subject.view
        model = subject.model.verdict if subject.model else None
    _check_unedited(out, view)
    labels = without_placeholders(view.labels, mapping)
    result = analysis.audit(view, labels, against=other, model=model, label_map=mapping, tolerance=tolerance)
    return delivery.deliver(result, view, partial(audit_page, None if other is None else View(other.dataset)))
