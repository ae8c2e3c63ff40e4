"""From a selection to rows, by the analyses that the commands call."""

import threading
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
import pyarrow as pa

from featurestore import limits
from featurestore.analyses.failures import Failure
from featurestore.analyses.search import Query, examples_query, search, text_query
from featurestore.analyzers.neighbours import exact_neighbours
from featurestore.errors import FeaturestoreError, suggestion
from featurestore.store.rows import places_in
from featurestore.vectors import Indices, Mask, widen
from featurestore.view.where import matching
from featurestore_jobs.explorer.editing import comparison
from featurestore_jobs.explorer.layout import inside
from featurestore_jobs.explorer.selection import Selection
from featurestore_jobs.explorer.session import Session

_SELECTIONS_KEPT = 16
_BESIDE_EACH = 2


@dataclass(frozen=True)
class Selected:
    """Rows of the session's view, in the order to show them, and a remark on some."""

    rows: Indices
    remarks: dict[int, str] = field(default_factory=dict)


class Selector:
    def __init__(self, session: Session) -> None:
        self.session, self._view = session, session.view
        self.select = lru_cache(_SELECTIONS_KEPT)(self._select)
        # A page asks for one selection in several requests at once, and a search should be done only once.
        self._searching, self._searched = threading.RLock(), lru_cache(_SELECTIONS_KEPT)(self._search)

    def _remarked(self, ids: list[str], remarks: list[str]) -> Selected:
        places = places_in(pa.chunked_array([ids], pa.string()), self._view.dataset.ids)
        rows = self._view.from_dataset(places)
        return Selected(rows, dict(zip(rows.tolist(), remarks, strict=True)))

    def finding(self, title: str) -> Failure:
        findings = {one.title: one for one in self.session.explanations().result().findings}
        if title not in findings:
            raise FeaturestoreError(f"There is no finding called {title}. {suggestion(title, findings)}")
        return findings[title]

    def _copies(self) -> Selected:
        """Each group stands together, after its first image."""
        groups: dict[str, dict[str, str]] = {}
        for copy in self.session.audit().copies:
            groups.setdefault(copy.of, {copy.of: "first of its group"})[copy.id] = f"maybe a copy of {copy.of}"
        remarks = {id: remark for group in groups.values() for id, remark in group.items()}
        return self._remarked(list(remarks), list(remarks.values()))

    def _listed(self, selection: Selection) -> Selected:
        if selection.listed == "copies":
            return self._copies()
        if selection.listed == "labels":
            doubts = self.session.audit().labels
            return self._remarked([one.id for one in doubts], [f"maybe {one.suggested}" for one in doubts])
        flips = comparison(self.session, selection.edits).table.to_pylist()
        remarks = [f"{flip['outcome']}: now {flip['after']}" for flip in flips]
        return self._remarked([flip["id"] for flip in flips], remarks)

    def mask(self, rows: Indices | list[int]) -> Mask:
        marked = np.zeros(len(self._view), bool)
        marked[rows] = True
        return marked

    def _filtered(self, selection: Selection) -> Mask:
        view = self._view
        kept = matching(view, selection.where)
        if selection.ids:
            kept &= self.mask([view.find_row(id) for id in selection.ids])
        if selection.finding:
            kept &= self.mask(view.from_dataset(self.finding(selection.finding).rows))
        if selection.lasso:
            kept &= inside(self.session.positions(), np.array(selection.lasso))
        return kept

    def nearest(self, query: Query, among: Mask | None, k: int) -> Selected:
        hits = search(self._view if among is None else self._view.filter(among), query, k).hits
        return self._remarked([hit.id for hit in hits], [f"cosine {hit.score:.3f}" for hit in hits])

    def _search(self, selection: Selection) -> Selected:
        among = self.mask(self.select(replace(selection, text="", like=None)).rows)
        if not selection.like:
            return self.nearest(text_query(self._view, selection.text), among, selection.k)
        examples = self.select(selection.like).rows
        if not len(examples):
            raise FeaturestoreError("There are no images to find more of. Clear the selection.")
        limits.check(len(examples), limits.SEARCH_EXAMPLES, "The selection", "images to search for")
        return self.nearest(examples_query(self._view.take(np.sort(examples))), among, selection.k)

    def _unsorted(self, selection: Selection) -> Selected:
        if selection.is_search:
            with self._searching:
                return self._searched(selection)
        kept = self._filtered(selection)
        if not selection.listed:
            return Selected(np.flatnonzero(kept).astype(np.int32))
        listed = self._listed(selection)
        return replace(listed, rows=listed.rows[kept[listed.rows]])

    def _select(self, selection: Selection) -> Selected:
        if not selection.sort:
            return self._unsorted(selection)
        found = self.select(replace(selection, sort="", descending=False))
        order = self.session.columns.order(selection.sort, selection.descending)
        return replace(found, rows=order[self.mask(found.rows)[order]])

    def beside(self, title: str) -> Selected:
        """For each of a finding's examples, the nearest images outside it that go well."""
        finding, outcome = self.finding(title), self.session.outcome
        assert outcome
        good = outcome.goodness >= (np.nanmedian(outcome.goodness) if outcome.graded else 1)
        good[self._view.from_dataset(finding.rows)] = False
        if finding.by is not None:
            groups = self._view.categories(str(self.session.inputs.by))
            good &= groups.codes == groups.names.index(finding.by)
        examples = self._view.take([self._view.find_row(case.id) for case in finding.examples])
        rows = np.flatnonzero(good)
        if not len(rows):
            return Selected(rows)
        nearest = exact_neighbours(widen(examples.vectors), self._view.take(rows).vectors, _BESIDE_EACH)[1]
        return Selected(rows[list(dict.fromkeys(nearest.T.ravel().tolist()))])
