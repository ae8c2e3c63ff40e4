"""`drift`: whether and how a dataset differs from another."""

from functools import partial

from featurestore.analyses import drift as analysis
from featurestore.notices import with_notices
from featurestore.plumbing.text import PathLike
from featurestore.reports.delivery import Delivery
from featurestore.reports.pages import drift_page
from featurestore.store.store import StoreLike, as_store
from featurestore.tables.roles import ColumnsLike, Roles
from featurestore.view.view import open_view
from featurestore.view.where import Where, narrow, where_files


@with_notices
def drift(
    store: StoreLike,
    old: str,
    new: str,
    *,
    where: Where = None,
    column: ColumnsLike = None,
    group: str | None = None,
    tolerance: float | str | None = None,
    out: PathLike | None = None,
    report: PathLike | None = None,
    images: PathLike | None = None,
) -> analysis.Drift:
    """`where` narrows both datasets. `tolerance` is by how much any set's share of the images may change.

    `images` is where the new one's pictures are.
    """
    store, delivery = as_store(store), Delivery(out=out, report=report, images=images)
    delivery.check(where_files(where), analysis.DRIFT_COLUMNS[:2], sometimes=analysis.DRIFT_COLUMNS)
    was, now = (narrow(open_view(store, name), where, Roles.of(column)) for name in (old, new))
    result = analysis.drift(was, now, group=group, tolerance=tolerance)
    return delivery.deliver(result, now, partial(drift_page, was.whole))
