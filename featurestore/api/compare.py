"""`compare`: two scorings of the same images, side by side."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from featurestore.analyses import compare as analysis
from featurestore.notices import with_notices
from featurestore.plumbing.text import PathLike
from featurestore.reports.delivery import Delivery
from featurestore.reports.pages import compare_page
from featurestore.scoring.options import Ks, ScoringOptions, Words
from featurestore.scoring.sides import subjects
from featurestore.store import setups
from featurestore.store.store import Store, StoreLike, as_store
from featurestore.tables.concepts import SUFFIXES, ListsLike
from featurestore.tables.reader import TableLike
from featurestore.tables.roles import ColumnsLike, Roles
from featurestore.view.view import open_view
from featurestore.view.where import Where


def _side(store: Store, side: ListsLike | TableLike, options: ScoringOptions) -> ScoringOptions:
    if isinstance(side, str) and not Path(side).is_file():
        is_saved = side.partition("@")[0] in setups.saved(store.records)
        if is_saved or "." not in side:
            return replace(options, setup=side)
    concept_file = isinstance(side, str | os.PathLike) and Path(side).suffix.lower() in SUFFIXES
    id_headings = {"id", "ids", "file_name", "filename", "filepath", Roles.of(options.column).headings.get("id")}
    if concept_file or (isinstance(side, Mapping) and id_headings.isdisjoint(side)):
        return replace(options, concepts=side)
    return replace(options, predictions=side)


@with_notices
def compare(
    store: StoreLike,
    name: str,
    before: ListsLike | TableLike,
    after: ListsLike | TableLike,
    *,
    column: ColumnsLike = None,
    prompt: Words = None,
    label_map: ListsLike | None = None,
    k: Ks = None,
    weighting: str | None = None,
    method: str | None = None,
    where: Where = None,
    by: str | None = None,
    group: str | None = None,
    tolerance: float | str | None = None,
    watch: Words = None,
    seed: int = 0,
    out: PathLike | None = None,
    report: PathLike | None = None,
    images: PathLike | None = None,
) -> analysis.Comparison:
    """Each side is a concept file, a predictions table or the name of a saved set-up.

    `tolerance` is the harm to the mean outcome that is accepted. `watch` names columns or conditions whose sets are
    each checked.
    """
    options = ScoringOptions(column=column, prompt=prompt, label_map=label_map, k=k, weighting=weighting, where=where)
    delivery = Delivery(out=out, report=report, images=images)
    watched = [watch] if isinstance(watch, str) else list(watch or [])
    inputs = [before, after, *options.inputs, *(text[1:] for text in watched if text.startswith("@"))]
    delivery.check(inputs, analysis.COMPARISON_COLUMNS, sometimes=["finding"])
    whole = open_view(as_store(store), name)
    first, second = subjects(whole, _side(whole.store, before, options), _side(whole.store, after, options))
    result = analysis.compare(
        first, second, method=method, by=by, group=group, tolerance=tolerance, watch=watched, seed=seed
    )
    return delivery.deliver(result, whole, compare_page)
