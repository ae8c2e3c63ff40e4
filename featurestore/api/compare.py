"""`compare`: two scorings of the same images, side by side."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from featurestore.analyzers.bootstrap import Difference, paired_differences
from featurestore.analyzers.metrics import Ranking
from featurestore.errors import FeaturestoreError
from featurestore.files.concepts import SUFFIXES, ListsLike, folded
from featurestore.files.outputs import check_report_output, check_table_output, write_table
from featurestore.files.tables import TableLike
from featurestore.files.text import PathLike
from featurestore.notices import with_notices
from featurestore.results import Result
from featurestore.scoring.options import Names, Options
from featurestore.scoring.scoring import Scoring, Verdict
from featurestore.store import setups
from featurestore.store.datasets import Where
from featurestore.store.store import Store, StoreLike, as_store
from featurestore.vectors import Indices, Mask

_FLIPS_SHOWN = 100


@dataclass(frozen=True)
class ClassChange:
    label: str
    rows: int
    before: float
    after: float


@dataclass(frozen=True)
class Comparison(Result):
    """`flips` holds the first rows of `table`, which has every image whose prediction or outcome changed."""

    rows: int
    metrics: dict[str, Difference]
    classes: list[ClassChange]
    flipped: int
    fixed: int
    broken: int
    flips: list[dict[str, object]]
    table: pa.Table = field(repr=False)


def _scoring(store: Store, name: str, side: ListsLike | TableLike, options: Options, where: Where) -> Scoring:
    if (
        isinstance(side, str)
        and not Path(side).is_file()
        and (side.partition("@")[0] in setups.saved(store.records) or "." not in side)
    ):
        return Scoring(store, name, replace(options, setup=side), where=where)
    concept_file = isinstance(side, str | os.PathLike) and Path(side).suffix.lower() in SUFFIXES
    if concept_file or (isinstance(side, Mapping) and not {"id", "ids"} & set(side)):
        return Scoring(store, name, replace(options, concepts=side), where=where)
    return Scoring(store, name, options, predictions=side, where=where)


def _differs(old: Verdict, new: Verdict, old_rows: Indices, new_rows: Indices) -> Mask:
    differs = old.correct[old_rows] + new.correct[new_rows] == 1
    if old.predicted and new.predicted:
        numbers: dict[str, int] = {}
        was, now = (
            np.array([numbers.setdefault(folded(n), len(numbers)) for n in p.names])
            for p in (old.predicted, new.predicted)
        )
        differs |= was[old.predicted.codes[old_rows]] != now[new.predicted.codes[new_rows]]
    return differs


@with_notices
def compare(
    store: StoreLike,
    name: str,
    before: ListsLike | TableLike,
    after: ListsLike | TableLike,
    *,
    prompt: Names = None,
    label_map: ListsLike | None = None,
    k: int | str | None = None,
    weighting: str | None = None,
    method: str | None = None,
    where: Where = None,
    group: str | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    report: PathLike | None = None,
    images: PathLike | None = None,
) -> Comparison:
    """Each side is a concept file, a predictions table or the name of a saved set-up."""
    inputs = [before, after, label_map]
    check_table_output(out, inputs, always=("id", "label", "before", "after", "outcome"))
    check_report_output(report, inputs)
    store, options = as_store(store), Options(None, prompt, label_map, k, weighting)
    first, second = (_scoring(store, name, side, options, where) for side in (before, after))
    old, new = (
        s.verdict(*s.one_method(None if s.predictions and method != "consensus" else method)) for s in (first, second)
    )
    places = second.restricted(first.dataset)
    if not len(old_rows := np.flatnonzero(places >= 0)):
        raise FeaturestoreError("The two scorings have no image in common. Compare tables that cover the same ids.")
    new_rows = places[old_rows]
    was, now = old.correct[old_rows], new.correct[new_rows]
    counted, units = first.units(group)
    known = ~np.isnan(was + now)

    differences = {}
    if (judged := known & counted[old_rows]).any():
        rankings = (
            Ranking(v.rank[rows][judged], v.correct[rows][judged] == 1)
            for v, rows in ((old, old_rows), (new, new_rows))
        )
        differences = paired_differences(next(rankings), next(rankings), units[old_rows][judged], seed=seed)
    codes = first.labels.codes[old_rows]
    labelled = known & (codes >= 0)
    size, right_before, right_after = (np.bincount(codes[labelled], w) for w in (None, was[labelled], now[labelled]))
    classes = [
        ClassChange(
            first.labels.names[at], int(size[at]), float(right_before[at] / size[at]), float(right_after[at] / size[at])
        )
        for at in np.flatnonzero(size)
    ]
    columns = {"id": first.dataset.ids.take(old_rows), "label": first.labels.cells().take(old_rows)}
    for side, verdict, rows in (("before", old, old_rows), ("after", new, new_rows)):
        columns[side] = verdict.predicted.cells().take(rows) if verdict.predicted else pa.nulls(len(rows), pa.string())
    columns["outcome"] = pa.array(["broken", "changed", "fixed"]).take(
        change := np.nan_to_num(now - was).astype(int) + 1
    )
    flipped = np.flatnonzero(_differs(old, new, old_rows, new_rows))
    table = pa.table(columns).take(flipped[np.argsort(np.array([0, 2, 1])[change[flipped]], kind="stable")])
    result = Comparison(
        rows=len(old_rows),
        metrics=differences,
        classes=sorted(classes, key=lambda one: -abs(one.after - one.before)),
        flipped=len(table),
        fixed=int((change == 2).sum()),
        broken=int((change == 0).sum()),
        flips=table[:_FLIPS_SHOWN].to_pylist(),
        table=table,
    )
    if out:
        write_table(out, table)
    if report:
        from featurestore.reports.groups import write_compare_report

        write_compare_report(report, result, first.dataset, images=images)
    return result
