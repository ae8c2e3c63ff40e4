"""What the page may ask of a session. `static/types.d.ts` has the same shapes for the page."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from featurestore import limits
from featurestore.analyses.search import examples_query
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.scoring.methods import model_name
from featurestore.view.pictures import find_pictures
from featurestore.view.where import conditions_of
from featurestore_jobs.explorer import cards, counting
from featurestore_jobs.explorer.commands import Commands
from featurestore_jobs.explorer.editing import comparison
from featurestore_jobs.explorer.review import Review
from featurestore_jobs.explorer.selecting import Selector
from featurestore_jobs.explorer.selection import Selection
from featurestore_jobs.explorer.session import Session

Fields = Mapping[str, str]
_PAGE_ROWS = 120
_SMALL_SIDE = 256
_NEIGHBOURS = 12
_DOTS = 6000
_LABELS_OFFERED = 5000
_SUMMED_UP = ("name", "rows", "model", "basis", "outcome", "performance", "units", "too_few_units", "sink", "notices")


def _without(selection: Selection, *columns: str) -> Selection:
    """Counts for a column leave its own filters out, so that they show what else could be chosen."""
    kept = [condition.text for condition in conditions_of(selection.where) if condition.column not in columns]
    return replace(selection, where=tuple(kept), sort="", descending=False)


class Answers:
    def __init__(self, session: Session) -> None:
        self.session, self.selector, self.review = session, Selector(session), Review(session.view)
        self._commands = Commands(self.selector)

    def why_unsavable(self) -> str | None:
        inputs = self.session.inputs
        if "@" in inputs.name:
            return "Only the newest version can be annotated, and this explorer was started on a fixed one."
        return inputs.store.refusal_to_write()

    def overview(self, selection: Selection, fields: Fields) -> object:
        session, view = self.session, self.session.view
        subject, verdict, outcome = session.subject, session.verdict, session.outcome
        return {
            "name": view.version.dataset,
            "version": view.version.id,
            "rows": len(view),
            "things": "objects" if "BOX" in view.version.content.columns else "images",
            "model": subject and model_name(subject),
            "outcome": outcome and {"name": outcome.name, "graded": outcome.graded, "mean": outcome.mean()},
            "columns": session.columns.names,
            "labels": session.label_names[:_LABELS_OFFERED],
            "concepts": list(subject.setup.concepts.items()) if subject and subject.zero_shot else None,
            "has_matrix": bool(
                verdict and "prediction" in view.joined and verdict.known.any() and session.labels.names
            ),
            "unsavable": self.why_unsavable(),
            "notices": session.notices,
        }

    def findings(self, selection: Selection, fields: Fields) -> object:
        found = self.session.explanations().result()
        view = self.session.view
        findings = [
            {
                "title": one.title,
                "finding": replace(one, examples=[], others=[]),
                "cards": cards.cards(self.session, np.array([view.find_row(case.id) for case in one.examples]), {}),
            }
            for one in found.findings
        ]
        return {name: getattr(found, name) for name in _SUMMED_UP} | {"findings": findings}

    def beside(self, selection: Selection, fields: Fields) -> object:
        return cards.cards(self.session, self.selector.beside(selection.finding).rows, {})

    def summary(self, selection: Selection, fields: Fields) -> object:
        rows, outcome = self.selector.select(selection).rows, self.session.outcome
        rest = outcome and outcome.mean(np.flatnonzero(~self.selector.mask(rows)))
        is_finding = bool(selection.finding) and selection.narrowing == Selection(finding=selection.finding)
        return {
            "rows": len(rows),
            "performance": outcome and outcome.mean(rows),
            "rest": self.selector.finding(selection.finding).rest if is_finding else rest,
            "tested": is_finding,
            "command": self._commands.of(selection),
        }

    def rows(self, selection: Selection, fields: Fields) -> object:
        selected, page = self.selector.select(selection), fields.get("page", "0")
        if not page.isdecimal() or len(page) > 9:
            raise UsageError("A page is a number.")
        rows = selected.rows[int(page) * _PAGE_ROWS :][:_PAGE_ROWS]
        return {
            "total": len(selected.rows),
            "size": _PAGE_ROWS,
            "cards": cards.cards(self.session, rows, selected.remarks),
        }

    def pictures(self, ids: list[str]) -> object:
        limits.check(len(ids), limits.REQUEST_IMAGES, "The request", "pictures")
        session = self.session
        return find_pictures(
            session.view, ids, session.inputs.pictures.images, side=_SMALL_SIDE, listing=session.listing
        )

    def facet(self, selection: Selection, fields: Fields) -> object:
        column = fields.get("column", "")
        rows = self.selector.select(_without(selection, column)).rows
        return counting.facet(self.session.columns.parts(column), rows, self.session.outcome)

    def matrix(self, selection: Selection, fields: Fields) -> object:
        session = self.session
        if not session.verdict:
            raise FeaturestoreError("Confusions need a model's results. Start again with --predictions or --concepts.")
        rows = self.selector.select(_without(selection, "label", "prediction")).rows
        labels, predictions = session.columns.parts("label"), session.columns.parts("prediction")
        return counting.matrix(labels, predictions, session.verdict.correct, rows)

    def map(self, selection: Selection, fields: Fields) -> object:
        """A sample of the selection, whatever the lasso, over a sample of the other rows."""
        positions = self.session.positions()
        chosen = self.selector.mask(self.selector.select(replace(selection, lasso=())).rows)
        rng = np.random.default_rng(0)
        dots, others = (rng.permutation(np.flatnonzero(own))[:_DOTS] for own in (chosen, ~chosen))
        names, colours, ordered = [], np.zeros(len(dots), int), False
        if fields.get("colour"):
            parts = self.session.columns.parts(fields["colour"])
            used, colours = np.unique(parts.codes[dots], return_inverse=True)
            names, ordered = [parts.names[code] if code >= 0 else "(rare)" for code in used], parts.ordered
        return {
            "rows": int(chosen.sum()),
            "dots": positions[dots].astype(float).round(4),
            "others": positions[others].astype(float).round(3),
            "colours": colours,
            "names": names,
            "ordered": ordered,
        }

    def image(self, selection: Selection, fields: Fields) -> object:
        row = self.session.view.find_row(fields.get("image", ""))
        return cards.detail(self.session, row, self.selector.select(selection))

    def neighbours(self, selection: Selection, fields: Fields) -> object:
        view = self.session.view
        row = view.find_row(fields.get("image", ""))
        found = self.selector.nearest(examples_query(view.take([row])), None, _NEIGHBOURS + 1)
        return cards.cards(self.session, found.rows[found.rows != row][:_NEIGHBOURS], found.remarks)

    def comparison(self, selection: Selection, fields: Fields) -> object:
        found = comparison(self.session, selection.edits)
        return {name: getattr(found, name) for name in ("metrics", "flipped", "fixed", "broken", "notices")}

    def decisions(self, selection: Selection, fields: Fields) -> object:
        decisions = self.review.decisions()
        fitting = self.review.still_fitting() if decisions else {}
        return [{"id": id, "label": one.label, "fits": id in fitting} for id, one in decisions.items()]
