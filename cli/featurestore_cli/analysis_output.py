"""How the analyses' results look in a terminal."""

from __future__ import annotations

from shlex import join
from typing import TYPE_CHECKING, Any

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

_MODES_SHOWN = 15
_FINDINGS_SHOWN = 30
_IMAGES_SHOWN = 10
_CONCEPTS_SHOWN = 5
_DRIFTS_SHOWN = 5
_BAR_WIDTH = 20
CAUTIOUSLY = "allowing for luck (95% interval)"


def metric(value: float | None, name: str = "", *, signed: bool = False) -> str:
    from featurestore.results import shown_metric  # It brings NumPy, which --help does without.

    return shown_metric(value, name, signed=signed)


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:.3g}"


def cautiously(finding: Any) -> str:
    return f"{finding.cautious:.2g} ({finding.low:.2g} to {finding.high:.2g})"


def which_way(result: Any) -> str:
    if result.lower_is_better:
        return f"A lower {result.outcome} is better."
    return f"A higher {result.outcome} is taken as better. If lower is, name its column with --column loss=HEADING."


def _error_clause(error: float, outcome: str) -> str:
    return f", of which {error:.2%} are wrong." if outcome == "accuracy" else f", with a mean loss of {error:.2%}."


def _metrics(result: Scores) -> None:
    graded = result.outcome != "accuracy"
    rows = (
        [
            name,
            metric(own.auroc),
            metric(own.fpr95),
            f"{own.performance:.4g}" if graded else metric(own.accuracy),
            metric(own.aurc, "aurc"),
            metric(own.augrc, "augrc"),
        ]
        for name, own in result.methods.items()
    )
    outcome = f"mean {result.outcome}" if graded else result.outcome
    arrow = "↓" if result.lower_is_better else "↑"
    table(["method", "AUROC ↑", "FPR95 ↓", f"{outcome} {arrow}", "AURC ↓", "AUGRC ↓"], rows)
    if graded:
        say(f"AUROC is the chance that, of two images, the one with the better {result.outcome} has more confidence.")
        say(which_way(result))
    elif any(own.auroc is None for own in result.methods.values()):
        say("A dash means undefined: every prediction is right, every one is wrong, or none can be judged.")


def _least_confident(result: Scores) -> None:
    if result.labelled:
        say("The labelled images are no random sample, so there are no metrics.")
    else:
        say("No prediction is known to be right or wrong, so there are no metrics.")
    say(f"The least confident by {result.method}; --out lists all:")
    least = result.table[:_IMAGES_SHOWN].to_pylist()
    rows = ([row["id"], row.get("prediction", ""), f"{row['confidence']:.4g}"] for row in least)
    table(["id", "prediction", "confidence"], rows, words=2)


def _review(result: Scores) -> None:
    review = result.review
    if not review:
        return
    if review.drifted:
        say()
        say(f"The images have drifted from the calibration images. {'; '.join(review.drift[:_DRIFTS_SHOWN])}".strip())
    far = f" ({review.far:,} for being unlike the calibration images)" if review.far else ""
    error = review.error_among_accepted
    ending = "." if error is None else _error_clause(error, result.outcome)
    say()
    say(f"By {result.method}, {review.review:,} images go to review{far} and {review.accept:,} are accepted{ending}")


def scores(result: Scores) -> None:
    say(f"{result.name}@{result.version}: {result.rows:,} images, {result.labelled:,} with a known outcome.")
    if result.labelled and result.representative:
        _metrics(result)
    else:
        _least_confident(result)
    if result.wrong_concepts:
        say()
        say("Concepts that draw the most wrong votes:")
        rows = ([c.name, c.concept, c.wrong, c.votes] for c in result.wrong_concepts[:_CONCEPTS_SHOWN])
        table(["class", "concept", "wrong", "votes"], rows, words=2)
    _review(result)


def why(result: Why) -> None:
    label = "" if result.label is None else f" Its label is {result.label}."
    say(f"{result.id}: {result.prediction}, with confidence {result.confidence:.3f}.{label}")
    shares = ([c.name, "█" * round(_BAR_WIDTH * c.share), f"{c.share:.1%}"] for c in result.classes)
    table(["class", "", "share"], shares, words=2)
    say()
    rows = ([c.name, c.concept, f"{c.similarity:.4f}", f"{c.weight:.1%}"] for c in result.concepts)
    table(["class", "concept", "cosine", "vote"], rows, words=2)


def calibrated(result: Calibrated) -> None:
    if result.reason:
        say(f"There is no threshold. {result.reason}")
        return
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


def _within(by: str | None, name: str) -> str:
    return name if by is None else f"[{by}] {name}"


def _named(mode: Mode) -> str:
    return _within(mode.by, "; ".join(mode.sentences) or "–")


def _fare_worse(result: Explanations) -> str:
    return "do significantly worse" if result.basis == "performance" else "get significantly lower confidence"


def _level(mode: Mode) -> str:
    return f"{mode.confidence if mode.performance is None else mode.performance:.3g}"


def _verified(result: Explanations) -> None:
    modes, known = result.methods["verified"].modes, result.basis == "performance"
    if not modes:
        say(f"By verified, no sentence's images {_fare_worse(result)} than the rest.")
        return
    say(
        f"Verified: the model fails on these ({result.outcome} {result.performance:.3g} overall)."
        if known
        else "Verified: the model has low confidence on these."
    )
    rows = ([_named(m), m.examples[0], m.size, _level(m), number(m.mean), number(m.gap), cautiously(m)] for m in modes)
    mean = "its group's" if result.by else "overall"
    table(["sentence", "example", "images", result.outcome, mean, "gap", CAUTIOUSLY], rows, words=2)


def findings(result: Explanations) -> None:
    known = result.basis == "performance"
    overall = f", {result.outcome} {result.performance:.3g}" if known else ", with no known outcome"
    judged = "" if result.judged == result.rows else f"{result.judged:,} of "
    say(f"{result.model} on {result.name}: {judged}{result.rows:,} images{overall}.")
    if known and result.outcome != "accuracy":
        say(which_way(result))
    if sink := result.sink:
        say(
            f"The prediction {sink.prediction} draws {sink.share:.0%} of all mistakes ({sink.size:,}), and is right "
            f"{sink.precision:.0%} of the time."
        )
    means = [f"{value} {mean:.3g}" for value, mean in result.means.items() if mean is not None]
    if means:
        say(f"Each value is explained on its own. Their means: {', '.join(means[:_FINDINGS_SHOWN])}.")
    if not result.findings:
        if result.too_few_units:
            say(f"Too few units to tell: the images come from only {result.units:,} that are independent.")
        else:
            say(f"Nothing found: no set of images was shown to {_fare_worse(result)} than the rest.")
        return
    say("It fails on these, the most costly first:" if known else "It has low confidence on these:")
    rows = (
        [
            _within(one.by, one.name),
            one.kind,
            one.size,
            f"{one.performance:.3g}",
            f"{one.rest:.3g}",
            number(one.gap),
            cautiously(one),
            "–" if one.share is None else f"{one.share:.0%}",
        ]
        for one in result.findings[:_FINDINGS_SHOWN]
    )
    share = "of mistakes" if result.outcome == "accuracy" else "of the loss"
    table(["finding", "kind", "images", result.outcome, "the rest", "gap", CAUTIOUSLY, share], rows, words=2)
    if len(result.findings) > _FINDINGS_SHOWN:
        say(f"… and {len(result.findings) - _FINDINGS_SHOWN:,} more, which --json and --out list.")
    for one in result.findings[:_FINDINGS_SHOWN]:
        if one.kind == "confusion":
            say(f"{one.title}: the figures are the whole class's; {one.drawn:.0%} of its mistakes get that prediction.")
    conditions = next((one.where for one in result.findings if one.where), None)
    if conditions:
        arguments = [word for condition in conditions for word in ("--where", condition)]
        say(f"Select one as in: {join(arguments)}")
    say("--report FILE.html shows their pictures, and --out FILE.csv lists their images.")


def explanations(result: Explanations, *, methods: bool) -> None:
    """The methods' own sentences are printed only if they were asked for."""
    findings(result)
    if methods and "verified" in result.methods:
        say()
        _verified(result)
    selectors = [name for name in result.methods if name != "verified"]
    if methods and selectors:
        shown = selectors[0]
        modes = result.methods[shown].modes
        say()
        say(f"Hard clusters by LBEE's {shown}, worst first. These sentences are not tested.")
        rows = ([_named(m), m.easy_examples[0], m.size, _level(m)] for m in modes[:_MODES_SHOWN])
        table(["sentences", "easy counterpart", "images", result.outcome], rows, words=2)
        if len(modes) > _MODES_SHOWN or len(selectors) > 1:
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
