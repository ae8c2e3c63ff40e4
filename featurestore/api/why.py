"""`why`: one image's top concepts and classes, as in the ORCA paper's figure 5."""

from dataclasses import dataclass

import pyarrow.compute as pc

from featurestore.analyzers import orca
from featurestore.errors import FeaturestoreError, suggestion
from featurestore.files.concepts import ListsLike
from featurestore.files.ids import locate
from featurestore.files.tables import read_table
from featurestore.notices import with_notices
from featurestore.results import Result
from featurestore.scoring.options import Names, Options
from featurestore.scoring.scoring import Scoring
from featurestore.store.datasets import Dataset, Where
from featurestore.store.store import StoreLike, as_store
from featurestore.vectors import top, widen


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
    id: str
    label: str | None
    prediction: str
    confidence: float
    classes: list[ClassShare]
    concepts: list[ConceptVote]


def reasons(scoring: Scoring, row: int, k: int) -> Why:
    image, concepts, setup = widen(scoring.images[row : row + 1]), scoring.texts("descclip", k), scoring.setup
    ranking = orca.top_concepts(image, concepts)
    shares = orca.class_shares(ranking, len(concepts), setup.weighting)[0]
    classes = [ClassShare(scoring.classes[at], float(shares[at])) for at in top(shares, 3) if shares[at]]
    pairs = setup.first_concepts(k)
    votes = [
        ConceptVote(*pairs[int(at)], float(concepts[at // k, at % k] @ image[0]), float(weight))
        for at, weight in zip(ranking[0], orca.rank_weights(k, setup.weighting), strict=True)
    ]
    return Why(
        scoring.dataset.ids_at([row])[0], scoring.labels.at(row), classes[0].name, classes[0].share, classes, votes
    )


def find_row(dataset: Dataset, id: str) -> int:
    """An id may be spelt in any way that a table's may."""
    if (row := pc.index(dataset.ids, id).as_py()) >= 0:
        return row
    try:
        return int(locate(read_table({"id": [id]}), dataset.ids)[0])
    except FeaturestoreError:
        near = dataset.ids.filter(pc.starts_with(dataset.ids, id[: len(id) // 2], ignore_case=True))
        known = (near if len(near) else dataset.ids)[:5000].to_pylist()
        raise FeaturestoreError(
            f"Dataset {dataset.version.dataset} has no one image with the id {id}. {suggestion(id, known)}"
        ) from None


@with_notices
def why(
    store: StoreLike,
    name: str,
    id: str,
    *,
    concepts: ListsLike | None = None,
    prompt: Names = None,
    label_map: ListsLike | None = None,
    k: int | str | None = None,
    weighting: str | None = None,
    setup: str | None = None,
    where: Where = None,
) -> Why:
    """What ORCA-R predicts for one image, and the concepts that voted."""
    scoring = Scoring(as_store(store), name, Options(concepts, prompt, label_map, k, weighting, setup), where=where)
    scoring.dataset = scoring.dataset.take([find_row(scoring.dataset, id)])
    return reasons(scoring, 0, max(scoring.setup.sweep))
