"""Commands that can gate a release or a batch of data."""

from dataclasses import astuple
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

import featurestore as fs
from featurestore_cli import options as o
from featurestore_cli.analysis_output import CAUTIOUSLY, cautiously, metric, number, which_way
from featurestore_cli.terminal import finish, say, say_some, table

if TYPE_CHECKING:
    from featurestore.analyses.audit import Audit
    from featurestore.analyses.compare import Comparison
    from featurestore.analyses.drift import Drift

app = Typer()
_SIDE = "A concept file, a predictions table or a saved set-up."
_STATUS = {"pass": 0, "fail": 3, "unsure": 4}
_HEADLINES = {
    "pass": "The check passes.",
    "fail": "The check fails.",
    "unsure": "The check can't tell, and doesn't pass.",
}
_SHOWN = 10
Check = Annotated[bool, Option("--check", help="Exit with 3 if the verdict is fail, and with 4 if it is unsure.")]


def _gate(result: "Comparison | Drift | Audit", check: bool) -> None:
    raise Exit(_STATUS[result.verdict] if check else 0)


def _show_verdict(result: "Comparison | Drift | Audit") -> None:
    say()
    say(_HEADLINES[result.verdict])
    say_some(result.reasons, _SHOWN)


def _show_metrics(result: "Comparison") -> None:
    rows = []
    for name, one in result.metrics.items():
        changes = [metric(value, name, signed=True) for value in (one.change, one.low, one.high)]
        rows.append([name, metric(one.before, name), metric(one.after, name), *changes])
    if rows:
        table(["metric", "before", "after", "change", "95% from", "to"], rows)
        say("These are in percent, but AURC and AUGRC are × 1000.")


def _show_classes(result: "Comparison") -> None:
    moved = [one for one in result.classes if one.after != one.before]
    if moved:
        say()
        rows = ([one.label, one.rows, f"{one.before:.3g}", f"{one.after:.3g}"] for one in moved[:_SHOWN])
        table(["label", "images", f"{result.outcome} before", "after"], rows)


def _show_flips(result: "Comparison", *, graded: bool) -> None:
    say()
    flips = result.flips[:_SHOWN]
    images = f"{result.rows:,} images" + (" that have a result on both sides" if result.lacking or result.added else "")
    if graded:
        worst = " The worst:" if result.broken else ""
        say(f"Of {images}, {result.fixed:,} got better and {result.broken:,} worse.{worst}")
        say_some([f"{flip['id']}: {flip['before']:.3g} → {flip['after']:.3g}" for flip in flips[: result.broken]])
    else:
        say(f"Of {images}, {result.flipped:,} flipped: {result.fixed:,} fixed, {result.broken:,} broken.")
        say_some([_flip(flip) for flip in flips])
    if result.flipped > _SHOWN:
        say("  --out FILE.csv lists them all.")


def _flip(flip: dict[str, object]) -> str:
    predictions = "" if flip["before"] is None else f": {flip['before']} → {flip['after'] or 'none'}"
    return f"{flip['id']}{predictions} ({flip['outcome']})"


def _show_slices(result: "Comparison") -> None:
    if result.by:
        say()
        changes = ([name, *map(number, astuple(one))] for name, one in result.by.items())
        table(["value", "before", "after", "change", "95% from", "to"], changes)
    if result.watched:
        say()
        sets = ([w.name, w.verdict, w.rows, *map(number, (w.before, w.after, w.ruled_out))] for w in result.watched)
        table(["watched", "verdict", "images", "before", "after", "harm at most (95%)"], sets, words=2)
    for title, findings in (("Significantly worse:", result.worse), ("Significantly better:", result.better)):
        if findings:
            say()
            say(title)
            rows = ([f.name, f.kind, f.size, *map(number, (f.before, f.after, f.gap)), cautiously(f)] for f in findings)
            table(["finding", "kind", "images", "before", "after", "by", CAUTIOUSLY], rows, words=2)


def _show_comparison(result: "Comparison") -> None:
    graded, mean = result.graded, result.performance
    if graded and mean:
        interval = "" if mean.low is None else f" (95% interval {mean.low:+.3g} to {mean.high:+.3g})"
        say(f"Mean {result.outcome} went from {mean.before:.4g} to {mean.after:.4g}: {mean.change:+.3g}{interval}.")
        say(which_way(result))
    _show_metrics(result)
    _show_classes(result)
    _show_flips(result, graded=graded)
    _show_slices(result)
    _show_verdict(result)


def _show_drift(result: "Drift") -> None:
    say(f"{result.new} ({result.new_rows:,} images) beside {result.old} ({result.old_rows:,}).")
    if result.findings:
        rows = ([one.name, one.kind, f"{one.before:.1%}", f"{one.after:.1%}"] for one in result.findings)
        table(["finding", "kind", "before", "after"], rows, words=2)
    elif result.drifted:
        say("No one set of images accounts for the difference.")
    _show_verdict(result)


def _show_audit(result: "Audit") -> None:
    say(f"Of {result.rows:,} images, {len(result.copies):,} are copies or near-copies of others.")
    say_some([f"{one.id} of {one.of} ({one.score:.2f})" for one in result.copies], _SHOWN)
    if result.against:
        say(f"{len(result.leaks):,} have a copy in {result.against}.")
        say_some([f"{one.id} of {one.of} ({one.score:.2f})" for one in result.leaks], _SHOWN)
    if result.judged:
        say(f"{len(result.labels):,} of {result.judged:,} labels are doubtful.")
    else:
        say("No labels were judged.")
    doubts = [f"{one.id}: {one.label}, but more likely {one.suggested} ({one.doubt:.2f})" for one in result.labels]
    say_some(doubts, _SHOWN)
    _show_verdict(result)


@app.command(epilog="Example: featurestore compare features.zarr val concepts.json edited.json")
def compare(
    store: o.Store,
    name: o.Dataset,
    before: Annotated[str, Argument(metavar="BEFORE", help=_SIDE)],
    after: Annotated[str, Argument(metavar="AFTER", help=_SIDE)],
    prompt: o.Prompt = None,
    label_map: o.LabelMap = None,
    k: o.K = None,
    weighting: o.Weighting = None,
    method: o.OneMethod = None,
    where: o.Where = None,
    column: o.Column = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="Also give the change for each of its values.")] = None,
    group: o.Group = None,
    check: Check = False,
    tolerance: Annotated[
        str | None,
        Option(metavar="X", help="The harm to the mean that you accept, such as 0.01 for a point of accuracy."),
    ] = None,
    watch: Annotated[
        list[str] | None,
        Option(metavar="COLUMN[=VALUE]", help="Also check this set, or each of a column's values. It may be repeated."),
    ] = None,
    seed: o.Seed = 0,
    out: o.Out = None,
    report: o.Report = None,
    images: o.Images = None,
    encoder: o.Encoder = None,
    json: o.Json = False,
) -> None:
    """Find where a new model or set-up does worse, and where better."""
    result = fs.compare(
        fs.Store(store, encoder=encoder),
        name,
        before,
        after,
        prompt=prompt,
        label_map=label_map,
        k=k,
        weighting=weighting,
        method=method,
        where=where,
        column=column,
        by=by,
        group=group,
        tolerance=tolerance,
        watch=watch,
        seed=seed,
        out=out,
        report=report,
        images=images,
    )
    finish(result, json, _show_comparison, out, report)
    _gate(result, check)


@app.command(epilog="Example: featurestore drift features.zarr val monday --check")
def drift(
    store: o.Store,
    old: Annotated[str, Argument(metavar="OLD", help="The dataset that you trust, or NAME@VERSION.")],
    new: Annotated[str, Argument(metavar="NEW", help="The one to check.")],
    where: o.Where = None,
    column: o.Column = None,
    group: o.Group = None,
    check: Check = False,
    tolerance: Annotated[
        str | None, Option(metavar="X", help="By how much the share of any kind of image may change, such as 0.1.")
    ] = None,
    out: o.Out = None,
    report: o.Report = None,
    images: o.Images = None,
    encoder: o.Encoder = None,
    json: o.Json = False,
) -> None:
    """Say whether a dataset differs from another, and what it has more or less of."""
    opened = fs.Store(store, encoder=encoder)
    result = fs.drift(
        opened,
        old,
        new,
        where=where,
        column=column,
        group=group,
        tolerance=tolerance,
        out=out,
        report=report,
        images=images,
    )
    finish(result, json, _show_drift, out, report)
    _gate(result, check)


@app.command(epilog="Example: featurestore audit features.zarr val --against train --out audit.csv")
def audit(
    store: o.Store,
    name: o.Dataset,
    against: Annotated[str | None, Option(metavar="OTHER", help="A dataset that none of these should be in.")] = None,
    predictions: o.Predictions = None,
    label_map: o.LabelMap = None,
    where: o.Where = None,
    column: o.Column = None,
    check: Check = False,
    tolerance: Annotated[
        str | None, Option(metavar="X", help="The share that may be flagged. The default is 0.05, and 0 for leaks.")
    ] = None,
    out: o.Out = None,
    report: o.Report = None,
    images: o.Images = None,
    encoder: o.Encoder = None,
    json: o.Json = False,
) -> None:
    """Find copies, leaks and doubtful labels."""
    result = fs.audit(
        fs.Store(store, encoder=encoder),
        name,
        against=against,
        predictions=predictions,
        label_map=label_map,
        where=where,
        column=column,
        tolerance=tolerance,
        out=out,
        report=report,
        images=images,
    )
    finish(result, json, _show_audit, out, report)
    _gate(result, check)
