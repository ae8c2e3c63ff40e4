"""How often the checks and findings are wrong by chance, and how often their intervals hold the truth."""

import logging
from itertools import product

import numpy as np
import pyarrow as pa

import featurestore as fs
import planting
from featurestore.analyses.drift import drift
from featurestore.analyses.failures import Failures
from featurestore.analyses.harm import Harm
from featurestore.analyzers.bootstrap import paired_differences
from featurestore.analyzers.metrics import Ranking
from featurestore.analyzers.tails import SIGNIFICANCE
from featurestore.findings.tested import Described, Tested
from featurestore.scoring.verdicts import Outcome, Verdict
from featurestore.tables.reader import read_table
from featurestore.view.sentences import optional_texts
from featurestore.view.view import Units, open_view
from workspace import header, row

_ACCURACIES = (0.6, 0.78, 0.9, 0.99)
_GROUP_SIZES = (5, 10, 20, 50)


def _planted(space):
    logging.getLogger("featurestore").setLevel(logging.ERROR)
    made = planting.planted(space)
    return open_view(made.store, made.name)


def _outcomes(rng, size):
    """Each gives values for rows that do worse by `shift`, and the true gap."""

    def right(accuracy):
        return lambda shift: (1.0 * (rng.random(size) < accuracy * (1 - shift)), accuracy * shift.max())

    kinds = {f"accuracy {accuracy}": right(accuracy) for accuracy in _ACCURACIES}
    kinds["1 − u⁸"] = lambda shift: ((1 - rng.random(size) ** 8) * (1 - shift), 8 / 9 * shift.max())
    kinds["log-normal loss"] = lambda shift: (-rng.lognormal(size=size) * (1 + 6 * shift), 6 * shift.max() * np.e**0.5)
    return kinds


class _Explainer:
    """`explain` on one view with a column of patients. The groups of pictures are found once."""

    def __init__(self, view, group_size):
        self.patient = np.random.default_rng(0).permutation(len(view)) // group_size
        cells = pa.array([f"p{one}" for one in self.patient])
        self.view = view.with_cells({"patient": lambda: cells})
        self.units = self.view.units()
        tested = Tested.of(self.view, np.ones(len(view), bool), self.units)
        self.described = Described(tested, optional_texts(view), view.labels)

    def findings(self, values):
        outcome, none = Outcome(values, "performance", graded=True), np.zeros(len(values))
        verdict = Verdict(
            predicted=None, confidence=none, rank=none, correct=none * np.nan, performance=outcome, has_confidence=False
        )
        view = self.view
        failures = Failures(
            view=view, verdict=verdict, labels=view.labels, outcome=outcome, units=self.units, spared=[]
        )
        return failures.find(self.described, SIGNIFICANCE)


def shuffled_findings(space, runs=400):
    view, rng = _planted(space).take(np.arange(1000)), np.random.default_rng(0)
    explainers = [_Explainer(view, size) for size in _GROUP_SIZES]
    header(f"% of {runs} runs with any finding", *(f"Patients of {size}" for size in _GROUP_SIZES))
    for name, draw in _outcomes(rng, len(view)).items():
        counts = (sum(bool(one.findings(draw(np.zeros(1))[0])) for _ in range(runs)) for one in explainers)
        row(name, *(100 * count / runs for count in counts))


def finding_intervals(space, runs=300):
    """One patient does worse, by a random amount. Only intervals that are reported count."""
    view, rng = _planted(space).take(np.arange(1000)), np.random.default_rng(0)
    explainers = [_Explainer(view, size) for size in _GROUP_SIZES]
    header("% of reported gaps that are covered (of how many)", *(f"Patients of {size}" for size in _GROUP_SIZES))
    for name, draw in _outcomes(rng, len(view)).items():
        cells = []
        for one in explainers:
            covered = []
            for _ in range(runs):
                values, gap = draw(rng.uniform(0.2, 1) * (one.patient == 0))
                covered += [f.low <= gap <= f.high for f in one.findings(values) if f.name == "patient = p0"]
            cells.append(f"{100 * np.mean(covered):.0f} ({len(covered)})" if covered else "none")
        row(name, *cells)


def change_intervals(space, runs=1000):
    """`compare`'s. A unit's rows change together, and the units' sizes are geometric with a mean of 10."""
    view, rng = _planted(space), np.random.default_rng(0)
    counts = (3, 5, 10, 30, 100)
    header(f"% of {runs} intervals that cover", *(f"{count} units" for count in counts))
    for name in _outcomes(rng, 1):
        cells = []
        for count in counts:
            covered, draw = 0, _outcomes(rng, count)[name]
            for _ in range(runs):
                units = np.repeat(np.arange(count), rng.geometric(0.1, count))
                (old, _), (new, gap) = draw(np.zeros(1)), draw(np.full(1, 0.1))
                sides = (Outcome(own[units], graded=True) for own in (old, new))
                every = np.ones(len(units), bool)
                found = Harm(view.take(np.arange(len(units))), *sides, Units(every, units), None).difference(every)
                covered += found.low <= -gap <= found.high
            cells.append(100 * covered / runs)
        row(name, *cells)
    metrics = ("auroc", "fpr95", "aurc", "augrc")
    header("Two equally good confidences, % of 300 intervals", *metrics, "withheld")
    for rows in (100, 200, 1000):
        covered = []
        for _ in range(300):
            sides = [Ranking(right + rng.normal(size=rows), right) for right in rng.random((2, rows)) < 0.75]
            found = paired_differences(*sides, np.arange(rows))
            covered += [[found[m].low <= 0 <= found[m].high for m in metrics]] if found["auroc"].low is not None else []
        shares = 100 * np.mean(covered, axis=0) if covered else ["–"] * len(metrics)
        row(f"{rows} images", *shares, 100 - len(covered) / 3)


def _verdicts(title, verdicts):
    verdicts = list(verdicts)
    row(title, len(verdicts), *(100 * verdicts.count(word) / len(verdicts) for word in ("fail", "unsure", "pass")))


def chance_verdicts(space):
    view, rng = _planted(space), np.random.default_rng(0)
    store, ids, size = view.store, view.ids, len(view)

    def flipped(share):
        flips = rng.random(size) < share
        old = rng.random(size) < np.where(flips, 0.5, 0.8)
        return fs.compare(store, "planted", *({"id": ids, "correct": own} for own in (old, old ^ flips))).verdict

    made = [planting.camvid(space, model) for model in ("model-a", "model-b")]
    tables = [read_table(one.folder / "predictions.csv") for one in made]
    frames, values = tables[0].texts("id"), [table.numbers("performance") for table in tables]

    def swapped():
        swaps = rng.random(len(frames)) < 0.5
        sides = ({"id": frames, "performance": np.where(swaps == side, *values)} for side in (False, True))
        return fs.compare(made[0].store, "camvid", *sides).verdict

    header("compare", "Runs", "Fail, %", "Unsure", "Pass")
    _verdicts("2,000 photos, of which a tenth flip", (flipped(0.1) for _ in range(1000)))
    _verdicts("A tenth flip each way", (flipped(0.2) for _ in range(1000)))
    _verdicts("CamVid, each frame's two results swapped at random", (swapped() for _ in range(1000)))


def chance_drift(space):
    rng, views = np.random.default_rng(0), (_planted(space), open_view(space.eurosat(), "eurosat"))
    header("drift, random parts", "Runs", "Fail, %", "Unsure", "Pass")
    for view, (old, new) in product(views, ((50, 50), (200, 200), (1500, 100))):
        draws = (np.split(rng.choice(len(view), old + new, replace=False), [old]) for _ in range(200))
        verdicts = (drift(*(view.take(np.sort(rows)) for rows in draw)).verdict for draw in draws)
        _verdicts(f"{old} and {new} of {view.version.dataset}", verdicts)
