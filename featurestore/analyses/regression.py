"""Whether a new model may be released: the checks behind the verdict of `compare`. None of them uses a text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from featurestore import limits
from featurestore.analyses.checks import FAIL, PASS, UNSURE, Check, Word
from featurestore.analyses.harm import Harm
from featurestore.analyzers.bounded_means import effective_units
from featurestore.analyzers.tails import SIGNIFICANCE, critical_surprise
from featurestore.errors import UsageError
from featurestore.findings.candidates import Candidate
from featurestore.findings.finder import Finder
from featurestore.findings.search import Pick
from featurestore.tables.table import heading
from featurestore.vectors import Indices, Mask
from featurestore.view.categories import Categories
from featurestore.view.view import View
from featurestore.view.where import conditions_of, matching, one_spelling

_OVERALL, _SEARCHED, _WATCHED = 0.4, 0.4, 0.2
"""Shares of the significance level."""
_ON_COPIES = (
    "That is significant only if near-copies count as separate evidence. Look at the images, and test on more varied "
    "ones or set --tolerance."
)
_OUTCOMES = ("correct", "performance", "loss")
_FEWEST_WIPED_OUT = 10  # For sets other than classes, of which there may be thousands.
_UNSEEN = 3  # The rule of three: what n units never show may still be true of 3 in n.


@dataclass(frozen=True)
class Watched:
    """The set's mean has got worse by no more than `ruled_out`, with 95% confidence."""

    name: str
    rows: int
    before: float | None
    after: float | None
    ruled_out: float
    verdict: Word


@dataclass(frozen=True)
class Judgement:
    """`fallen` is the set that the search failed, if it did."""

    checks: list[Check]
    ruled_out: float | None = None
    watched: list[Watched] = field(default_factory=list)
    fallen: Pick | None = None

    @property
    def has_failed(self) -> bool:
        return any(one.verdict == FAIL for one in self.checks)


def watched_sets(view: View, watch: Sequence[str]) -> Iterator[tuple[str, Indices]]:
    """Each is a column, for all its values, or a condition."""
    for text in watch:
        is_column = not set(text) & set("=<>") and not text.startswith("@")
        columns = [heading(text)] if is_column else [one.column for one in conditions_of(text)]
        if set(columns) & set(_OUTCOMES):
            raise UsageError(f"--watch {text} goes by the old model's results, so chance alone would fail it.")
        if not is_column:
            yield text, np.flatnonzero(matching(view, text))
            continue
        groups = view.categories(text)
        limits.check(len(groups.names), limits.GROUPS, f"The column {text} of --watch", "values")
        groups = groups if columns == ["label"] else one_spelling(groups)
        yield from ((f"{columns[0]}={name}", rows) for name, rows in groups.members())


def _amount(harm: Harm, value: float) -> str:
    return f"{value:.3g}" if harm.old.graded else f"{100 * value:.3g} points"


def _went(harm: Harm, members: Mask) -> str:
    before, after = (f"{mean:.4g}" if harm.old.graded else f"{mean:.1%}" for mean in harm.means(members))
    lacking = int((members & harm.old.known & ~harm.new.known).sum())
    counting = f" (counting as the worst the {lacking:,} that the new side lacks)" if lacking else ""
    return f"{harm.old.name} went from {before} to {after}{counting}"


@dataclass(frozen=True, kw_only=True)
class Gate:
    """Judges one outcome, with this share of the significance level. Too few rows have no `finder`."""

    harm: Harm
    finder: Finder | None
    labels: Categories
    significance: float = SIGNIFICANCE

    def redundancy(self, members: Mask) -> float:
        if not self.finder:
            return 1.0
        tested = self.finder.tested
        return tested.redundancy(np.flatnonzero(members[tested.rows]))

    def _mask(self, rows: Indices) -> Mask:
        members = np.zeros(len(self.harm.falls), bool)
        members[rows] = True
        return members

    def _what_would_settle(self, members: Mask, redundancy: float, ruled_out: float) -> str:
        harm, rows = self.harm, self.harm.tested(members)
        unknown = int((members & harm.new.known & ~harm.old.known).sum())
        if unknown and (not len(rows) or harm.ruled_out(members & harm.old.known, redundancy) <= harm.gross):
            return f"The old side has no result for {unknown:,} images. Add them, or leave them out with --where."
        if not len(rows):
            return "No image has a result there."
        units, seen = effective_units(harm.units[rows]) / redundancy, float(harm.falls[rows].mean())
        worth = f"The {len(rows):,} images are worth {units:,.0f} independent ones"
        if seen >= harm.gross:
            return f"{worth}, too few to tell so large a change from chance. Test on more, or on more groups."
        if ruled_out > harm.scale:
            return "Some changes lie far beyond the old results' range. Look at the first rows of --out."
        ratio = (ruled_out - seen) / (harm.gross - seen)
        # With few units, the bound is mostly the allowance for an unseen one, which shrinks in step with their number.
        fewest = _UNSEEN * harm.scale / harm.gross
        needed = max(fewest, units * (ratio**2 if units >= fewest else ratio))
        return f"{worth}. Roughly {float(f'{needed:.2g}'):,.0f} or more would settle it, as would a higher --tolerance."

    def _judged(self, members: Mask, place: str, critical: float) -> tuple[Check, float]:
        """Also gives the harm that is ruled out."""
        harm, rows, redundancy = self.harm, self.harm.tested(members), self.redundancy(members)
        ruled_out = harm.ruled_out(members, redundancy)
        if len(rows) and harm.surprise(rows, redundancy) > critical:
            return Check(FAIL, f"{place}, {_went(harm, members)}, which is significantly worse."), ruled_out
        if len(rows) and redundancy > 1 and harm.surprise(rows) > critical:
            return Check(UNSURE, f"{place}, {_went(harm, members)}. {_ON_COPIES}"), ruled_out
        if ruled_out <= harm.gross:
            by = f" by more than {_amount(harm, ruled_out)}" if ruled_out > 0 else ""
            return Check(PASS, f"{place}, {harm.old.name} has not got worse{by}, with 95% confidence."), ruled_out
        seen = f"{_went(harm, members)}, and " if len(rows) else ""
        reason = f"{place}, {seen}a change of {_amount(harm, harm.gross)} for the worse can't be ruled out."
        return Check(UNSURE, f"{reason} {self._what_would_settle(members, redundancy, ruled_out)}"), ruled_out

    def _blanks(self) -> Iterator[Check]:
        harm = self.harm
        if lacking := int((harm.old.known & ~harm.new.known).sum()):
            yield Check(
                UNSURE,
                f"The new side has no {harm.old.name} for {lacking:,} images that the old one has, so they count as "
                "the worst. Add them, or leave them out on purpose with --where @TABLE.",
            )

    def _watched(self, sets: Mapping[str, Indices]) -> Iterator[tuple[Check, Watched]]:
        critical = critical_surprise(_WATCHED * self.significance, len(sets))
        for name, rows in sets.items():
            members = self._mask(rows)
            check, ruled_out = self._judged(members, f"On {name}", critical)
            before, after = self.harm.means(members) if self.harm.old.known[rows].any() else (None, None)
            yield check, Watched(name, len(rows), before, after, ruled_out, check.verdict)

    def _fallen(self, finder: Finder, candidates: list[Candidate]) -> tuple[Check, Pick | None] | None:
        """By the set with the strongest evidence of a fall, if that is enough."""
        harm = self.harm

        def went(one: Candidate) -> str:
            return f"On {_called(one, finder)}, {_went(harm, finder.members(one))}"

        surprises = {one: harm.surprise(finder.searched[one.rows], wanted=one.critical) for one in candidates}
        passing = [one for one in candidates if surprises[one] > one.critical]
        passing.sort(key=lambda one: -surprises[one] * one.weight)
        for one in passing:
            redundancy = finder.redundancy(one.rows)
            surprise = harm.surprise(finder.searched[one.rows], redundancy)
            if surprise > one.critical:
                return Check(FAIL, f"{went(one)}, which is significantly worse."), Pick(one, surprise, redundancy)
        return (Check(UNSURE, f"{went(passing[0])}. {_ON_COPIES}"), None) if passing else None

    def _wiped_out(self, candidates: list[Candidate]) -> Iterator[tuple[str, Mask]]:
        harm, finder = self.harm, self.finder
        for name, rows in self.labels.members():
            if harm.is_wiped_out(rows):
                yield f"label = {name}", self._mask(rows)
        for one in candidates:
            if finder and len(one.rows) >= _FEWEST_WIPED_OUT and harm.is_wiped_out(finder.searched[one.rows]):
                yield _called(one, finder), finder.members(one)

    def _unseen_classes(self) -> Iterator[Check]:
        """Those that the new model does badly on, where nothing says how the old one did."""
        harm = self.harm
        is_added = harm.new.known & ~harm.old.known
        if not is_added.any():
            return
        for name, rows in self.labels.members():
            unknown = int(is_added[rows].sum())
            if unknown and harm.is_wiped_out(rows, at_worst=True):
                reason = (
                    f"The new model does badly on label = {name}, and the old side lacks {unknown:,} of its images."
                )
                yield Check(UNSURE, f"{reason} Add them, or leave them out with --where.")

    def _searched(self) -> tuple[Check, Pick | None]:
        """Every class, and every set that the search tries. Also gives the set that fails the check."""
        harm, finder = self.harm, self.finder
        if not (harm.falls > harm.tolerance).any():
            return Check(PASS, f"On no image that was compared is {harm.old.name} worse beyond the tolerance."), None
        candidates = []
        if finder:
            candidates = finder.candidates(finder.population(-harm.falls), _SEARCHED * self.significance, None)
            if fallen := self._fallen(finder, candidates):
                return fallen
        for name, members in self._wiped_out(candidates):
            reason = f"On {name}, {_went(harm, members)}, but too few of its {members.sum():,} images are independent"
            return Check(UNSURE, f"{reason} to tell that from chance. Look at them, or test on more such images."), None
        tried = f"None of the {len(candidates):,} sets of images that were tried got significantly worse or lost half"
        classes = "" if self.labels.names else " The images have no labels, so no class was checked on its own."
        return Check(PASS, f"{tried}. A smaller harm to a set is ruled out only if --watch names it.{classes}"), None

    def judge(self, sets: Mapping[str, Indices]) -> Judgement:
        """`sets` are those to watch."""
        everything = np.ones(len(self.harm.falls), bool)
        whole, ruled_out = self._judged(everything, "Overall", critical_surprise(_OVERALL * self.significance))
        watched = list(self._watched(sets))
        checks = [
            whole,
            *self._blanks(),
            *self._unseen_classes(),
            *(check for check, _ in watched if check.verdict != PASS),
        ]
        if sets:
            gross = _amount(self.harm, self.harm.gross)
            checks.append(Check(PASS, f"A change of {gross} for the worse is ruled out on every watched set."))
        searched, fallen = (whole, None) if whole.verdict == FAIL else self._searched()
        return Judgement([*checks, searched], ruled_out, [one for _, one in watched], fallen)


def _called(one: Candidate, finder: Finder) -> str:
    if one.name:
        return one.name
    example = finder.tested.view.ids_at(finder.searched[one.rows[:1]])[0]
    return f"a group of {len(one.rows):,} similar images, such as {example}"
