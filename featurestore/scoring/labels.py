"""Deciding whether a prediction is right. A label that can't be matched is an error, never a counted mistake."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.errors import FeaturestoreError, closest, listing, suggestion
from featurestore.files.concepts import Lists, folded
from featurestore.notices import notice
from featurestore.vectors import Floats, Indices

_PLACEHOLDERS = {"unknown", "unlabeled", "unlabelled", "unsorted", "nan", "-1", "?"}


@dataclass(frozen=True)
class Names:
    """A name for each row, as a place in the sorted `names`, or -1 for none."""

    names: list[str]
    codes: Indices

    @classmethod
    def of(cls, cells: pa.Array | pa.ChunkedArray) -> "Names":
        names = pc.unique(cells).drop_null().sort()
        return cls(names.to_pylist(), np.asarray(pc.fill_null(pc.index_in(cells, names), -1)))

    def cells(self) -> pa.Array:
        return pa.array(self.names, pa.string()).take(pa.array(self.codes, mask=self.codes < 0))

    def at(self, row: int) -> str | None:
        return self.names[self.codes[row]] if self.codes[row] >= 0 else None


def without_placeholders(labels: Names, label_map: Lists) -> Names:
    """Rows whose label is mapped to nothing count as unlabelled."""
    blank = {folded(label) for label, classes in label_map.items() if not classes}
    kept = np.array([folded(name) not in blank for name in labels.names], bool)
    codes = np.r_[np.where(kept, np.cumsum(kept) - 1, -1), -1][labels.codes]
    return Names(list(compress(labels.names, kept)), codes)


def is_number(name: str) -> bool:
    return folded(name).lstrip("-").isdecimal()


def right_classes(labels: Sequence[str], classes: Sequence[str], label_map: Lists) -> list[list[int]]:
    """For each label, the places of the classes that are right for it."""
    places: dict[str, list[int]] = {}
    for at, name in enumerate(classes):
        places.setdefault(folded(name), []).append(at)
    mapped = {folded(label): targets for label, targets in label_map.items()}
    return [
        sorted({at for target in mapped.get(folded(label), [label]) for at in places.get(folded(target), [])})
        for label in labels
    ]


def _unmatched(
    labels: Sequence[str], classes: Sequence[str], where: str, guess: str | None = None
) -> FeaturestoreError:
    example = json.dumps({labels[0]: guess or closest(labels[0], classes) or "ITS CLASS"}, ensure_ascii=False)
    kinds = ["numbers" if all(map(is_number, names)) else "names" for names in (labels, classes)]
    if kinds[0] != kinds[1]:
        return FeaturestoreError(
            f"The labels are class {kinds[0]} ({listing(labels, 3)}), while {where} has class {kinds[1]} "
            f"({listing(classes, 3)}). Map them with --label-map, for example {example}."
        )
    return FeaturestoreError(
        f"{len(labels)} labels match no class in {where}: {listing(labels, 10)}. "
        f"Map them with --label-map, for example {example}, or to null if they mean no label."
    )


def match_known(labels: Names, classes: Sequence[str], label_map: Lists, where: str) -> list[list[int]]:
    """Where `classes` are all that the model has, every label and every class that it is mapped to must be one."""
    known, used = {folded(name) for name in classes}, {folded(name) for name in labels.names}
    for label, targets in label_map.items():
        if folded(label) in used and (unknown := [target for target in targets if folded(target) not in known]):
            raise FeaturestoreError(
                f"The label map gives {label!r} the class {unknown[0]!r}, which {where} lacks. "
                + suggestion(unknown[0], classes)
            )
    right = right_classes(labels.names, classes, label_map)
    if lone := [label for label, own in zip(labels.names, right, strict=True) if not own]:
        raise _unmatched(lone, classes, where)
    return right


def match_predicted(labels: Names, predicted: Names, label_map: Lists, where: str) -> list[list[int]]:
    """A table shows only the classes that were predicted, so a label may rightly be missing from them.

    It is taken for another spelling, and refused, if most of its images get one class that no label has, or
    that class is spelt much like it. Mapping the label to itself says that the model really never predicts it.
    """
    right = right_classes(labels.names, predicted.names, label_map)
    mapped, claimed = {folded(label) for label in label_map}, {at for own in right for at in own}
    lone = [at for at, own in enumerate(right) if not own and folded(labels.names[at]) not in mapped]
    if lone and not claimed:
        raise _unmatched([labels.names[at] for at in lone], predicted.names, where)
    suspects = {}
    for at in lone:
        votes = np.bincount(predicted.codes[labels.codes == at])
        favourite = predicted.names[votes.argmax()]
        alike = folded(favourite) in folded(labels.names[at]) or folded(labels.names[at]) in folded(favourite)
        if votes.argmax() not in claimed and (alike or (votes.max() >= 3 and 2 * votes.max() > votes.sum())):
            suspects[labels.names[at]] = favourite
    if suspects:
        raise _unmatched(list(suspects), predicted.names, where, next(iter(suspects.values())))
    rows, names = int(np.isin(labels.codes, lone).sum()), [labels.names[at] for at in lone]
    if 2 * rows > np.count_nonzero(labels.codes >= 0) or _PLACEHOLDERS & set(map(folded, names)):
        raise FeaturestoreError(
            f"{where} never predicts {listing(names)}, the labels of {rows:,} images. With --label-map, map each to "
            "null if it means no label, to its class, or to itself if those images are mistakes."
        )
    if lone:
        notice(f"{where} never predicts {listing(names)}, so those {rows:,} images count as mistakes.")
    return right


def correctness(labels: Names, right: list[list[int]], prediction: Indices, classes: int) -> Floats:
    """1 or 0 for each row, or NaN where it has no label."""
    pairs = [label * classes + at for label, own in enumerate(right) for at in own]
    return np.where(labels.codes < 0, np.nan, np.isin(labels.codes.astype(np.int64) * classes + prediction, pairs))


def disagreements(own: Names, stored: Names, label_map: Lists) -> int:
    """Rows whose two labels differ, leaving out a class that is merely called something else throughout."""
    both = (own.codes >= 0) & (stored.codes >= 0)
    pairs, counts = np.unique(np.c_[stored.codes[both], own.codes[both]], axis=0, return_counts=True)
    agreeing, variants = right_classes(stored.names, own.names, label_map), np.bincount(pairs[:, 0])
    known = {folded(name) for name in stored.names}
    total = 0
    for (old, new), count in zip(pairs.tolist(), counts.tolist(), strict=True):
        renamed = variants[old] == 1 and count > 1 and folded(own.names[new]) not in known
        if not (new in agreeing[old] or folded(own.names[new]) == folded(stored.names[old]) or renamed):
            total += count
    return total
