"""Whether a dataset differs from one that is trusted, and what it has more or less of. The verdict uses no text."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import msgspec
import numpy as np
import pyarrow as pa

from featurestore.analyses.checks import FAIL, PASS, UNSURE, Check, Word, overall, parse_tolerance
from featurestore.analyses.novelty import Novelty
from featurestore.analyses.shared_columns import comparable_columns
from featurestore.analyzers.bounded_means import effective_units
from featurestore.analyzers.tails import SIGNIFICANCE, binomial_surprise, critical_surprise, hypergeometric_surprise
from featurestore.analyzers.two_samples import p_value
from featurestore.findings.candidates import Finding, first_finding, news, ranked, typical
from featurestore.findings.finder import Finder
from featurestore.findings.search import Pick
from featurestore.findings.tested import Described, Tested
from featurestore.keys import as_keys
from featurestore.notices import notice, with_notices
from featurestore.results import Result
from featurestore.store.datasets import Dataset
from featurestore.store.rows import key_column
from featurestore.store.setups import Calibration
from featurestore.tables.table import heading
from featurestore.vectors import Indices, top, widen
from featurestore.view.pairs import paired
from featurestore.view.sentences import optional_texts
from featurestore.view.view import Units, View

DRIFT_COLUMNS = ("id", "finding", "novelty")
_MOST_ROWS = 25_000
_OVERALL, _A_DIRECTION, _NOVELTY, _REPEATS = 0.4, 0.22, 0.12, 0.04
"""Each test's share of the significance level."""
_GROSS, _MANY_REPEATS = 0.1, 0.05  # Shares of the new images.
_FEWEST_TRUSTED = 20
_SHOWN = 8


@dataclass(frozen=True, kw_only=True)
class Change(Finding):
    """`before` and `after` are its shares of the old and the new dataset. `rows` and `examples` are of the new one."""

    before: float
    after: float
    examples: list[str]
    old_examples: list[str]


@dataclass(frozen=True, kw_only=True)
class Drift(Result):
    """`verdict` is pass, fail or unsure, for the `reasons`, and `drifted` is true for a fail.

    Between datasets that are drawn alike, that happens in at most 5% of cases. `p_value` is that of the test on the
    images as a whole. At most the share `ruled_out` of the new images is unlike the old ones, with 95% confidence.
    `table` has every new image, the most unusual first.
    """

    verdict: Word
    reasons: list[str]
    tolerance: float
    ruled_out: float
    old: str
    new: str
    old_rows: int
    new_rows: int
    drifted: bool
    p_value: float
    findings: list[Change]
    listed_images: Callable[[], pa.Table] = field(repr=False, compare=False)

    @cached_property
    def table(self) -> pa.Table:
        return self.listed_images()

    def __getstate__(self) -> dict[str, object]:
        return {**super().__getstate__(), "table": self.table, "listed_images": None}


@dataclass(frozen=True)
class _Side:
    view: View
    units: Units

    def some(self) -> "_Side":
        view = self.view
        if len(view) <= _MOST_ROWS:
            return self
        notice(f"A random {_MOST_ROWS:,} of the {len(view):,} images of {view.version.dataset} are compared.")
        rows = np.sort(np.random.default_rng(0).choice(len(view), _MOST_ROWS, replace=False))
        view = view.take(rows)
        return _Side(view, Units(view.units().counted, self.units.of_row[rows]))


class _Pair:
    """Both sides' rows in one view, the old ones first. A picture that both have counts for both."""

    def __init__(self, old: _Side, new: _Side, columns: list[str]) -> None:
        self.old, self.new, self.view = old.view, new.view, paired(old.view, new.view, columns)
        self.is_new = np.arange(len(self.view)) >= len(old.view)
        was, now = old.units, new.units
        self.units = Units(np.r_[was.counted, now.counted], np.r_[was.of_row, was.of_row.max() + 1 + now.of_row])
        tested = Tested.of(self.view, np.ones(len(self.view), bool), self.units)
        self.finder = tested and Finder(tested=tested, labels=self.view.labels, columns=columns, counts_copies=True)
        vectors = self.view.vectors
        self.novelty = Novelty(vectors[: len(old.view)], was, vectors[len(old.view) :], now)

    def p_value(self) -> float:
        counted = self.units.counted
        return p_value(widen(self.view.vectors)[counted], self.is_new[counted], self.units.of_row[counted])

    def change(self, found: Finding) -> Change:
        members = np.zeros(len(self.view), bool)
        members[found.rows] = True
        was, now = members[~self.is_new], members[self.is_new]
        own = replace(found, size=int(now.sum()), rows=self.new.in_dataset(np.flatnonzero(now)))
        return Change(
            **own.shared_fields(),
            before=float(was.mean()),
            after=float(now.mean()),
            examples=self.new.ids_at(typical(now, _SHOWN)),
            old_examples=self.old.ids_at(typical(was, _SHOWN)),
        )

    def _unexplained(self, finder: Finder, more: list[Pick], less: list[Pick]) -> list[Pick]:
        """What there is more of leaves a smaller share for all else, which is no news."""
        left = np.ones(len(finder.searched), bool)
        for pick in more:
            left[pick.candidate.rows] = False
        if not left.any():
            return []
        rest = finder.population(self.is_new.astype(float)).narrowed(left)
        return [pick for pick in less if rest.surprise(pick.candidate.rows) > pick.candidate.critical]

    def sets(self, described: Described | None) -> list[Finding]:
        """Those that one side has more of. Their rows are this view's."""
        finder, side = self.finder, self.is_new.astype(float)
        if not finder:
            return []
        more, less = (finder.below_the_rest(own, _A_DIRECTION * SIGNIFICANCE, described) for own in (-side, side))
        picks = more + self._unexplained(finder, more, less)
        return [finder.finding(pick, finder.members(pick.candidate)) for pick in picks]

    def repeats(self, usual: float | None) -> Change | None:
        """Every other test counts a picture once, and so would miss a stuck camera.

        `usual` is their share on the old side, if that has been thinned to distinct pictures.
        """
        rows = np.flatnonzero(self.view.is_repeated())
        found = self.change(Finding(kind="repeats", name="the same picture over and over", size=len(rows), rows=rows))
        if usual is None:
            surprise = hypergeometric_surprise(found.size, len(rows), len(self.new), len(self.view))
        else:
            found, surprise = replace(found, before=usual), binomial_surprise(found.size, len(self.new), usual)
        is_significant = surprise > critical_surprise(_REPEATS * SIGNIFICANCE)
        return found if is_significant and found.after - found.before >= _MANY_REPEATS else None

    def novel(self) -> Change | None:
        surprise, cut = self.novelty.surplus()
        if surprise <= critical_surprise(_NOVELTY * SIGNIFICANCE):
            return None
        novelty = self.novelty.of(self.view.vectors[len(self.old) :])
        rows = len(self.old) + np.flatnonzero(novelty > cut)
        found = self.change(Finding(kind="novelty", name="images unlike the trusted ones", size=len(rows), rows=rows))
        examples = self.new.ids_at(top(novelty, min(_SHOWN, len(rows))))
        return replace(found, before=self.novelty.old_share(cut), examples=examples)

    def largest_change(self, found: list[Change]) -> tuple[float, float]:
        """By how much any set's share has changed: what is seen, and what is left of that beyond chance."""
        changes = [(one.before, one.after) for one in found]
        if self.finder:
            is_new = self.is_new[self.finder.searched]
            candidates = self.finder.candidates(self.finder.population(-1.0 * self.is_new), SIGNIFICANCE, None)
            for one in candidates:
                hits = is_new[one.rows].sum()
                changes.append(((len(one.rows) - hits) / (~is_new).sum(), hits / is_new.sum()))
        before, after = np.array(changes or [(0, 0)]).T
        counted = self.units.counted
        old, new = (effective_units(self.units.of_row[counted & side]) for side in (~self.is_new, self.is_new))
        middle = (before + after) / 2
        errors = np.sqrt(middle * (1 - middle) * (1 / old + 1 / new))
        reach = np.sqrt(2 * critical_surprise(SIGNIFICANCE, len(changes)))
        return float(np.abs(after - before).max()), float((np.abs(after - before) - reach * errors).max())


def _difference_check(pair: _Pair, chance: float, found: list[Change], tolerance: float) -> Check:
    if chance > _OVERALL * SIGNIFICANCE and not found:
        return Check(PASS, "Neither the images as a whole nor any set of them differ significantly.")
    if not tolerance:
        return Check(FAIL, "The two datasets differ by more than chance.")
    seen, at_least = pair.largest_change(found)
    moved = f"The largest change in the share of any set that was tried is {100 * seen:.1f} points"
    if at_least > tolerance:
        return Check(FAIL, f"{moved}, significantly more than the tolerance.")
    if seen > tolerance:
        return Check(UNSURE, f"{moved}, which may or may not truly exceed the tolerance. More images would settle it.")
    return Check(PASS, f"The two differ, but within the tolerance. {moved}.")


def _evidence_checks(pair: _Pair, ruled_out: float, tolerance: float) -> Iterator[Check]:
    units, gross = pair.units, max(_GROSS, tolerance)
    old, new = (effective_units(units.of_row[side]) for side in (~pair.is_new & units.counted, pair.is_new))
    if old < _FEWEST_TRUSTED:
        reason = f"The trusted images are worth {old:,.0f} independent ones, too few to show what is usual."
        yield Check(UNSURE, f"{reason} It takes {_FEWEST_TRUSTED} or more images, or groups of about equal size.")
    unlike = "of the new images are unlike the trusted ones"
    if ruled_out > gross:
        reason = f"It can't be ruled out that {ruled_out:.0%} {unlike}, and a pass needs {gross:.0%} or less."
        yield Check(UNSURE, f"{reason} They are worth {new:,.0f} independent ones, and more would settle it.")
    else:
        yield Check(PASS, f"At most {ruled_out:.1%} {unlike}, with 95% confidence.")


def _described(pair: _Pair, sets: list[Finding], *, load_model: bool) -> list[Finding]:
    """Texts may find better sets than the verdict's, and name those."""
    texts = optional_texts(pair.new, load_model=load_model)
    if not pair.finder or not texts:
        return sets
    described = Described(pair.finder.tested, texts, pair.finder.labels)
    better = pair.sets(described)
    return better + [described.named(one) for one in news(sets, better)]


def _images(new: View, novelty: Novelty, findings: list[Change]) -> pa.Table:
    scores = novelty.of(new.vectors)
    names = first_finding(findings, len(new.dataset)).take(new.in_dataset())
    return pa.table([new.ids, names, scores], names=DRIFT_COLUMNS).take(np.argsort(-scores, kind="stable"))


def _drift(old: _Side, new: _Side, group: str | None, tolerance: float, *, repeated: float | None = None) -> Drift:
    """With its share of `repeated` pictures, the old side is a sample of distinct ones, and no model is loaded."""
    was, now = old.some(), new.some()
    pair = _Pair(was, now, comparable_columns(was.view, now.view, [heading(group)] if group else []))
    chance, sets, ruled_out = pair.p_value(), pair.sets(None), pair.novelty.unusual_at_most()
    special = list(filter(None, [pair.repeats(repeated), pair.novel()]))
    found = [*map(pair.change, sets), *special]
    difference = _difference_check(pair, chance, found, tolerance)
    verdict, reasons = overall([difference, *_evidence_checks(pair, ruled_out, tolerance)])
    if found or chance <= _OVERALL * SIGNIFICANCE:
        found = list(map(pair.change, _described(pair, sets, load_model=repeated is None)))
        found += news(special, found)
    findings = ranked(found, lambda one: abs(one.after - one.before))
    return Drift(
        verdict=verdict,
        reasons=reasons,
        tolerance=tolerance,
        ruled_out=ruled_out,
        old=old.view.version.reference,
        new=new.view.version.reference,
        old_rows=len(old.view),
        new_rows=len(new.view),
        drifted=verdict == FAIL,
        p_value=chance,
        findings=findings,
        listed_images=partial(_images, replace(new.view), pair.novelty, findings),
    )


@with_notices
def drift(old: View, new: View, *, group: str | None = None, tolerance: float | str | None = None) -> Drift:
    """`tolerance` is by how much any set's share of the images may change."""
    accepted = parse_tolerance(tolerance, most=1) or 0.0
    return _drift(_Side(old, old.units(group)), _Side(new, new.units(group)), group, accepted)


def drift_from_calibration(new: View, calibration: Calibration) -> Drift:
    """From the images that a threshold was calibrated on, whose dataset may have changed since."""
    keys, group = as_keys([calibration.reference]), calibration.group
    content = msgspec.structs.replace(new.version.content, kind=calibration.kind, columns=())
    version = msgspec.structs.replace(new.version, dataset=calibration.dataset.partition("@")[0], content=content)
    table = pa.table({"id": [key.hex() for key in keys.tolist()], "key": key_column(keys)})
    units: Indices = np.array(calibration.units or range(len(keys)))
    if group and group not in new.own_columns:
        notice(f"The threshold was calibrated with --group {group}. Without that column, any batch may drift.")
        group = None
    old = _Side(View(Dataset(new.store, version, table)), Units(np.ones(len(keys), bool), units))
    return _drift(old, _Side(new, new.units(group)), group, 0, repeated=calibration.repeated)
