"""`search`: the images nearest to a text, an image, a vector or some ids."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from featurestore import limits
from featurestore.analyses import search as analysis
from featurestore.errors import UsageError
from featurestore.notices import with_notices
from featurestore.plumbing.text import PathLike, clean_text
from featurestore.reports.delivery import Delivery
from featurestore.reports.pages import search_page
from featurestore.store.store import StoreLike, as_store
from featurestore.tables.reader import TableLike, read_table
from featurestore.tables.roles import ColumnsLike, Roles
from featurestore.view.neighbours import warm_neighbours
from featurestore.view.view import View, open_view
from featurestore.view.where import Where, narrow, where_files


def _examples(source: View, id: str | Sequence[str] | None, ids: TableLike | None, roles: Roles) -> View:
    if ids is None:
        named = [id] if isinstance(id, str) else id or []
        return source.take(list(dict.fromkeys(source.find_row(str(one)) for one in named)))
    table = read_table(ids, roles=roles)
    places = source.locate_listed(table)
    places = np.unique(places[places >= 0])
    limits.check(len(places), limits.SEARCH_EXAMPLES, table.name, "images to search for")
    return source.take(places)


@with_notices
def search(
    store: StoreLike,
    name: str,
    text: str | Any = None,
    *,
    image: PathLike | None = None,
    id: str | Sequence[str] | None = None,
    ids: TableLike | None = None,
    from_dataset: str | None = None,
    vector: Any = None,
    k: int = 10,
    where: Where = None,
    column: ColumnsLike = None,
    out: PathLike | None = None,
    report: PathLike | None = None,
    images: PathLike | None = None,
) -> analysis.Hits:
    """Scores are cosines. Ids are those of `from_dataset`, or else of this one. A vector may stand in the text's place.

    Pass an open Store to keep the index in memory between calls.
    """
    if vector is None and not isinstance(text, str | None):
        text, vector = None, text
    if isinstance(ids, list | tuple):
        id, ids = ids, None
    text = clean_text(text or "", "the query")
    has_id, has_ids = id is not None and len(id) > 0, ids is not None
    by_id = has_id or has_ids
    queries = [bool(text), bool(image), has_id, has_ids, vector is not None]
    if queries.count(True) != 1 or k < 1:
        raise UsageError("Search needs exactly one of a text, --image, --id and --ids, and a -k of at least 1.")
    if from_dataset and not by_id:
        raise UsageError("--from says whose ids --id or --ids names. Give one of them.")
    delivery, roles = Delivery(out=out, report=report, images=images), Roles.of(column)
    delivery.check([image, ids, *where_files(where)], ["id", "score", "like"])
    store = as_store(store)
    neighbours = warm_neighbours(store, name)
    view = narrow(neighbours.view, where, roles)
    if by_id:
        source = open_view(store, from_dataset) if from_dataset else neighbours.view
        query = analysis.examples_query(_examples(source, id, ids, roles))
    elif text:
        query = analysis.text_query(view, text)
    else:
        query = analysis.image_query(view, image) if image else analysis.vector_query(store, vector)
    return delivery.deliver(analysis.search(view, query, k, neighbours=neighbours), view, search_page)
