"""One image's top concepts and classes, as in the ORCA paper's figure 5."""

from dataclasses import dataclass

import numpy as np

from featurestore.analyzers import orca
from featurestore.notices import with_notices
from featurestore.results import Result
from featurestore.scoring.texts import concept_texts
from featurestore.scoring.zero_shot import ZeroShot
from featurestore.vectors import top, widen

_CLASSES = 3


@dataclass(frozen=True)
class ConceptVote:
    name: str
    concept: str
    similarity: float
    weight: float


@dataclass(frozen=True)
class ClassShare:
    name: str
    share: float


@dataclass(frozen=True)
class Why(Result):
    listed = "concepts"

    id: str
    label: str | None
    prediction: str
    confidence: float
    classes: list[ClassShare]
    concepts: list[ConceptVote]


@with_notices
def why(zero_shot: ZeroShot, row: int, k: int) -> Why:
    view, setup, concepts = zero_shot.view, zero_shot.setup, zero_shot.class_vectors(concept_texts, k)
    image = widen(view.take(np.array([row])).vectors)
    ranking = orca.top_concepts(image, concepts)
    shares = orca.class_shares(ranking, len(concepts), setup.weighting)[0]
    classes = [ClassShare(zero_shot.classes[at], float(shares[at])) for at in top(shares, _CLASSES) if shares[at]]
    pairs = setup.first_concepts(k)
    votes = [
        ConceptVote(*pairs[at], float(concepts[at // k, at % k] @ image[0]), float(weight))
        for at, weight in zip(map(int, ranking[0]), orca.rank_weights(k, setup.weighting), strict=True)
    ]
    return Why(view.ids_at([row])[0], zero_shot.labels.at(row), classes[0].name, classes[0].share, classes, votes)
