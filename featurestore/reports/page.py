"""Filling a template and writing the page."""

from collections.abc import Collection
from pathlib import Path

import jinja2

from featurestore.files import atomic
from featurestore.files.text import PathLike
from featurestore.notices import notice
from featurestore.reports.pictures import find_pictures
from featurestore.results import shown_metric
from featurestore.store.datasets import Dataset


def write_page(
    path: PathLike, template: str, dataset: Dataset, ids: Collection[str], folder: PathLike | None, **values: object
) -> None:
    """`ids` are the images that the page shows."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("featurestore.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pictures = find_pictures(dataset, set(ids), folder)
    if unpictured := len(set(ids)) - len(pictures):
        notice(f"{path} lacks {unpictured:,} pictures. Add --images DIR with the source folder.")
    environment.filters |= {"metric": shown_metric, "count": "{:,}".format}
    environment.globals["pictures"] = pictures
    page = environment.get_template(template).render(
        version=dataset.version, model=dataset.store.declared.model, unpictured=unpictured, **values
    )
    atomic.write_bytes(Path(path).expanduser(), page.encode())
