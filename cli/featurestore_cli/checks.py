"""Commands that can gate a release or a batch of data."""

from dataclasses import astuple
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

import featurestore as fs
from featurestore.errors import FeaturestoreError
from featurestore_cli import options as o
from featurestore_cli.analysis_output import gap_with_interval, metric
from featurestore_cli.terminal import finish, say, say_some, table

if TYPE_CHECKING:
    from featurestore.analyses.audit import Audit
    from featurestore.analyses.compare import Comparison
    from featurestore.analyses.drift import Drift

app = Typer()
_SIDE = "A concept file, a predictions table or a saved set-up."
_CHECK_FAILED = 3
_SHOWN = 10


def _refuse_an_empty_pass(result: "Comparison") -> None:
    if result.performance is None:
        raise FeaturestoreError(
            "Nothing could be checked, since no image is known to be right or wrong on both sides. "
            "Give both tables a column prediction, correct or performance."
        )
    if result.lacking:
        raise FeaturestoreError(
            f"The check can't pass, since the new side lacks {result.lacking:,} images that the old one covers. "
            "Add them, or leave them out on purpose with --where @TABLE."
        )


def _gate(failed: bool) -> None:
    if failed:
        raise Exit(_CHECK_FAILED)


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
    if graded:
        say(f"Of {result.rows:,} images, {result.fixed:,} got better and {result.broken:,} worse. The largest falls:")
        say_some([f"{flip['id']}: {flip['before']:.3g} → {flip['after']:.3g}" for flip in flips[: result.broken]])
    else:
        say(f"{result.flipped:,} of {result.rows:,} images flipped: {result.fixed:,} fixed, {result.broken:,} broken.")
        say_some([f"{flip['id']}: {flip['before']} → {flip['after']} ({flip['outcome']})" for flip in flips])
    if result.flipped > _SHOWN:
        say("  --out FILE.csv lists them all.")


def _show_slices(result: "Comparison") -> None:
    if result.by:
        say()
        changes = ([name, *("–" if v is None else f"{v:.3g}" for v in astuple(one))] for name, one in result.by.items())
        table(["value", "before", "after", "change", "95% from", "to"], changes)
    for title, findings in (("Significantly worse:", result.worse), ("Significantly better:", result.better)):
        if findings:
            say()
            say(title)
            rows = (
                [f.name, f.kind, f.size, f"{f.before:.3g}", f"{f.after:.3g}", gap_with_interval(f)] for f in findings
            )
            table(["finding", "kind", "images", "before", "after", "by (95% interval)"], rows, words=2)


def _show_comparison(result: "Comparison") -> None:
    graded, mean = result.outcome != "accuracy", result.performance
    if graded and mean:
        interval = "" if mean.low is None else f" (95% interval {mean.low:+.3g} to {mean.high:+.3g})"
        say(f"Mean {result.outcome} went from {mean.before:.4g} to {mean.after:.4g}: {mean.change:+.3g}{interval}.")
    _show_metrics(result)
    _show_classes(result)
    _show_flips(result, graded=graded)
    _show_slices(result)
    say()
    say("There is a significant regression." if result.regressed else "There is no significant regression.")


def _show_drift(result: "Drift") -> None:
    verdict = "differs from" if result.drifted else "was not shown to differ from"
    say(f"{result.new} ({result.new_rows:,} images) {verdict} {result.old} ({result.old_rows:,}).")
    if result.findings:
        rows = ([one.name, one.kind, f"{one.before:.1%}", f"{one.after:.1%}"] for one in result.findings)
        table(["finding", "kind", "before", "after"], rows, words=2)
    elif result.drifted:
        say("No one set of images accounts for it.")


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
    check: Annotated[
        bool, Option("--check", help="Exit with 3 on a significant regression, overall or on a slice.")
    ] = False,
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
        seed=seed,
        out=out,
        report=report,
        images=images,
    )
    if check and not result.regressed:
        _refuse_an_empty_pass(result)
    finish(result, json, _show_comparison, out, report)
    _gate(check and result.regressed)


@app.command(epilog="Example: featurestore drift features.zarr val monday --check")
def drift(
    store: o.Store,
    old: Annotated[str, Argument(metavar="OLD", help="The dataset that you trust, or NAME@VERSION.")],
    new: Annotated[str, Argument(metavar="NEW", help="The one to check.")],
    where: o.Where = None,
    column: o.Column = None,
    group: o.Group = None,
    check: Annotated[bool, Option("--check", help="Exit with 3 if it has drifted.")] = False,
    out: o.Out = None,
    report: o.Report = None,
    images: o.Images = None,
    encoder: o.Encoder = None,
    json: o.Json = False,
) -> None:
    """Say whether a dataset differs from another, and what it has more or less of."""
    opened = fs.Store(store, encoder=encoder)
    result = fs.drift(opened, old, new, where=where, column=column, group=group, out=out, report=report, images=images)
    finish(result, json, _show_drift, out, report)
    _gate(check and result.drifted)


@app.command(epilog="Example: featurestore audit features.zarr val --against train --out audit.csv")
def audit(
    store: o.Store,
    name: o.Dataset,
    against: Annotated[str | None, Option(metavar="OTHER", help="A dataset that none of these should be in.")] = None,
    predictions: o.Predictions = None,
    label_map: o.LabelMap = None,
    where: o.Where = None,
    column: o.Column = None,
    check: Annotated[
        bool, Option("--check", help="Exit with 3 if anything is flagged; with --against, if a leak is.")
    ] = False,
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
        out=out,
        report=report,
        images=images,
    )
    finish(result, json, _show_audit, out, report)
    flagged = result.leaks if against else (result.copies or result.labels)
    _gate(check and bool(flagged))
