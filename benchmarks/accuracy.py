"""How right the methods are, beside the papers' figures."""

import numpy as np
from sklearn.cluster import KMeans

import featurestore as fs
import planting
from decisions import audit, blurred_batch, regressions
from featurestore.analyzers import calibration, lbee
from featurestore.analyzers.adapted import adapted
from featurestore.analyzers.baselines import text_classifier
from featurestore.analyzers.consensus import consensus
from featurestore.analyzers.metrics import metrics
from featurestore.analyzers.orca import orca
from featurestore.results import shown_metric
from featurestore.scoring.methods import choose_one_run
from featurestore.scoring.options import ScoringOptions
from featurestore.scoring.subject import make_subject
from featurestore.scoring.texts import concept_texts, prompt_texts
from featurestore.view.view import open_view
from findings import decoys, findings
from rates import chance_drift, chance_verdicts, change_intervals, finding_intervals, shuffled_findings
from workspace import header, row, run_parts

# AUROC, FPR95 and accuracy on EuroSAT with ViT-B/32, from table 2 of Nguyen, Li and Peng (2025).
PAPER = {
    "zeroshot-msp": (76.42, 80.24, 41.11),
    "zeroshot-odin": (75.54, 79.28, 41.11),
    "zeroshot-doctor": (76.67, 79.30, 41.11),
    "descclip-msp": (73.93, 77.54, 48.51),
    "descclip-odin": (71.74, 78.34, 48.51),
    "descclip-doctor": (72.74, 79.85, 48.51),
    "orca-b": (76.20, 77.80, 49.74),
    "orca-r": (77.55, 71.29, 50.00),
}
METRICS = ("auroc", "fpr95", "accuracy", "aurc", "augrc")


def _table(scores, paper):
    header("Method", "AUROC", "FPR95", "Accuracy", "AURC", "AUGRC", "Paper")
    for name, own in scores.methods.items():
        theirs = ", ".join(f"{figure:.2f}" for figure in paper.get(name, ()))
        row(name, *(shown_metric(getattr(own, key), key) for key in METRICS), theirs)


def eurosat(space):
    _table(fs.score(space.eurosat(), "eurosat", **space.eurosat_options), PAPER)


def eurosat_fast(space):
    _table(fs.score(space.eurosat("fast"), "eurosat", **space.eurosat_options), PAPER)


def cifar(space):
    scores = fs.score(space.cifar(), "cifar", **space.cifar_options, method="zeroshot-msp,orca-r,consensus")
    _table(scores, {"orca-r": (83.40, 67.00, 66.50)})


def kmeans(space):
    vectors = fs.read(store := space.eurosat(), "eurosat").vectors
    header("Seed", "Objective ÷ scikit-learn's")
    for seed in range(3):
        assignment = fs.cluster(store, "eurosat", seed=seed).table["cluster"].to_numpy()
        ours = sum(np.square((own := vectors[assignment == c]) - own.mean(axis=0)).sum() for c in range(15))
        row(seed, f"{ours / KMeans(15, n_init=3, random_state=seed).fit(vectors).inertia_:.4f}")


def _subsets(labels, seed):
    rng = np.random.default_rng(seed)
    classes, smallest = rng.permutation(np.unique(labels)), np.bincount(labels).min()
    sizes = np.geomspace(smallest, smallest / 100, len(classes)).round().astype(int)
    skewed = [rng.choice(np.flatnonzero(labels == c), n, False) for c, n in zip(classes, sizes, strict=True)]
    return {
        "class sizes 100:1": np.concatenate(skewed),
        "a fifth of the classes": np.flatnonzero(np.isin(labels, classes[: len(classes) // 5])),
        "200 images": rng.choice(len(labels), 200, False),
        "2,000 images": rng.choice(len(labels), 2000, False),
    }


def _subject(store, name, **options):
    return make_subject(open_view(store, name), ScoringOptions(**options))


def _scorings(space):
    yield "EuroSAT", _subject(space.eurosat(), "eurosat", **space.eurosat_options)
    yield "CIFAR-100", _subject(space.cifar(), "cifar", **space.cifar_options)


def consensus_on_subsets(space):
    header("Data, mean of 5 draws", "ORCA-R's AUROC", "consensus")
    for name, scoring in _scorings(space):
        concepts, figures = scoring.zero_shot.class_vectors(concept_texts, *scoring.setup.sweep), {}
        labels = np.array([own[0] for own in scoring.zero_shot.right_classes])[scoring.labels.codes]
        for seed in range(100, 105):
            for case, rows in _subsets(labels, seed).items():
                plain = orca(images := scoring.view.vectors[rows], concepts)
                both = (plain, consensus(images, concepts, plain))
                right = plain.prediction == labels[rows]
                figures.setdefault(case, []).append([metrics(one.rank, right).auroc for one in both])
        for case, drawn in figures.items():
            row(f"{name}, {case}", *100 * np.mean(drawn, axis=0))
    header("Model", "Its own AUROC", "consensus")
    for make in (planting.planted, planting.weathered, planting.held_out):
        made = make(space)
        found = fs.score(made.store, made.name, predictions=made.folder / "predictions.csv", method="model,consensus")
        row(made.name, *(100 * own.auroc for own in found.methods.values()))


def adapted_accuracy(space):
    header("Data, mean of 5 draws", "DescCLIP's accuracy", "adapted", "From class names alone", "adapted")
    for name, scoring in _scorings(space):
        labels = np.array([own[0] for own in scoring.zero_shot.right_classes])[scoring.labels.codes]
        texts = [scoring.zero_shot.class_vectors(kind, *scoring.setup.sweep) for kind in (concept_texts, prompt_texts)]
        draws, figures = [{"all": np.arange(len(labels))}, *(_subsets(labels, seed) for seed in range(100, 105))], {}
        for case, rows in (pair for draw in draws for pair in draw.items()):
            images = scoring.view.vectors[rows]
            predictions = [
                p for own in texts for p in (text_classifier(images, own)[0], adapted(images, own).prediction)
            ]
            figures.setdefault(case, []).append([np.mean(one == labels[rows]) for one in predictions])
        for case, drawn in figures.items():
            row(f"{name}, {case}", *100 * np.mean(drawn, axis=0))


def sentences(space):
    header("Benchmark", "True modes", *(f"{name}: TPR, JI" for name in ("verified", *lbee.SELECTORS)))
    for make in planting.BENCHMARKS:
        made = make(space)
        runs = [made.explain(seed=seed) for seed in range(5)]
        means = (np.mean([(r.methods[m].tpr, r.methods[m].ji) for r in runs], axis=0) for m in runs[0].methods)
        row(make.__name__, len(runs[0].failure_sentences), *(f"{tpr:.2f}, {ji:.2f}" for tpr, ji in means))


def thresholds(space):
    store = space.cifar()
    scoring = _subject(store, "cifar", **space.cifar_options)
    verdict, rng = choose_one_run(scoring, None).verdict(scoring), np.random.default_rng(0)
    confidence, right, outcomes = verdict.confidence, verdict.correct == 1, []
    for _ in range(500):
        rows = rng.integers(len(right), size=5000)
        found = calibration.calibrate(confidence[rows], right[rows], risk=0.1)
        accepted = confidence >= (found.threshold if found else np.inf)
        outcomes.append((np.count_nonzero(accepted & ~right) > 0.1 * accepted.sum(), accepted.mean()))
    best = max((confidence >= t).mean() for t in np.unique(confidence) if right[confidence >= t].mean() >= 0.9)
    exceeded, coverage = 100 * np.mean(outcomes, axis=0)
    header("Draws over the risk of 0.1, %", "Mean coverage, %", "Best possible, %")
    row(exceeded, coverage, 100 * best)

    header("Draw", "Images", "Accepted by the threshold, %", "Accepted with the distance check, %")
    for draw in range(3):
        order = rng.permutation(len(scoring.labels.names))
        known = {
            name: scoring.setup.concepts[name]
            for at in order[:80]
            for name in [scoring.zero_shot.classes[scoring.zero_shot.right_classes[at][0]]]
        }
        is_known, even = np.isin(scoring.labels.codes, order[:80]), np.arange(len(right)) % 2 == 0
        for name, rows in (("calibration", is_known & even), ("known", is_known & ~even), ("unknown", ~is_known)):
            labels = {"label": scoring.labels.cells().filter(rows).to_pylist()} if name == "calibration" else {}
            np.savez(space.work / "part.npz", vectors=scoring.view.vectors[rows], **labels)
            fs.import_vectors(store, space.work / "part.npz", name=f"{name}-{draw}", force=True)
        found = fs.calibrate(store, f"calibration-{draw}", concepts=known, risk=0.1)
        np.savez(space.work / "part.npz", vectors=fs.read(space.eurosat(), "eurosat").vectors[::10])
        fs.import_vectors(store, space.work / "part.npz", name=f"satellite-{draw}")
        for name in ("known", "unknown", "satellite"):
            table = fs.score(store, f"{name}-{draw}", setup=found.setup, method="orca-r").table
            passed = table["confidence"].to_numpy() >= found.threshold
            row(draw, f"{name} classes", 100 * passed.mean(), 100 * (1 - table["review"].to_numpy().mean()))


if __name__ == "__main__":
    run_parts(
        __doc__,
        eurosat,
        eurosat_fast,
        cifar,
        kmeans,
        consensus_on_subsets,
        sentences,
        thresholds,
        findings,
        decoys,
        shuffled_findings,
        finding_intervals,
        change_intervals,
        chance_verdicts,
        chance_drift,
        adapted_accuracy,
        audit,
        blurred_batch,
        regressions,
    )
