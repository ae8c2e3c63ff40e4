"""Predicted masks against true ones: IoU for each image and class."""

import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from featurestore import limits
from featurestore.errors import FeaturestoreError, listing
from featurestore.images.failures import Failure, UnreadableError
from featurestore.images.masks import MASK_SUFFIXES, read_mask
from featurestore.notices import notice
from featurestore.plumbing.progress import progress_bar
from featurestore.plumbing.text import PathLike, files_by_stem
from featurestore.results import Result
from featurestore.vectors import Floats, Indices

_USUAL_VOID, _NEARLY_WHITE, _HALF_WHITE = 255, 224, 128
_MOST_THREADS = 16
_LOGITS_AT_ONCE = 1 << 22


@dataclass(frozen=True, kw_only=True)
class EvaluatedMasks(Result):
    """`miou` and `classes` pool all pixels. `mean` is the mean of each image's own mIoU."""

    rows: int
    miou: float
    mean: float
    classes: dict[str, float | None]
    skipped: list[Failure]
    table: pa.Table = field(repr=False)


class _Counts(NamedTuple):
    """The pixels of each pair of a true and a predicted class, and the summed entropy at each true class."""

    true: Indices
    predicted: Indices
    pixels: Floats
    entropy: dict[int, tuple[float, int]]


def _confusion(truth: NDArray[Any], predicted: NDArray[Any]) -> tuple[Indices, Indices, NDArray[Any]]:
    """Masks are mostly long runs, so counting runs is several times as fast as counting pixels."""
    truth, predicted = truth.ravel(), predicted.ravel()
    ends = np.append(np.flatnonzero((truth[1:] != truth[:-1]) | (predicted[1:] != predicted[:-1])), len(truth) - 1)
    span = int(predicted[ends].max()) + 1
    codes, lengths = truth[ends].astype(np.int64) * span + predicted[ends], np.diff(ends, prepend=-1)
    if codes.max() < 1 << 16:
        pixels = np.bincount(codes, lengths)
        pairs = np.flatnonzero(pixels)
        return pairs // span, pairs % span, pixels[pairs]
    pairs, which = np.unique(codes, return_inverse=True)
    return pairs // span, pairs % span, np.bincount(which, lengths)


def _read_logits(file: Path, shape: tuple[int, ...]) -> NDArray[Any]:
    """As (classes, height, width). They may have a lower resolution than the mask, but have its shape."""
    try:
        logits = np.load(file, mmap_mode="r")
    except (ValueError, OSError, EOFError) as error:
        raise UnreadableError(f"{file} is not a NumPy array: {error}") from error
    logits = logits[0] if logits.ndim == 4 and len(logits) == 1 else logits
    if logits.ndim != 3 or logits.dtype.kind != "f" or not logits.size:
        raise UnreadableError(f"{file} needs floats of shape (classes, height, width), not {logits.shape}")
    first, last = (
        abs(np.log(size[0] / size[1] * shape[1] / shape[0])) for size in (logits.shape[1:], logits.shape[:2])
    )
    return np.moveaxis(logits, -1, 0) if last < first else logits


def _entropy(file: Path, truth: NDArray[Any]) -> dict[int, tuple[float, int]]:
    """Values that are probabilities already are taken as such."""
    from scipy.special import entr, softmax  # It takes long to import.

    logits = _read_logits(file, truth.shape)
    step, parts = max(1, _LOGITS_AT_ONCE // logits[:, 0].size), []
    for start in range(0, logits.shape[1], step):
        block = logits[:, start : start + step].astype(np.float32)
        if len(block) == 1:  # One class against the background.
            is_share = logits.min() >= 0 and 0 < logits.max() <= 1
            block = np.r_[block, 1 - block if is_share else 0 * block]
        are_shares = block.min() >= 0 and np.allclose(block.sum(axis=0), 1, atol=0.01)
        parts.append(entr(block if are_shares else softmax(block, axis=0)).sum(axis=0))
    entropy = np.concatenate(parts)
    if not np.isfinite(entropy).all():
        raise UnreadableError(f"{file} has values that are not finite")
    rows, columns = (
        ((np.arange(few) + 0.5) * many / few).astype(int) for few, many in zip(entropy.shape, truth.shape, strict=True)
    )
    classes = truth[np.ix_(rows, columns)].ravel()
    sums, counts = np.bincount(classes, entropy.ravel()), np.bincount(classes)
    return {int(at): (float(sums[at]), int(counts[at])) for at in np.flatnonzero(counts)}


def _count(true_file: Path, predicted_file: Path, logits: Path | None) -> _Counts | str:
    """Or the reason why the pair can't be judged."""
    masks = []
    for file in (true_file, predicted_file):
        try:
            masks.append(read_mask(file))
        except UnreadableError as error:
            return f"{file}: {error}"
    truth, predicted = masks
    if truth.shape != predicted.shape:
        sizes = [f"{mask.shape[1]} × {mask.shape[0]}" for mask in masks]
        return f"the truth has the size {sizes[0]}, and the prediction {sizes[1]}"
    try:
        return _Counts(*_confusion(truth, predicted), _entropy(logits, truth) if logits else {})
    except UnreadableError as error:
        return str(error)


def _count_all(
    truth: PathLike, predicted: PathLike, logits: PathLike | None
) -> tuple[dict[str, _Counts], list[Failure]]:
    true_files, predicted_files = files_by_stem(truth, MASK_SUFFIXES), files_by_stem(predicted, MASK_SUFFIXES)
    folders = [(truth, true_files), (predicted, predicted_files)]
    logit_files = {}
    if logits is not None:
        logit_files = files_by_stem(logits, (".npy",))
        folders.append((logits, logit_files))
    for folder, files in folders:
        if not files:
            raise FeaturestoreError(f"{folder} holds no {'.npy files' if folder is logits else 'PNG masks'}.")
    names = sorted(true_files.keys() | predicted_files.keys())
    reasons = {name: f"{folder} has no file for it" for folder, files in folders for name in names if name not in files}
    paired, counted = [name for name in names if name not in reasons], {}

    def count(name: str) -> _Counts | str:
        return _count(true_files[name], predicted_files[name], logit_files.get(name))

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool, progress_bar(len(paired), "masks") as bar:
        for name, outcome in zip(paired, pool.map(count, paired), strict=True):
            if isinstance(outcome, str):
                reasons[name] = outcome
            else:
                counted[name] = outcome
            bar.update()
    skipped = [Failure(name, reason) for name, reason in sorted(reasons.items())]
    examples = listing((f"{one.id} ({one.reason})" for one in skipped), 3)
    if not counted:
        raise FeaturestoreError(f"No pair of masks can be judged: {examples}. They pair by their paths and names.")
    if skipped:
        notice(f"{len(skipped):,} masks are left out: {examples}.")
    return counted, skipped


def _with_white_as_one(true: Indices, said: Indices, pixels: Floats, ignore: int | None) -> tuple[Indices, Indices]:
    """Masks of one object are often black and white, with some grey at the edges."""

    def is_black_and_white(values: Indices) -> bool:
        white, others = pixels[values >= _NEARLY_WHITE].sum(), pixels[(values > 0) & (values < _NEARLY_WHITE)].sum()
        return bool(values.max() == _USUAL_VOID and white >= others)

    said_white = is_black_and_white(said)
    true_white = ignore != _USUAL_VOID and is_black_and_white(true) and 1 not in true[pixels > pixels.mean() / 10]
    if true_white and (said_white or said.max() <= 1):
        if not np.isin(np.r_[true, said], (0, 1, _USUAL_VOID)).all():
            notice("The masks are black and white with some grey, so values from 128 up count as class 1.")
        return true // _HALF_WHITE, (said // _HALF_WHITE if said_white else said)
    if said_white and np.isin(true, (0, 1, _USUAL_VOID)).all() and 1 not in said:
        return true, said // _HALF_WHITE
    return true, said


def _heading(name: str) -> str:
    return "iou_" + re.sub(r"\W+", "_", name.casefold()).strip("_")


def _class_names(seen: Indices, names: Mapping[int, str] | None, ignore: int | None) -> dict[int, str]:
    if names is None:
        limits.check(len(seen), limits.TABLE_COLUMNS, "The set of masks", "classes")
        return {number: str(number) for number in seen.tolist() if number != ignore}
    if unnamed := [number for number in seen.tolist() if number not in names and number != ignore]:
        raise FeaturestoreError(
            f"The masks have the values {listing(unnamed)}, which --classes doesn't name. "
            f"Add them there, or leave one out with --ignore {unnamed[-1]}."
        )
    headings = list(map(_heading, names.values()))
    return {
        number: name if headings.count(_heading(name)) == 1 else f"{name} {number}"
        for number, name in sorted(names.items())
        if number != ignore
    }


def _mean_entropy(counts: _Counts, ignore: int | None) -> float:
    kept = [own for number, own in counts.entropy.items() if number != ignore] or list(counts.entropy.values())
    return sum(total for total, _ in kept) / sum(pixels for _, pixels in kept)


def evaluate_masks(
    truth: PathLike,
    predicted: PathLike,
    *,
    names: Mapping[int, str] | None,
    ignore: int | None,
    logits: PathLike | None,
) -> EvaluatedMasks:
    """An image's mIoU is over the classes that its truth or prediction has, on the pixels that aren't ignored."""
    counted, skipped = _count_all(truth, predicted, logits)
    image = np.repeat(np.arange(len(counted)), [len(one.true) for one in counted.values()])
    true = np.concatenate([one.true for one in counted.values()])
    said = np.concatenate([one.predicted for one in counted.values()])
    pixels = np.concatenate([one.pixels for one in counted.values()])
    if _USUAL_VOID not in (names or ()):
        true, said = _with_white_as_one(true, said, pixels, ignore)
        if ignore is None and true.max() == _USUAL_VOID:
            ignore = _USUAL_VOID
            notice("Pixels whose truth is 255 are ignored, as is usual. --ignore names another value, and -1 none.")
    kept = true != ignore
    image, true, said, pixels = image[kept], true[kept], said[kept], pixels[kept]
    if not len(true):
        raise FeaturestoreError(f"Every pixel in {truth} has the ignored value {ignore}. Check --ignore.")
    classes = _class_names(np.union1d(true, said), names, ignore)

    def summed(numbers: Indices, chosen: NDArray[np.bool_]) -> NDArray[Any]:
        cells = image[chosen] * len(classes) + np.searchsorted(list(classes), numbers[chosen])
        return np.bincount(cells, pixels[chosen], len(counted) * len(classes)).reshape(len(counted), -1)

    both = summed(true, true == said)
    either = summed(true, true != ignore) + summed(said, said != ignore) - both
    with np.errstate(invalid="ignore"):
        ious, pooled = both / either, both.sum(axis=0) / either.sum(axis=0)
        means = np.nansum(ious, axis=1) / (either > 0).sum(axis=1)
    numbers = {"performance": means, "miou": means}
    if logits is not None:
        numbers["entropy"] = np.array([_mean_entropy(one, ignore) for one in counted.values()])
    numbers |= dict(zip(map(_heading, classes.values()), ious.T, strict=True))
    return EvaluatedMasks(
        rows=len(counted),
        miou=float(np.nanmean(pooled)),
        mean=float(np.nanmean(means)),
        classes={
            name: None if np.isnan(iou) else float(iou) for name, iou in zip(classes.values(), pooled, strict=True)
        },
        skipped=skipped,
        table=pa.table(
            {"id": list(counted)} | {name: pa.array(own, from_pandas=True) for name, own in numbers.items()}
        ),
    )
