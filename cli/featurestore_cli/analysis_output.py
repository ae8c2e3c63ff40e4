"""How the analyses' results look in a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from featurestore_cli.terminal import say, say_some, table

if TYPE_CHECKING:
    from featurestore.api.calibrate import Calibrated
    from featurestore.api.cluster import Clusters
    from featurestore.api.compare import Comparison
    from featurestore.api.concepts import Concepts
    from featurestore.api.explain import Explanations, Mode
    from featurestore.api.score import Scores
    from featurestore.api.search import Hits
    from featurestore.api.why import Why

_METRICS = ("auroc", "fpr95", "accuracy", "aurc", "augrc")
_MODES = 15


def _metric(value: float | None, name: str = "", *, signed: bool = False) -> str:
    from featurestore.results import shown_metric

    return shown_metric(value, name, signed=signed)


def scores(result: Scores) -> None:
    say(f"{result.name}@{result.version}: {result.rows:,} images, {result.labelled:,} with a known outcome.")
    if result.labelled:
        rows = ([name, *(_metric(getattr(own, key), key) for key in _METRICS)] for name, own in result.methods.items())
        table(["method", "AUROC ↑", "FPR95 ↓", "accuracy ↑", "AURC ↓", "AUGRC ↓"], rows)
        if any(own.auroc is None for own in result.methods.values()):
            say("A dash means undefined: every prediction is right, every one is wrong, or none can be judged.")
    else:
        say("No prediction is known to be right or wrong, so there are no metrics.")
        say(f"The least confident by {result.method}; --out lists all:")
        rows = ([r["id"], r.get("prediction", ""), f"{r['confidence']:.4g}"] for r in result.table[:10].to_pylist())
        table(["id", "prediction", "confidence"], rows, words=2)
    if result.wrong_concepts:
        say()
        say("Concepts that draw the most wrong votes:")
        table(
            ["class", "concept", "wrong", "votes"],
            ([c.name, c.concept, c.wrong, c.votes] for c in result.wrong_concepts[:5]),
            words=2,
        )
    if review := result.review:
        far = f" ({review.far:,} for being unlike the calibration images)" if review.far else ""
        error = review.error_among_accepted
        say()
        say(
            f"By {result.method}, {review.review:,} images go to review{far} and {review.accept:,} are accepted"
            + ("." if error is None else f", of which {error:.2%} are wrong.")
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
    say(f"That accepts {result.coverage:.1%} of these {result.rows:,} images, of which {result.error:.1%} are wrong.")
    say(f"On images like these, the error among the accepted is under {100 * result.risk:g}% with 95% confidence.")
    if result.setup:
        own = " --predictions TABLE" if result.method == "model" else ""
        say(f"Apply it with: featurestore score STORE NAME --setup {result.setup}{own} --out review.csv")


def _named(mode: Mode) -> str:
    return ("" if mode.by is None else f"[{mode.by}] ") + ("; ".join(mode.sentences) or "–")


def _level(mode: Mode) -> str:
    return f"{mode.confidence if mode.performance is None else mode.performance:.3g}"


def verified(result: Explanations) -> None:
    modes, known = result.methods["verified"].modes, result.basis == "performance"
    if not modes:
        worse = "do significantly worse" if known else "get significantly lower confidence"
        say(f"Nothing found: no sentence's images {worse} than the rest.")
        return
    say(
        f"Verified: the model fails on these (mean performance {result.performance:.3g})."
        if known
        else "Verified: the model has low confidence on these."
    )
    rows = ([_named(m), m.examples[0], m.size, _level(m), f"{m.gap:.2g} ({m.low:.2g} to {m.high:.2g})"] for m in modes)
    table(["sentence", "example", "images", result.basis, "gap (95% interval)"], rows, words=2)


def explanations(result: Explanations) -> None:
    if "verified" in result.methods:
        verified(result)
    if selectors := [name for name in result.methods if name != "verified"]:
        modes = result.methods[shown := selectors[0]].modes
        say()
        say(f"Hard clusters by LBEE's {shown}, worst first. These sentences are not tested.")
        rows = ([_named(m), m.easy_examples[0], m.size, _level(m)] for m in modes[:_MODES])
        table(["sentences", "easy counterpart", "images", result.basis], rows, words=2)
        if len(modes) > _MODES or len(selectors) > 1:
            say("--report and --json have every method's sentences for each cluster.")
    if result.failure_sentences is not None:
        say()
        say(f"By the relevance table, the failure modes are: {'; '.join(result.failure_sentences) or 'none'}.")
        figures = (
            [name, len(f.sentences), *map(_metric, (f.tpr, f.ji, f.ahr, f.acr))] for name, f in result.methods.items()
        )
        table(["method", "sentences", "TPR", "JI", "AHR", "ACR"], figures)


def clusters(result: Clusters) -> None:
    rows = ([c.cluster, "; ".join(c.sentences), "".join(c.exemplars[:1]), c.size] for c in result.clusters)
    table(["cluster", "nearest sentences", "nearest image", "size"], rows, words=3)


def hits(result: Hits) -> None:
    table(["id", "cosine"], ([hit.id, f"{hit.score:.4f}"] for hit in result.hits))


def comparison(result: Comparison) -> None:
    if result.metrics:
        rows = (
            [
                n,
                _metric(d.before, n),
                _metric(d.after, n),
                *(_metric(v, n, signed=True) for v in (d.change, d.low, d.high)),
            ]
            for n, d in result.metrics.items()
        )
        table(["metric", "before", "after", "change", "95% from", "to"], rows)
    if moved := [one for one in result.classes if one.after != one.before][:10]:
        say()
        table(
            ["label", "images", "accuracy before", "after"],
            ([c.label, c.rows, _metric(c.before), _metric(c.after)] for c in moved),
        )
    say()
    say(f"{result.flipped:,} of {result.rows:,} images flipped: {result.fixed:,} fixed and {result.broken:,} broken.")
    say_some([f"{f['id']}: {f['before']} → {f['after']} ({f['outcome']})" for f in result.flips[:10]])
    if result.flipped > 10:
        say("  --out FILE.csv lists them all.")


def concepts(result: Concepts) -> None:
    say(f"{sum(map(len, result.concepts.values())):,} concepts for {len(result.concepts):,} classes.")
    if result.chosen_by:
        say(f"{result.chosen_by:,} labelled images chose them, and `score` leaves those out of its metrics.")
