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


def _holds_other_files(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir()) and not (folder / _SIGN).exists()


@with_notices
def demo(folder: PathLike = "featurestore-demo", *, device: str | None = None) -> Demo:
    """Make sample photos in `folder`, embed them, find the mistakes and describe them."""
    root = Path(folder).expanduser()
    if _holds_other_files(root):
        root /= "featurestore-demo"
    if _holds_other_files(root):
        raise FeaturestoreError(f"{root} holds other files, which the demo might overwrite. Name a new folder.")
    atomic.write_bytes(root / _SIGN, b"")
    samples.write_samples(root / "photos")
    concepts = root / "concepts.json"
    if not concepts.exists():
        write_concepts(concepts, {name: own for name, (_, own) in samples.CLASSES.items()})
    notice(f"Embedding the sample photos in {root / 'photos'}.")
    store = Store(root / "features.zarr", device=device)
    embedded = embed(store, root / "photos", name="photos")
    predictions, score_report, explain_report = root / "predictions.csv", root / "score.html", root / "explain.html"
    scores = score(store, "photos", concepts=concepts, out=predictions, report=score_report)
    explained = explain(store, "photos", predictions=predictions, clusters=6, report=explain_report)
    return Demo(str(root), store.address, [str(score_report), str(explain_report)], embedded, scores, explained)
