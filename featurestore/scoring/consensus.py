"""The method `consensus`, for a set-up's concepts and for a user's own model."""

from dataclasses import replace

from featurestore.analyzers.consensus import consensus, consensus_for_model
from featurestore.errors import UsageError
from featurestore.scoring.labels import is_number
from featurestore.scoring.subject import Subject
from featurestore.scoring.texts import concept_texts, predicted_texts
from featurestore.scoring.verdicts import Verdict
from featurestore.store.encoder_choice import logit_scale
from featurestore.view.sentences import are_cached, vectors_for

_QUICK_ROWS, _QUICK_CLASSES = 30_000, 200


def of_concepts(subject: Subject, k: int) -> Verdict:
    zero_shot, view = subject.zero_shot, subject.view
    assert zero_shot
    concepts = zero_shot.class_vectors(concept_texts, k)
    return zero_shot.judged(consensus(view.vectors, concepts, zero_shot.vote(k), scale=logit_scale(view.store)))


def is_quick_for_concepts(subject: Subject) -> bool:
    setup = subject.setup
    few = len(subject.view) * len(setup.sweep) <= _QUICK_ROWS and len(setup.concepts) <= _QUICK_CLASSES
    return few and not subject.model


def _class_texts(subject: Subject) -> list[str]:
    """Class numbers have no text."""
    predicted = subject.model.verdict.predicted if subject.model else None
    if not predicted or any(map(is_number, predicted.names)):
        return []
    return predicted_texts(subject.setup, predicted.names)


def of_model(subject: Subject, k: int) -> Verdict:
    assert subject.model
    own, texts = subject.model.verdict, _class_texts(subject)
    if not own.predicted:
        raise UsageError("The method consensus needs a column prediction in the predictions table.")
    arguments = [*subject.table_arguments, *subject.chosen.arguments]
    vectors = vectors_for(subject.view, texts, arguments) if texts else None
    found = consensus_for_model(subject.view.vectors, own.predicted.codes, own.rank, vectors)
    return replace(own, confidence=found.confidence, rank=found.rank, has_confidence=True)


def is_quick_for_model(subject: Subject) -> bool:
    """Whether it would take no more than a few seconds, and so load no model of its own."""
    if not subject.model or not subject.model.verdict.predicted or len(subject.view) > _QUICK_ROWS:
        return False
    return are_cached(subject.view, _class_texts(subject))
