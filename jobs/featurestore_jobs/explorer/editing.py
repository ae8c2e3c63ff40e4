"""Concepts with some of them edited, and what `compare` says of that."""

from copy import copy
from dataclasses import replace

from featurestore import limits
from featurestore.analyses.compare import Comparison, compare
from featurestore.errors import FeaturestoreError
from featurestore.plumbing.text import clean_text
from featurestore.scoring.options import ScoringOptions
from featurestore.scoring.subject import Subject, make_subject
from featurestore.tables.concepts import Lists
from featurestore_jobs.explorer.selection import Edit
from featurestore_jobs.explorer.session import Session


def _with_concepts(session: Session) -> Subject:
    if not session.subject or not session.subject.zero_shot:
        raise FeaturestoreError("There are no concepts to edit. Start again with --concepts FILE.")
    return session.subject


def edited_concepts(session: Session, edits: tuple[Edit, ...]) -> Lists:
    concepts = copy(_with_concepts(session).setup.concepts)  # A copy still knows which images chose them.
    for name, place, text in edits:
        if place not in range(len(concepts.get(name, ()))):
            raise FeaturestoreError(f"The class {name} has no concept number {place + 1}. Undo the edits.")
        limits.check(len(text), limits.TEXT_CHARACTERS, "The concept", "characters")
        own = list(concepts[name])
        own[place] = clean_text(text, "the concept") or own[place]
        concepts[name] = own
    return concepts


def comparison(session: Session, edits: tuple[Edit, ...]) -> Comparison:
    """The default method before and after, on the session's rows."""
    setup = _with_concepts(session).setup
    options = ScoringOptions(
        prompt=setup.prompts, label_map=setup.label_map, k=setup.k or None, weighting=setup.weighting
    )
    whole = session.view.whole
    sides = [replace(options, concepts=own) for own in (setup.concepts, edited_concepts(session, edits))]

    def work() -> Comparison:
        before, after = (make_subject(whole, side, among=session.view) for side in sides)
        return compare(before, after, group=session.inputs.group)

    return session.analysis(edits, work).result()
