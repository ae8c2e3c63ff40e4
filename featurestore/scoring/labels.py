"""Deciding whether a prediction is right. A label that can't be matched is an error, never a counted mistake."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from featurestore.errors import FeaturestoreError, closest, listing, suggestion
from featurestore.notices import notice
from featurestore.tables.concepts import Lists, folded
from featurestore.vectors import Floats, Indices
from featurestore.view.categories import Categories

_PLACEHOLDERS = {"unknown", "unlabeled", "unlabelled", "unsorted", "nan", "-1", "?"}
_RARE_SPELLING = 0.35
_FEWEST_VOTES = 3
_NUMBER_IN_FRONT = re.compile(r"^\d+[._\- ]+(?=[^\W\d])")


def without_placeholders(labels: Categories, label_map: Lists) -> Categories:
    """Rows whose label is mapped to nothing count as unlabelled."""
    blank = {folded(label) for label, classes in label_map.items() if not classes}
    kept = np.array([folded(name) not in blank for name in labels.names], bool)
    return labels if kept.all() else labels.keeping(kept)


def is_number(name: str) -> bool:
    return folded(name).lstrip("-").isdecimal()


def _spelt_apart(names: Iterable[str]) -> set[str]:
    """The names that differ from another by case alone, as ImageNet's Cardigan and cardigan do."""
    spellings: dict[str, set[str]] = {}
    for name in names:
        spellings.setdefault(name.casefold(), set()).add(name)
    return {name for own in spellings.values() if len(own) > 1 for name in own}


def _twins(labels: Categories) -> set[str]:
    """Labels that differ by case alone are classes of their own if each is common. A rare one is a slip."""
    sizes = labels.counts()
    twins, totals = _spelt_apart(labels.names), Counter[str]()
    for name in twins:
        totals[name.casefold()] += sizes[name]
    return _spelt_apart(name for name in twins if sizes[name] > _RARE_SPELLING * totals[name.casefold()])


def right_classes(
    labels: Sequence[str], classes: Sequence[str], label_map: Lists, *, also: Iterable[str] = ()
) -> list[list[int]]:
    """For each label, the places of the classes that are right for it. `also` are further classes that exist."""
    distinct = _spelt_apart([*classes, *also])
    places: dict[str, list[int]] = {}
    unnumbered: dict[str, list[int]] = {}
    for at, name in enumerate(classes):
        places.setdefault(folded(name), []).append(at)
        unnumbered.setdefault(folded(_NUMBER_IN_FRONT.sub("", name)), []).append(at)
    mapped = {folded(label): targets for label, targets in label_map.items()}

    def spelt_so(name: str) -> list[int]:
        return [at for at in places.get(folded(name), []) if name not in distinct or classes[at] == name]

    def fitting(name: str) -> list[int]:
        """A number in front is ignored on one side at a time, so that 2_wheeler is never 4_wheeler."""
        if folded(name) in places:
            return spelt_so(name)
        numbered = unnumbered.get(folded(name), [])
        return spelt_so(_NUMBER_IN_FRONT.sub("", name)) or (numbered if len(numbered) == 1 else [])

    def right_for(label: str) -> list[int]:
        """A map may give a class with its synonyms, as in "tench, Tinca tinca"."""
        targets = label_map.get(label, mapped.get(folded(label)))
        if targets is None:
            return fitting(label)
        found = (next(filter(None, map(fitting, [name, *name.split(", ")])), []) for name in targets)
        return sorted({at for own in found for at in own})

    return list(map(right_for, labels))


def class_numbers(*sides: Sequence[str]) -> list[Indices]:
    """A number for each name of each side, the same for spellings of one class."""
    distinct = set().union(*map(_spelt_apart, sides))
    numbers: dict[str, int] = {}
    keys = ([name if name in distinct else folded(name) for name in names] for names in sides)
    return [np.array([numbers.setdefault(key, len(numbers)) for key in own]) for own in keys]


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
        f"Map them with --label-map, for example {example}, to null if they mean no label, or each to itself "
        "if the model never gets it right."
    )


def match_known(labels: Categories, classes: Sequence[str], label_map: Lists, where: str) -> list[list[int]]:
    """Where `classes` are all that the model has, every label and every class that it is mapped to must be one."""
    used = {folded(name) for name in labels.names}
    pairs = [(label, target) for label, targets in label_map.items() if folded(label) in used for target in targets]
    each_alone = {str(at): [target] for at, (_, target) in enumerate(pairs)}
    for (label, target), fitting in zip(pairs, right_classes(list(each_alone), classes, each_alone), strict=True):
        if not fitting:
            raise FeaturestoreError(
                f"The label map gives {label!r} the class {target!r}, which {where} lacks. "
                + suggestion(target, classes)
            )
    right = right_classes(labels.names, classes, label_map)
    if lone := [label for label, own in zip(labels.names, right, strict=True) if not own]:
        raise _unmatched(lone, classes, where)
    return right


def match_predicted(labels: Categories, predicted: Categories, label_map: Lists, where: str) -> list[list[int]]:
    """A table shows only the classes that were predicted, so a label may rightly be missing from them.

    It is taken for another spelling, and refused, if most of its images get one class that no label has, or
    that class is spelt much like it. Mapping the label to itself says that the model really never predicts it.
    """
    right = right_classes(labels.names, predicted.names, label_map, also=_twins(labels))
    mapped, claimed = {folded(label) for label in label_map}, {at for own in right for at in own}
    lone = [at for at, own in enumerate(right) if not own and folded(labels.names[at]) not in mapped]
    if lone and not claimed:
        raise _unmatched([labels.names[at] for at in lone], predicted.names, where)
    suspects = {}
    for at in lone:
        votes = np.bincount(predicted.codes[labels.codes == at])
        favourite = predicted.names[votes.argmax()]
        alike = folded(favourite) in folded(labels.names[at]) or folded(labels.names[at]) in folded(favourite)
        has_majority = votes.max() >= _FEWEST_VOTES and 2 * votes.max() > votes.sum()
        if votes.argmax() not in claimed and (alike or has_majority):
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


def correctness(labels: Categories, right: list[list[int]], prediction: Indices, classes: int) -> Floats:
    """1 or 0 for each row, or NaN where it has no label."""
    if all(len(own) <= 1 for own in right):
        is_right = np.array([own[0] if own else -1 for own in right] + [-1], np.int32)[labels.codes] == prediction
    else:
        pairs = [label * classes + at for label, own in enumerate(right) for at in own]
        is_right = np.isin(labels.codes.astype(np.int64) * classes + prediction, pairs)
    return np.where(labels.codes < 0, np.nan, is_right)


def disagreements(own: Categories, stored: Categories, label_map: Lists) -> int:
    """Rows whose two labels differ, leaving out a class that is merely called something else throughout."""
    both = (own.codes >= 0) & (stored.codes >= 0)
    span = max(1, len(own.names))
    joint, counts = np.unique(stored.codes[both].astype(np.int64) * span + own.codes[both], return_counts=True)
    pairs = np.c_[np.divmod(joint, span)]
    agreeing, variants = right_classes(stored.names, own.names, label_map), np.bincount(pairs[:, 0])
    known = {folded(name) for name in stored.names}
    total = 0
    for (old, new), count in zip(pairs.tolist(), counts.tolist(), strict=True):
        renamed = variants[old] == 1 and count > 1 and folded(own.names[new]) not in known
        if not (new in agreeing[old] or folded(own.names[new]) == folded(stored.names[old]) or renamed):
            total += count
    return total
