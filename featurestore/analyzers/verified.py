"""Sentences whose images do significantly worse than the rest, with a correction for how many were tried."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from featurestore.analyzers.descriptions import FEWEST_IMAGES, Family, describe, union
from featurestore.analyzers.evidence import DOUBT, Population, bar_for
from featurestore.analyzers.lbee import MARGIN
from featurestore.vectors import Floats, Indices, Vectors, VectorsLike, gathered, top

_EXAMPLES = 8
_EXAMPLES_AMONG = 8192


@dataclass(frozen=True)
class Finding:
    """`gap` is how far its rows lie below the mean of all, and `low` to `high` the 95% interval.

    `examples` fit the sentence well and do badly; `counterparts` are outside it, look like them, and do well.
    """

    sentence: int
    similar: list[int]
    rows: Indices
    examples: Indices
    counterparts: Indices
    gap: float
    low: float
    high: float


@dataclass(frozen=True)
class _Candidate:
    sentence: int
    similar: list[int]
    rows: Indices


def _candidates(families: Sequence[Family], values: Floats, units: Indices, bar: float) -> list[_Candidate]:
    """Every family, and apart from it any one of its sentences that does significantly worse than the family."""
    found = []
    for family in families:
        whole, apart = None, []
        for sentence, rows in family.members.items():
            if len(family.members) > 1 and values[rows].mean() < values[family.rows].mean():
                whole = whole or Population(values[family.rows], units[family.rows])
                if whole.evidence(np.searchsorted(family.rows, rows)) > bar:
                    apart.append(_Candidate(sentence, [], rows))
        taken = {one.sentence for one in apart}
        rest = [sentence for sentence in family.members if sentence not in taken]
        if rest:
            found.append(_Candidate(rest[0], rest[1:], union([family.members[sentence] for sentence in rest])))
        found += apart
    return found


def _finding(everyone: Population, one: _Candidate, cut: float) -> Finding:
    """Its examples and counterparts are only those to choose from."""
    values, rows = everyone.values, one.rows
    estimate, low, high = everyone.gap(rows, cut)
    hard = rows[values[rows] <= np.median(values[rows])] if values[rows].min() < values[rows].max() else rows
    hard = hard[values[hard] < everyone.mean]
    easy = values > everyone.mean
    easy[rows] = False
    hard, counterparts = (own[:: 1 + len(own) // _EXAMPLES_AMONG].copy() for own in (hard, np.flatnonzero(easy)))
    return Finding(one.sentence, one.similar, rows, hard, counterparts, estimate, low, high)


def _illustrated(images: VectorsLike, sentences: Vectors, findings: list[Finding]) -> Iterator[Finding]:
    vectors = gathered(images, [rows for one in findings for rows in (one.examples, one.counterparts)])
    for one in findings:
        hard, easy = next(vectors), next(vectors)
        fitting = top(hard @ sentences[one.sentence], _EXAMPLES)
        alike = top(easy @ hard[fitting].mean(axis=0), _EXAMPLES)
        yield replace(one, examples=one.examples[fitting], counterparts=one.counterparts[alike])


def find_failures(
    families: Sequence[Family],
    images: VectorsLike,
    sentences: Vectors,
    performance: Floats,
    *,
    units: Indices | None = None,
    doubt: float = DOUBT,
) -> list[Finding]:
    """Take the family with the strongest evidence, set its images aside, and repeat.

    A finding's images lie more than 0.2 standard deviations below the mean of all, and significantly below the
    images that no earlier finding explains. If no sentence matters, any is found with a chance of at most `doubt`.
    """
    units = np.arange(len(performance)) if units is None else units
    # Each sentence is a test, and so is each family of several.
    tests = sum(len(family.members) + (len(family.members) > 1) for family in families)
    if not tests:
        return []
    bar, left = bar_for(doubt, tests), np.ones(len(performance), bool)
    everyone = Population(performance, units)
    candidates = [
        one
        for one in _candidates(families, performance, units, bar)
        if performance[one.rows].mean() < everyone.mean - MARGIN * everyone.spread
    ]
    findings = []
    while candidates and left.any():
        rest = everyone.narrowed(left.copy())
        evidence = [rest.evidence(one.rows) for one in candidates]
        if max(evidence) <= bar:
            break
        best = candidates.pop(int(np.argmax(evidence)))
        findings.append(_finding(everyone, best, bar / max(evidence)))
        left[best.rows] = False
    return list(_illustrated(images, sentences, findings))


def verified(
    images: VectorsLike, sentences: Vectors, performance: Floats, *, units: Indices | None = None, doubt: float = DOUBT
) -> list[Finding]:
    """Failure modes, from each image's performance (or confidence). Rows that share a unit aren't independent."""
    if len(images) <= FEWEST_IMAGES:
        return []
    return find_failures(describe(images, sentences), images, sentences, performance, units=units, doubt=doubt)
