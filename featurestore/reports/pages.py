"""A page for each kind of result."""

from __future__ import annotations

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from featurestore.analyzers.lbee import SELECTORS
from featurestore.notices import notice
from featurestore.plumbing import atomic
from featurestore.plumbing.text import PathLike
from featurestore.reports.plots import score_plots
from featurestore.results import Result, shown_metric
from featurestore.view.pictures import find_masks, find_pictures
from featurestore.view.view import View

if TYPE_CHECKING:  # A command shouldn't wait for the other commands' analyses to load.
    from featurestore.analyses.audit import Audit
    from featurestore.analyses.cluster import Clusters
    from featurestore.analyses.compare import Comparison
    from featurestore.analyses.drift import Drift
    from featurestore.analyses.explain import Explanations
    from featurestore.analyses.score import Scores
    from featurestore.analyses.search import Hits
    from featurestore.analyses.why import Why

OTHER = "other: "
_MODES, _CLUSTERS, _FLIPS, _HITS, _SUSPECTS = 30, 100, 20, 200, 60


@dataclass(frozen=True)
class Pictures:
    """Where the user says that the images are, if their source has moved, and the true and predicted masks."""

    images: PathLike | None = None
    truth: PathLike | None = None
    predicted: PathLike | None = None


def _render(
    template: str,
    result: Result,
    view: View,
    ids: Collection[str],
    images: Pictures,
    other: tuple[View, Collection[str]] | None = None,
    **values: object,
) -> str:
    """`ids` are the images that the page shows. Those of an `other` dataset go under `OTHER` and their ids."""
    import jinja2  # Most commands write no page.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("featurestore.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pictures = find_pictures(view, set(ids), images.images)
    folders = {"truth": images.truth, "predicted": images.predicted}
    masks = {kind: find_masks(view, set(ids), folder) for kind, folder in folders.items() if folder is not None}
    if other:
        pictures |= {OTHER + id: url for id, url in find_pictures(other[0], set(other[1]), None).items()}
    unpictured = len(set(ids)) + len(set(other[1] if other else ())) - len(pictures)
    if unpictured:
        notice(f"The page lacks {unpictured:,} pictures. Add --images DIR with the source folder.")
    environment.filters |= {"metric": shown_metric, "count": "{:,}".format, "quoted": shlex.quote}
    environment.globals |= {"pictures": pictures, "masks": masks, "OTHER": OTHER}
    return environment.get_template(template).render(
        result=result, version=view.version, model=view.store.declared.model, unpictured=unpictured, **values
    )


def write_page(path: PathLike, page: str) -> None:
    atomic.write_bytes(Path(path).expanduser(), page.encode())


def score_page(result: Scores, view: View, images: Pictures) -> str:
    ids = [example.id for example in result.examples]
    return _render("score.html", result, view, ids, images, plots=score_plots(result.curves))


def why_page(result: Why, view: View, images: Pictures) -> str:
    return _render("why.html", result, view, [result.id], images)


def search_page(result: Hits, view: View, images: Pictures) -> str:
    hits = result.hits[:_HITS]
    return _render("search.html", result, view, [hit.id for hit in hits], images, hits=hits)


def explain_page(result: Explanations, view: View, images: Pictures) -> str:
    """LBEE's methods share their clusters, so each cluster is shown once with every method's sentences."""
    findings = result.findings[:_MODES]
    selectors = {name: found.modes for name, found in result.methods.items() if name in SELECTORS}
    clusters = [dict(zip(selectors, modes, strict=True)) for modes in zip(*selectors.values(), strict=True)][:_MODES]
    modes = [next(iter(cluster.values())) for cluster in clusters]
    ids = [case.id for one in findings for case in (*one.examples, *one.others)]
    ids += [id for mode in modes for id in (*mode.examples[:4], *mode.easy_examples[:4])]
    return _render("explain.html", result, view, ids, images, findings=findings, clusters=clusters, most=_MODES)


def cluster_page(result: Clusters, view: View, images: Pictures) -> str:
    clusters = result.clusters[:_CLUSTERS]
    ids = [id for cluster in clusters for id in cluster.exemplars]
    return _render("cluster.html", result, view, ids, images, clusters=clusters)


def compare_page(result: Comparison, view: View, images: Pictures) -> str:
    outcomes = result.table["outcome"].to_numpy()
    flips = {
        kind: result.table.filter(outcomes == kind)[:_FLIPS].to_pylist() for kind in ("broken", "fixed", "changed")
    }
    ids = [flip["id"] for listed in flips.values() for flip in listed]
    ids += [id for one in (*result.worse[:_MODES], *result.better[:_MODES]) for id in one.examples]
    return _render("compare.html", result, view, ids, images, flips=flips, most=_MODES)


def drift_page(old: View, result: Drift, view: View, images: Pictures) -> str:
    findings = result.findings[:_MODES]
    ids = [id for one in findings for id in one.examples]
    old_ids = [id for one in findings for id in one.old_examples]
    return _render("drift.html", result, view, ids, images, (old, old_ids), findings=findings)


def audit_page(against: View | None, result: Audit, view: View, images: Pictures) -> str:
    copies, leaks, labels = result.copies[:_SUSPECTS], result.leaks[:_SUSPECTS], result.labels[:_SUSPECTS]
    ids = [one.id for one in (*copies, *leaks)] + [one.id for one in labels] + [one.of for one in copies]
    other = None if against is None else (against, [one.of for one in leaks])
    return _render("audit.html", result, view, ids, images, other, copies=copies, leaks=leaks, labels=labels)
