"""How the analyses' results look in a terminal."""

from __future__ import annotations

from shlex import join
from typing import TYPE_CHECKING

from featurestore_cli.terminal import say, table

if TYPE_CHECKING:
    from featurestore.analyses.calibrate import Calibrated
    from featurestore.analyses.cluster import Clusters
    from featurestore.analyses.explain import Explanations
    from featurestore.analyses.modes import Mode
    from featurestore.analyses.score import Scores
    from featurestore.analyses.search import Hits
    from featurestore.analyses.selection import Concepts
    from featurestore.analyses.why import Why

_METRICS = ("auroc", "fpr95", "accuracy", "aurc", "augrc")
_MODES, _FINDINGS = 15, 30


def metric(value: float | None, name: str = "", *, signed: bool = False) -> str:
    from featurestore.results import shown_metric

    return shown_metric(value, name, signed=signed)


def _error_clause(error: float, outcome: str) -> str:
    return f", of which {error:.2%} are wrong." if outcome == "accuracy" else f", with a mean loss of {error:.2%}."


def scores(result: Scores) -> None:
    say(f"{result.name}@{result.version}: {result.rows:,} images, {result.labelled:,} with a known outcome.")
    if result.labelled:
        graded = result.outcome != "accuracy"
        rows = [[name, *(metric(getattr(own, key), key) for key in _METRICS)] for name, own in result.methods.items()]
        for row, own in zip(rows, result.methods.values(), strict=True):
            row[3] = f"{own.performance:.4g}" if graded else row[3]
        table(["method", "AUROC ↑", "FPR95 ↓", f"{'mean ' * graded}{result.outcome} ↑", "AURC ↓", "AUGRC ↓"], rows)
        if graded:
            say(f"AUROC is the chance that, of two images, the one with higher {result.outcome} has more confidence.")
        elif any(own.auroc is None for own in result.methods.values()):
            say("A dash means undefined: every prediction is right, every one is wrong, or none can be judged.")
    else:
        say("No prediction is known to be right or wrong, so there are no metrics.")
        say(f"The least confident by {result.method}; --out lists all:")
        least = ([r["id"], r.get("prediction", ""), f"{r['confidence']:.4g}"] for r in result.table[:10].to_pylist())
        table(["id", "prediction", "confidence"], least, words=2)
    if result.wrong_concepts:
        say()
        say("Concepts that draw the most wrong votes:")
        table(
            ["class", "concept", "wrong", "votes"],
            ([c.name, c.concept, c.wrong, c.votes] for c in result.wrong_concepts[:5]),
            words=2,
        )
    if review := result.review:
        if review.drifted:
            say()
            say(f"The images have drifted from the calibration images. {'; '.join(review.drift[:5])}".strip())
        far = f" ({review.far:,} for being unlike the calibration images)" if review.far else ""
        error = review.error_among_accepted
        say()
        say(
            f"By {result.method}, {review.review:,} images go to review{far} and {review.accept:,} are accepted"
            + ("." if error is None else _error_clause(error, result.outcome))
        )


def why(result: Why) -> None:
    label = "" if result.label is None else f" Its label is {result.label}."
    say(f"{result.id}: {result.prediction}, with confidence {result.confidence:.3f}.{label}")
    table(
        ["class", "", "share"], ([c.name, "█" * round(20 * c.share), f"{c.share:.1%}"] for c in result.classes), words=2
    )
    say()
    rows = ([c.name, c.concept, f"{c.similarity:.4f}", f"{c.weight:.1%}"] for c in result.concepts)
    table(["class", "concept", "cosine", "vote"], rows, words=2)


def calibrated(result: Calibrated) -> None:
    if result.threshold is None:
        say(
            f"There is no threshold: {result.rows:,} labelled images can't show that any keeps "
            f"{result.method}'s error under {100 * result.risk:g}%."
        )
        say("Label more images, allow a higher --risk, or improve the model.")
        return
    say(f"Accept at {result.method} confidence ≥ {result.threshold}.")
    clause = _error_clause(result.error or 0, result.outcome)
    say(f"That accepts {result.coverage:.1%} of these {result.rows:,} images{clause}")
    bounded = "error" if result.outcome == "accuracy" else "mean loss"
    say(f"On images like these, the {bounded} among the accepted is under {100 * result.risk:g}% with 95% confidence.")
    if result.setup:
        own = " --predictions TABLE" if result.method == "model" else ""
        say(f"Apply it with: featurestore score STORE NAME --setup {result.setup}{own} --out review.csv")


def _named(mode: Mode) -> str:
    return ("" if mode.by is None else f"[{mode.by}] ") + ("; ".join(mode.sentences) or "–")


def _level(mode: Mode) -> str:
    return f"{mode.confidence if mode.performance is None else mode.performance:.3g}"


def _verified(result: Explanations) -> None:
    modes, known = result.methods["verified"].modes, result.basis == "performance"
    if not modes:
        worse = "do significantly worse" if known else "get significantly lower confidence"
        say(f"By verified, no sentence's images {worse} than the rest.")
        return
    say(
        f"Verified: the model fails on these ({result.outcome} {result.performance:.3g} overall)."
        if known
        else "Verified: the model has low confidence on these."
    )
    rows = (
        [_named(m), m.examples[0], m.size, _level(m), f"{m.mean:.3g}", f"{m.gap:.2g} ({m.low:.2g} to {m.high:.2g})"]
        for m in modes
    )
    mean = "its group's" if result.by else "overall"
    table(["sentence", "example", "images", result.outcome, mean, "gap (95% interval)"], rows, words=2)


def findings(result: Explanations) -> None:
    known = result.basis == "performance"
    overall = f", {result.outcome} {result.performance:.3g}" if known else ", with no known outcome"
    say(f"{result.model} on {result.name}: {result.rows:,} images{overall}.")
    if means := [f"{value} {mean:.3g}" for value, mean in result.means.items() if mean is not None]:
        say(f"Each value is explained on its own. Their means: {', '.join(means[:_FINDINGS])}.")
    if not result.findings:
        worse = "do significantly worse" if known else "get significantly lower confidence"
        too_few = f"Too few units to tell: the images come from only {result.units:,} that are independent."
        say(too_few if result.too_few_units else f"Nothing found: no set of images was shown to {worse} than the rest.")
        return
    say("It fails on these, the most costly first:" if known else "It has low confidence on these:")
    rows = (
        [
            ("" if one.by is None else f"[{one.by}] ") + one.name,
            one.kind,
            one.size,
            f"{one.performance:.3g}",
            f"{one.rest:.3g}",
            f"{one.gap:.2g} ({one.low:.2g} to {one.high:.2g})",
            "–" if one.share is None else f"{one.share:.0%}",
        ]
        for one in result.findings[:_FINDINGS]
    )
    share = "of mistakes" if result.outcome == "accuracy" else "of the loss"
    table(["finding", "kind", "images", result.outcome, "the rest", "gap (95% interval)", share], rows, words=2)
    if len(result.findings) > _FINDINGS:
        say(f"… and {len(result.findings) - _FINDINGS:,} more, which --json and --out list.")
    if where := next((one.where for one in result.findings if one.where), None):
        say(f"Select one as in: {join(word for condition in where for word in ('--where', condition))}")
    say("--report FILE.html shows their pictures, and --out FILE.csv lists their images.")


def explanations(result: Explanations, *, methods: bool) -> None:
    """The methods' own sentences are printed only if they were asked for."""
    findings(result)
    if methods and "verified" in result.methods:
        say()
        _verified(result)
    if selectors := [name for name in result.methods if methods and name != "verified"]:
        modes = result.methods[shown := selectors[0]].modes
        say()
        say(f"Hard clusters by LBEE's {shown}, worst first. These sentences are not tested.")
        rows = ([_named(m), m.easy_examples[0], m.size, _level(m)] for m in modes[:_MODES])
        table(["sentences", "easy counterpart", "images", result.outcome], rows, words=2)
        if len(modes) > _MODES or len(selectors) > 1:
            say("--report and --json have every method's sentences for each cluster.")
    if result.failure_sentences is not None:
        say()
        say(f"By the relevance table, the failure modes are: {'; '.join(result.failure_sentences) or 'none'}.")
        figures = (
            [name, len(f.sentences), *map(metric, (f.tpr, f.ji, f.ahr, f.acr))] for name, f in result.methods.items()
        )
        table(["method", "sentences", "TPR", "JI", "AHR", "ACR"], figures)


def clusters(result: Clusters) -> None:
    rows = ([c.cluster, "; ".join(c.sentences), "".join(c.exemplars[:1]), c.size] for c in result.clusters)
    table(["cluster", "nearest sentences", "nearest image", "size"], rows, words=3)


def hits(result: Hits) -> None:
    if any(hit.like for hit in result.hits):
        table(["id", "like", "cosine"], ([hit.id, hit.like, f"{hit.score:.4f}"] for hit in result.hits), words=2)
    else:
        table(["id", "cosine"], ([hit.id, f"{hit.score:.4f}"] for hit in result.hits))


def concepts(result: Concepts) -> None:
    say(f"{sum(map(len, result.concepts.values())):,} concepts for {len(result.concepts):,} classes.")
    if result.chosen_by:
        say(f"{result.chosen_by:,} labelled images chose them, and `score` leaves those out of its metrics.")
