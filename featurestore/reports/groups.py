"""The reports that show groups of images: those of `explain`, `cluster` and `compare`."""

from typing import TYPE_CHECKING

from featurestore.files.text import PathLike
from featurestore.reports.page import write_page
from featurestore.store.datasets import Dataset

if TYPE_CHECKING:
    from featurestore.api.cluster import Clusters
    from featurestore.api.compare import Comparison
    from featurestore.api.explain import Explanations

_MODES, _CLUSTERS, _FLIPS = 30, 100, 60


def write_explain_report(path: PathLike, result: "Explanations", dataset: Dataset, *, images: PathLike | None) -> None:
    """LBEE's methods share their clusters, so each cluster is shown once with every method's sentences."""
    findings = result.methods["verified"].modes[:_MODES] if "verified" in result.methods else None
    selectors = {name: found.modes for name, found in result.methods.items() if name != "verified"}
    clusters = [dict(zip(selectors, modes, strict=True)) for modes in zip(*selectors.values(), strict=True)][:_MODES]
    modes = [*(findings or []), *(next(iter(cluster.values())) for cluster in clusters)]
    ids = [id for mode in modes for id in (*mode.examples, *mode.easy_examples)]
    write_page(
        path, "explain.html", dataset, ids, images, result=result, findings=findings, clusters=clusters, most=_MODES
    )


def write_cluster_report(path: PathLike, result: "Clusters", dataset: Dataset, *, images: PathLike | None) -> None:
    clusters = result.clusters[:_CLUSTERS]
    ids = [id for cluster in clusters for id in cluster.exemplars]
    write_page(path, "cluster.html", dataset, ids, images, result=result, clusters=clusters)


def write_compare_report(path: PathLike, result: "Comparison", dataset: Dataset, *, images: PathLike | None) -> None:
    outcomes = result.table["outcome"].to_numpy()
    flips = {o: result.table.filter(outcomes == o)[: _FLIPS // 3].to_pylist() for o in ("broken", "fixed", "changed")}
    ids = [flip["id"] for listed in flips.values() for flip in listed]
    write_page(path, "compare.html", dataset, ids, images, result=result, flips=flips)
