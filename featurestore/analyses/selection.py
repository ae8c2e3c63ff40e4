"""Choosing, from a pool, the concepts that best fit each class's images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from featurestore.analyzers.selection import closest_concepts
from featurestore.errors import FeaturestoreError, listing
from featurestore.notices import notice
from featurestore.results import Result
from featurestore.scoring.zero_shot import ZeroShot
from featurestore.tables.concepts import ChosenConcepts, Lists
from featurestore.vectors import Mask, sums_by_group


@dataclass(frozen=True)
class Concepts(Result):
    """`chosen_by` counts the labelled images that selected the concepts."""

    concepts: Lists
    out: str | None
    chosen_by: int = 0

    @cached_property
    def table(self) -> pa.Table:
        rows = [{"class": name, "concept": concept} for name, own in self.concepts.items() for concept in own]
        return pa.Table.from_pylist(rows)


def choose_concepts(pool: ZeroShot, k: int, *, holdout: float) -> tuple[ChosenConcepts, Mask]:
    """The concepts, and which images chose them."""
    view, setup, labels = pool.view, pool.setup, pool.labels.codes
    # By key, so that copies of an image fall on the same side.
    used = (labels >= 0) & (view.keys.view("<u4")[::4] >= holdout * 2**32)
    if not used.any():
        raise FeaturestoreError(
            f"Selecting needs labelled images, and {view.version.dataset} has none to spare. "
            "Add labels with `featurestore annotate`."
        )
    labels_of: dict[int, list[int]] = {}
    for label, right in enumerate(pool.right_classes):
        for number in right:
            labels_of.setdefault(number, []).append(label)
    offered = {name: list(dict.fromkeys(own)) for name, own in setup.concepts.items()}
    texts = [setup.concept_text(name, concept) for name, own in offered.items() for concept in own]
    if not texts:
        raise FeaturestoreError("The pool has no concepts to choose from. Make some with `concepts generate`.")
    vectors = np.split(pool.text_vectors(texts), np.cumsum([len(own) for own in offered.values()]))
    sums = sums_by_group(view.vectors, np.where(used, labels, -1), len(pool.labels.names))
    chosen, blind = {}, []
    for number, (name, own) in enumerate(offered.items()):
        total = sums[labels_of.get(number, [])].sum(axis=0)
        if total.any():
            chosen[name] = [own[at] for at in closest_concepts(total[None], vectors[number], k)]
        else:
            chosen[name] = own[:k]
            blind.append(name)
    if blind:
        notice(f"{len(blind):,} classes have no images, and keep their first concepts: {listing(blind)}")
    return ChosenConcepts.made(chosen, view.keys[used], pool=setup.concepts), used
