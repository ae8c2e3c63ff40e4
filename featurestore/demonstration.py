"""`demo`: the whole job on sample photos, by the verbs that a user would call."""

from dataclasses import dataclass
from pathlib import Path

from featurestore.analyses.explain import Explanations
from featurestore.analyses.score import Scores
from featurestore.api.embed import Embedded, embed
from featurestore.api.explain import explain
from featurestore.api.score import score
from featurestore.errors import FeaturestoreError
from featurestore.images import samples
from featurestore.notices import notice, with_notices
from featurestore.plumbing import atomic
from featurestore.plumbing.text import PathLike
from featurestore.results import Result
from featurestore.store.store import Store
from featurestore.tables.concepts import write_concepts

_SIGN = ".featurestore-demo"


@dataclass(frozen=True)
class Demo(Result):
    folder: str
    store: str
    reports: list[str]
    embed: Embedded
    score: Scores
    explain: Explanations


@with_notices
def demo(folder: PathLike = "featurestore-demo", *, device: str | None = None) -> Demo:
    """Make sample photos in `folder`, embed them, find the mistakes and describe them."""
    root = Path(folder).expanduser()
    if root.is_dir() and any(root.iterdir()) and not (root / _SIGN).exists():
        root /= "featurestore-demo"
    if root.is_dir() and any(root.iterdir()) and not (root / _SIGN).exists():
        raise FeaturestoreError(f"{root} holds other files, which the demo might overwrite. Name a new folder.")
    atomic.write_bytes(root / _SIGN, b"")
    samples.write_samples(root / "photos")
    if not (concepts := root / "concepts.json").exists():
        write_concepts(concepts, {name: own for name, (_, own) in samples.CLASSES.items()})
    notice(f"Embedding the sample photos in {root / 'photos'}.")
    store = Store(root / "features.zarr", device=device)
    embedded = embed(store, root / "photos", name="photos")
    scores = score(store, "photos", concepts=concepts, out=root / "predictions.csv", report=root / "score.html")
    explained = explain(store, "photos", predictions=root / "predictions.csv", clusters=6, report=root / "explain.html")
    return Demo(
        str(root), store.address, [str(root / "score.html"), str(root / "explain.html")], embedded, scores, explained
    )
