"""What `explain`, `compare` and `drift` call: from a value for each row to the named sets that lie below the rest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from featurestore.analyzers.outliers import far_below, tamed
from featurestore.analyzers.tails import critical_surprise
from featurestore.findings.candidates import Candidate, Finding
from featurestore.findings.classes import Classes
from featurestore.findings.conditions import Conditions
from featurestore.findings.evidence import Population
from featurestore.findings.search import Pick, Search
from featurestore.findings.tested import Described, Tested
from featurestore.keys import first_places
from featurestore.notices import notice
from featurestore.vectors import Floats, Indices, Mask
from featurestore.view.categories import Categories
from featurestore.view.view import View
from featurestore.view.where import meeting_all

_COLUMNS, _PAIRS, _MEASURES, _GROUPS = 0.28, 0.17, 0.22, 0.33
"""Each kind's share of the significance level."""
_UNNAMED_WEIGHT, _USERS_WEIGHT = 0.65, 1.5  # Against a built-in sentence.
_DESCRIPTIONS = 3
_EXTREMES, _MOSTLY = 0.25, 0.5


@dataclass(frozen=True, kw_only=True)
class Finder:
    """`columns` are those that could be a cause. The candidates' rows are places among the searched rows.

    Near-copies count as one, unless `counts_copies`.
    """

    tested: Tested
    labels: Categories
    columns: list[str]
    counts_copies: bool = False

    @cached_property
    def searched(self) -> Indices:
        """Rows of the view."""
        return self.tested.rows[self.tested.searched]

    @cached_property
    def _conditions(self) -> Conditions:
        return Conditions(self.tested.view.take(self.searched), self.columns)

    @cached_property
    def _classes(self) -> Classes | None:
        labels = self.labels.take(self.searched)
        return Classes(labels) if "label" in self.columns and len(labels.names) > 1 else None

    def population(self, values: Floats) -> Population:
        """`values` has one for each row of the view."""
        return Population(tamed(values[self.searched]), self.tested.units[self.tested.searched])

    def redundancy(self, rows: Indices) -> float:
        return 1.0 if self.counts_copies else self.tested.redundancy(self.tested.searched[rows])

    def _of_pictures(self, described: Described | None, significance: float) -> list[Candidate]:
        groups, texts = (described.groups, described.texts) if described else (self.tested.clusters, [])
        critical = critical_surprise(significance, len(groups))
        place = np.full(len(self.tested.rows), -1, np.int32)
        place[self.tested.searched] = np.arange(len(self.searched))
        found = []
        for at, group in enumerate(groups):
            rows, name = place[group.rows], "" if group.name is None else texts[group.name]
            weight = _USERS_WEIGHT if described and described.is_users(group.name) else 1.0
            one = Candidate(
                kind="sentence" if name else "unnamed",
                name=name,
                rows=rows[rows >= 0],
                topic=name or at,
                critical=critical,
                weight=weight if name else _UNNAMED_WEIGHT,
                pictures=group.rows,
                also=tuple(texts[text] for text in group.similar),
            )
            found.append(one)
        return found

    def candidates(self, everyone: Population, significance: float, described: Described | None) -> list[Candidate]:
        """Without texts, the pictures are grouped by k-means."""
        return [
            *self._conditions.of_columns(_COLUMNS * significance),
            *self._conditions.of_pairs(_PAIRS * significance, everyone),
            *self._conditions.of_measures(_MEASURES * significance),
            *self._of_pictures(described, _GROUPS * significance),
        ]

    def _picks(self, everyone: Population, significance: float, described: Described | None) -> list[Pick]:
        candidates = self.candidates(everyone, significance, described)
        return Search(everyone, candidates, redundancy=self.redundancy, classes=self._classes).picks()

    def below_the_rest(self, values: Floats, significance: float, described: Described | None) -> list[Pick]:
        """If nothing matters, any is found with a chance of at most `significance`."""
        extreme = far_below(values[self.searched])
        if extreme is None:
            return self._picks(self.population(values), significance, described)
        # So many outliers are a kind of failure, which the cut-off values would hide.
        picks = self._picks(self.population(values), (1 - _EXTREMES) * significance, described)
        everyone = Population(1.0 - extreme, self.tested.units[self.tested.searched])
        known = [np.zeros(0, int), *(one.candidate.rows for one in picks)]
        more = self._picks(everyone, _EXTREMES * significance, described)
        return picks + [one for one in more if np.isin(one.candidate.rows, np.concatenate(known)).mean() < _MOSTLY]

    def members(self, one: Candidate) -> Mask:
        """Of the view's rows. A copy of a picture is in the groups that the picture is in."""
        tested = self.tested
        if one.pictures is None:
            return meeting_all(tested.view, one.conditions) & tested.among
        members = np.zeros(len(tested.view), bool)
        members[tested.rows[one.pictures]] = True
        if len(tested.rows) < tested.among.sum():
            members |= members[first_places(tested.view.keys)]
        return members & tested.among

    def finding(self, pick: Pick, members: Mask) -> Finding:
        """An unnamed group has an empty name."""
        one, name = pick.candidate, pick.candidate.name
        others = [*(other.name for other in pick.same), *one.also]
        return Finding(
            kind=one.kind,
            name=name,
            size=int(members.sum()),
            where=[condition.text for condition in one.conditions],
            also=[other for other in dict.fromkeys(others) if other and other != name][:_DESCRIPTIONS],
            inside=(pick.inside.name or "an unnamed group") if pick.inside else None,
            rows=self.tested.view.in_dataset(np.flatnonzero(members)).astype(np.int32),
        )


def note_unmeasured(view: View) -> None:
    if view.unmeasured:
        which = "The" if view.unmeasured == len(view) else "Some"
        remedy = "Run `embed` again to add them; that encodes nothing."
        if view.version.content.kind == "imported":
            remedy = "Only `embed` takes them."
        notice(f"{which} images have no measures, so darkness, blur, noise and size were not tried. {remedy}")
