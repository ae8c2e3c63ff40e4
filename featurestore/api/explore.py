"""`explore`: look through the findings and their images in a browser."""

import threading
import webbrowser
from collections.abc import Callable
from importlib.util import find_spec

from featurestore import jobs
from featurestore.errors import FeaturestoreError, UsageError, listing
from featurestore.plumbing.text import PathLike, existing
from featurestore.reports.pages import Pictures
from featurestore.scoring.options import Ks, ScoringOptions, Words
from featurestore.store.store import Store, StoreLike, as_store
from featurestore.tables.concepts import ListsLike
from featurestore.tables.reader import TableLike
from featurestore.tables.roles import ColumnsLike
from featurestore.view.sentences import SentencesLike
from featurestore.view.where import Where


def _only_dataset(store: Store) -> str:
    names = [history.name for history in store.versions.histories() if history.live()]
    if len(names) != 1:
        known = f"The store has {listing(names, 15)}." if names else "The store has none yet."
        raise UsageError(f"Name the dataset to explore. {known}")
    return names[0]


def explore(
    store: StoreLike,
    name: str | None = None,
    *,
    predictions: TableLike | None = None,
    column: ColumnsLike = None,
    concepts: ListsLike | None = None,
    prompt: Words = None,
    label_map: ListsLike | None = None,
    k: Ks = None,
    weighting: str | None = None,
    setup: str | None = None,
    sentences: SentencesLike | None = None,
    by: str | None = None,
    group: str | None = None,
    where: Where = None,
    images: PathLike | None = None,
    truth: PathLike | None = None,
    predicted: PathLike | None = None,
    port: int | None = None,
    browser: bool = True,
    on_ready: Callable[[str], object] = print,
) -> None:
    """Run until interrupted. `on_ready` is given the address, with its token."""
    if not all(map(find_spec, ("starlette", "uvicorn", "sklearn"))):
        raise FeaturestoreError('The explorer is not installed. Install "featurestore[serve]".')
    store = as_store(store)
    for folder in (images, truth, predicted):
        if folder is not None and not str(folder).startswith("s3://"):
            existing(folder)
    scoring = ScoringOptions(
        concepts=concepts,
        predictions=predictions,
        column=column,
        prompt=prompt,
        label_map=label_map,
        k=k,
        weighting=weighting,
        setup=setup,
        where=where,
    )
    inputs = jobs.Inputs(
        store=store,
        name=name or _only_dataset(store),
        scoring=scoring,
        pictures=Pictures(images, truth, predicted),
        sentences=sentences,
        by=by,
        group=group,
    )

    def announce(url: str) -> None:
        on_ready(url)
        if browser:  # A browser that runs in the terminal would not return.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    jobs.run_explorer(inputs, port=port, on_ready=announce)
