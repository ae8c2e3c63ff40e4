"""`verified`: the search over sentences alone, with a correction for how many were tried."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from featurestore.analyzers.copies import CopyCounter
from featurestore.analyzers.outliers import tamed, without_wild
from featurestore.analyzers.tails import SIGNIFICANCE, critical_surprise
from featurestore.findings.candidates import Candidate
from featurestore.findings.descriptions import FEWEST_IMAGES, Family, describe, union
from featurestore.findings.evidence import Gap, Population
from featurestore.findings.search import Search
from featurestore.vectors import Floats, Indices, Vectors, VectorsLike, gathered, top

_EXAMPLES = 8
_EXAMPLES_AMONG = 8192


@dataclass(frozen=True)
class Verified:
    """A sentence, and `similar` ones. `gap` is how far its rows lie below the mean of all.

    `examples` fit the sentence well and do badly; `counterparts` are outside it, look like them, and do well.
    """

    sentence: int
    similar: list[int]
    rows: Indices
    examples: Indices
    counterparts: Indices
    gap: Gap


def _sets(families: Sequence[Family], everyone: Population, critical: float) -> Iterator[tuple[list[int], Indices]]:
    """Every family, and apart from it any one of its sentences that does significantly worse than the family."""
    values = everyone.values
    for family in families:
        whole, apart = None, []
        for sentence, rows in family.members.items():
            if len(family.members) > 1 and values[rows].mean() < values[family.rows].mean():
                whole = whole or Population(values[family.rows], everyone.units[family.rows])
                if whole.surprise(np.searchsorted(family.rows, rows)) > critical:
                    apart.append(sentence)
        rest = [sentence for sentence in family.members if sentence not in apart]
        if rest:
            yield rest, union([family.members[sentence] for sentence in rest])
        yield from (([sentence], family.members[sentence]) for sentence in apart)


def _hard_and_easy(everyone: Population, rows: Indices) -> list[Indices]:
    """Those that the examples and the counterparts are chosen from."""
    values = everyone.values
    hard = rows[(values[rows] <= np.median(values[rows])) & (values[rows] < everyone.mean)]
    easy = values > everyone.mean
    easy[rows] = False
    return [own[:: 1 + len(own) // _EXAMPLES_AMONG].copy() for own in (hard, np.flatnonzero(easy))]


def find_failures(
    families: Sequence[Family],
    images: VectorsLike,
    sentences: Vectors,
    performance: Floats,
    *,
    units: Indices | None = None,
    redundancy: Callable[[Indices], float] | None = None,
    significance: float = SIGNIFICANCE,
) -> list[Verified]:
    """If no sentence matters, any is found with a chance of at most `significance`."""
    units = np.arange(len(performance)) if units is None else units
    # Each sentence is a test, and so is each family of several.
    critical = critical_surprise(significance, sum(len(one.members) + (len(one.members) > 1) for one in families))
    everyone, figures = Population(tamed(performance), units), Population(without_wild(performance), units)
    names = {
        Candidate(kind="sentence", name="", rows=rows, topic=own[0], critical=critical): own
        for own, rows in _sets(families, everyone, critical)
    }
    picks = Search(everyone, list(names), redundancy=redundancy or CopyCounter(images, units).redundancy).strongest()
    picks = [one for one in picks if figures.values[one.candidate.rows].mean() < figures.mean]
    choices = [_hard_and_easy(everyone, one.candidate.rows) for one in picks]
    vectors, found = gathered(images, [rows for pair in choices for rows in pair]), []
    for one, (hard, easy) in zip(picks, choices, strict=True):
        (sentence, *similar), rows = names[one.candidate], one.candidate.rows
        hard_vectors, easy_vectors = next(vectors), next(vectors)
        fitting = top(hard_vectors @ sentences[sentence], _EXAMPLES)
        alike = top(easy_vectors @ hard_vectors[fitting].mean(axis=0), _EXAMPLES)
        others = 1 - len(rows) / figures.size
        seen = (figures.mean - float(figures.values[rows].mean())) / others
        to_mean = Gap(*(others * figure for figure in figures.gap(rows, seen, one.surprise, critical, one.redundancy)))
        found.append(Verified(sentence, similar, rows, hard[fitting], easy[alike], to_mean))
    return found


def verified(
    images: VectorsLike, sentences: Vectors, performance: Floats, *, units: Indices | None = None
) -> list[Verified]:
    """Failure modes, from each image's performance (or confidence). Rows that share a unit aren't independent."""
    if len(images) <= FEWEST_IMAGES:
        return []
    return find_failures(describe(images, sentences), images, sentences, performance, units=units)
