"""A view classified by the texts of a set-up."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from featurestore.analyzers import orca
from featurestore.analyzers.baselines import Classified, from_log_odds, text_classifier
from featurestore.notices import notice
from featurestore.scoring import labels as labelling
from featurestore.scoring.options import ChosenSetup
from featurestore.scoring.texts import concept_texts
from featurestore.scoring.verdicts import Verdict
from featurestore.store import selections
from featurestore.store.encoder_choice import logit_scale
from featurestore.store.setups import Setup
from featurestore.tables.concepts import ChosenConcepts
from featurestore.vectors import Floats, Indices, Mask, Vectors
from featurestore.view.categories import Categories
from featurestore.view.sentences import vectors_for
from featurestore.view.view import View

Texts = Callable[[Setup, int], list[str]]
"""A classifier's texts for some K, class by class."""


class ZeroShot:
    """Methods that follow one another share their work. Only the latest is remembered, to bound the memory."""

    def __init__(self, view: View, labels: Categories, chosen: ChosenSetup, *, allow_seen: bool = False) -> None:
        self.view, self.labels, self.setup = view, labels, chosen.setup
        self.classes = list(self.setup.concepts)
        self._chosen, self._allow_seen = chosen, allow_seen
        self._vectors: dict[tuple[Texts, int], Vectors] = {}
        self._rankings: dict[int, Indices] = {}
        self._softmaxes: dict[tuple[Texts, int], tuple[Indices, dict[str, Floats]]] = {}

    @cached_property
    def right_classes(self) -> list[list[int]]:
        """For each label, the classes that are right for it."""
        return labelling.match_known(self.labels, self.classes, self.setup.label_map, self._chosen.concepts_name)

    @cached_property
    def seen(self) -> Mask:
        """Images whose labels chose the concepts. They would flatter any metric, so they count as unlabelled."""
        if self._allow_seen:
            return np.zeros(len(self.view), bool)
        concepts, keys = self.setup.concepts, self.view.keys
        seen = selections.chose(self.view.store.records, concepts, keys)
        if isinstance(concepts, ChosenConcepts):
            seen |= concepts.chose(keys)
        if seen.any():
            notice(
                f"{seen.sum():,} of these {len(seen):,} images chose the concepts, and are left out of the metrics. "
                "Select with --holdout or --where, or score with --allow-seen."
            )
        return seen

    def text_vectors(self, texts: Sequence[str]) -> Vectors:
        return vectors_for(self.view, texts, self._chosen.arguments)

    def class_vectors(self, texts: Texts, k: int) -> Vectors:
        """Of shape (classes, texts a class, width)."""
        if (texts, k) not in self._vectors:
            vectors = self.text_vectors(texts(self.setup, k))
            self._vectors[texts, k] = vectors.reshape(len(self.classes), -1, vectors.shape[1])
        return self._vectors[texts, k]

    def forget(self) -> None:
        self._softmaxes, self._rankings = {}, {}

    def ranking(self, k: int) -> Indices:
        """Each image's K nearest concepts."""
        if k not in self._rankings:
            self.forget()
            self._rankings[k] = orca.top_concepts(self.view.vectors, self.class_vectors(concept_texts, k))
        return self._rankings[k]

    def softmax(self, texts: Texts, k: int, confidence: str) -> Classified:
        if (texts, k) not in self._softmaxes:
            self._softmaxes = {}
            vectors = self.class_vectors(texts, k)
            self._softmaxes[texts, k] = text_classifier(self.view.vectors, vectors, scale=logit_scale(self.view.store))
        prediction, log_odds = self._softmaxes[texts, k]
        return from_log_odds(prediction, log_odds[confidence])

    def vote(self, k: int, weighting: str | None = None) -> Classified:
        return orca.vote(self.ranking(k), len(self.classes), weighting or self.setup.weighting)

    def by_default(self, k: int) -> Classified:
        return self.vote(k) if k > 1 else self.softmax(concept_texts, k, "msp")

    def judged(self, classified: Classified) -> Verdict:
        correct = labelling.correctness(self.labels, self.right_classes, classified.prediction, len(self.classes))
        correct[self.seen] = np.nan
        predicted = Categories(self.classes, classified.prediction)
        return Verdict(predicted=predicted, confidence=classified.confidence, rank=classified.rank, correct=correct)
