"""One version of a dataset with the model's results, and the analyses that have been run on it."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, TypeVar

from featurestore.analyses.audit import Audit, audit
from featurestore.analyses.explain import NO_METHOD, Explanations, explain
from featurestore.errors import FeaturestoreError, listing
from featurestore.notices import notice, with_notices
from featurestore.reports.pages import Pictures
from featurestore.results import Result
from featurestore.scoring.methods import choose_one_run
from featurestore.scoring.options import ScoringOptions
from featurestore.scoring.subject import Subject, make_subject
from featurestore.scoring.verdicts import Outcome, Verdict
from featurestore.store.store import Store
from featurestore.tables.roles import Roles
from featurestore.vectors import Floats
from featurestore.view.pictures import remembering_listing
from featurestore.view.sentences import SentencesLike
from featurestore.view.view import View, open_view
from featurestore.view.where import narrow
from featurestore_jobs.explorer.columns import Columns
from featurestore_jobs.explorer.layout import lay_out

T = TypeVar("T")
_ANALYSES_KEPT = 12


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """What the user gave to `explore`."""

    store: Store
    name: str
    scoring: ScoringOptions
    pictures: Pictures = field(default_factory=Pictures)
    sentences: SentencesLike | None = None
    by: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class _Opened(Result):
    view: View
    subject: Subject | None = None
    verdict: Verdict | None = None


def _names_a_model(scoring: ScoringOptions) -> bool:
    return any(one is not None for one in (scoring.predictions, scoring.concepts, scoring.setup))


@with_notices
def _open(inputs: Inputs, *, again: bool) -> _Opened:
    """Saved labels may no longer fit the model, and must then stay in reach to be corrected."""
    whole, scoring = open_view(inputs.store, inputs.name), inputs.scoring
    try:
        return _scored(whole, scoring)
    except FeaturestoreError as error:
        if _names_a_model(scoring) and not again:
            raise
        notice(f"The images can be browsed, but there are no results to show. {error}")
        return _Opened(whole if _names_a_model(scoring) else narrow(whole, scoring.where, Roles.of(scoring.column)))


def _scored(whole: View, scoring: ScoringOptions) -> _Opened:
    subject = make_subject(whole, scoring)
    verdict, view = choose_one_run(subject, None).verdict(subject), subject.view
    columns = verdict.columns()
    if shadowed := [name for name in columns if name in view.own_columns and name not in view.joined]:
        notice(f"Filters on {listing(shadowed)} go by the dataset's own columns, not by this model's results.")
    columns = {name: cells for name, cells in columns.items() if name not in view.own_columns}
    return _Opened(view.with_cells({name: partial(columns.__getitem__, name) for name in columns}), subject, verdict)


class Session:
    """Without predictions or concepts, there is no `subject` and no `verdict`, and the images can only be browsed."""

    def __init__(self, inputs: Inputs, *, again: bool = False) -> None:
        opened = _open(inputs, again=again)
        self.inputs, self.subject, self.verdict, self.notices = inputs, opened.subject, opened.verdict, opened.notices
        self.view = replace(opened.view, joined={name: cache(cells) for name, cells in opened.view.joined.items()})
        self.labels = self.subject.labels if self.subject else self.view.labels
        self.label_names = View(self.view.dataset).labels.names or self.labels.names
        self.columns, self.listing = Columns(self.view), remembering_listing()
        for name in filter(None, (inputs.by, inputs.group) if self.subject else ()):
            self.view.column(name)  # A slip in its name is an error of the command, not of a page.
        self._analyses: dict[Hashable, Future[Any]] = {}
        self._worker, self._lock = ThreadPoolExecutor(1), threading.Lock()

    def close(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)

    @property
    def outcome(self) -> Outcome | None:
        """What findings go by: how each image went, or else the confidence."""
        if not self.verdict:
            return None
        if self.verdict.outcome.known.any():
            return self.verdict.outcome
        return Outcome(self.verdict.confidence, "confidence", graded=True)

    def analysis(self, key: Hashable, work: Callable[[], T]) -> Future[T]:
        """Long analyses run one at a time, so that their memory doesn't add up. One that failed is tried again."""
        with self._lock:
            known = self._analyses.pop(key, None)
            if not known or (known.done() and known.exception()):
                known = self._worker.submit(work)
            self._analyses[key] = known
            if len(self._analyses) > _ANALYSES_KEPT:
                del self._analyses[next(iter(self._analyses))]
            return known

    def explanations(self) -> Future[Explanations]:
        if not self.subject:
            raise FeaturestoreError("Findings need a model's results. Start again with --predictions or --concepts.")
        inputs = self.inputs
        work = partial(
            explain, self.subject, methods=[NO_METHOD], sentences=inputs.sentences, by=inputs.by, group=inputs.group
        )
        return self.analysis("explain", work)

    def audit(self) -> Audit:
        subject = self.subject
        model = subject.model.verdict if subject and subject.model else None
        label_map = subject.setup.label_map if subject else {}
        work = partial(audit, self.view, self.labels, against=None, model=model, label_map=label_map)
        return self.analysis("audit", work).result()

    def positions(self) -> Floats:
        return self.analysis("map", lambda: lay_out(self.view.vectors)).result()
