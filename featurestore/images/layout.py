"""Columns made from the folders in an image's path."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from featurestore.errors import FeaturestoreError, UsageError, listing
from featurestore.tables.splits import splits_in

Columns = dict[str, list[str | None]]
_NEVER_A_CLASS = frozenset({"images", "imgs", "img", "jpegimages"})
_SELDOM_A_CLASS = _NEVER_A_CLASS | {
    "image",
    "photos",
    "pictures",
    "data",
    "files",
    "frames",
    "rgb",
    "jpg",
    "jpeg",
    "png",
}
_SPLIT_FILLER = re.compile(
    r"(?i)(?-i:[AB]$)|pred|eval(uation)?|train(ing)?|test(ing)?|val(id|idation)?|dev|set|split|data|images?|seg|[\W\d_]"
)
_MOST_WILDCARDS = 8
_IMG2DATASET = re.compile(r"(?:^|/)00\d{3}/\d+\.\w+$")


def _is_split(name: str) -> bool:
    """`val2017` is one, and `bullet_train` is not."""
    return bool(splits_in(name)) and not _SPLIT_FILLER.sub("", name)


def _is_split_level(names: set[str]) -> bool:
    splits = set(filter(_is_split, names))
    kinds = {kind for name in splits for kind in splits_in(name)}
    return splits == names or (len(kinds) > 1 and 2 * len(splits) >= len(names))


@dataclass(frozen=True)
class Folders:
    """What a source's folders stand for. Those at the depth `split` are splits, and those at `skipped` say nothing."""

    split: int | None
    skipped: frozenset[int]

    @classmethod
    def of(cls, paths: Sequence[str], *, has_classes: bool = False) -> "Folders":
        """In a dataset that `has_classes`, a folder `train` with nothing beside or below it is the vehicle."""
        levels: dict[int, set[str]] = {}
        for folder in {path.rpartition("/")[0] for path in paths} - {""}:
            for depth, name in enumerate(folder.split("/")):
                levels.setdefault(depth, set()).add(name)
        split = next((depth for depth, names in sorted(levels.items()) if _is_split_level(names)), None)
        if has_classes and split == len(levels) - 1 and levels[split] == {"train"}:
            split = None
        wrappers = {depth for depth in range(split or 0) if len(levels[depth]) == 1}
        if split is not None:
            below = {depth: names for depth, names in levels.items() if depth > split}
            wrappers |= {depth for depth, names in below.items() if len(names) > 1 and all(map(_is_split, names))}
        plain = {depth for depth, names in levels.items() if len(names) == 1 and min(names).lower() in _SELDOM_A_CLASS}
        return cls(split, frozenset(wrappers | plain))

    def label(self, path: str) -> str | None:
        """The deepest folder that can be a class."""
        folders = path.split("/")[: -2 if _IMG2DATASET.search(path) else -1]
        for depth, name in reversed(list(enumerate(folders))):
            repeats_split = self.split is not None and depth > self.split and name != "train" and _is_split(name)
            says_nothing = depth in self.skipped or name.lower() in _NEVER_A_CLASS
            if not (depth == self.split or repeats_split or says_nothing):
                return name or None
        return None

    def columns(self, paths: Sequence[str], *, fewest: int = 2) -> Columns:
        """`split` if there are splits, and `label` where the images lie in at least `fewest` class folders."""
        columns: Columns = {}
        labels = _by_folder(paths, self.label)
        if len({path.rpartition("/")[0] for path, label in zip(paths, labels, strict=True) if label}) >= fewest:
            columns["label"] = labels
        depth = self.split
        if depth is not None:
            columns["split"] = [path.split("/")[depth] if path.count("/") > depth else None for path in paths]
        return columns

    def mistaken(self, paths: Sequence[str]) -> list[str | None]:
        """The name of each image's own folder, where that is not its class."""

        def unless_its_class(path: str) -> str | None:
            name = path.rpartition("/")[0].rpartition("/")[2]
            return None if name == self.label(path) else name

        return _by_folder(paths, unless_its_class)


def _by_folder(paths: Sequence[str], cell_of: Callable[[str], str | None]) -> list[str | None]:
    """One path of each folder stands for all in it."""
    folders = [path.rpartition("/")[0] for path in paths]
    cells = {folder: cell_of(path) or None for folder, path in dict(zip(folders, paths, strict=True)).items()}
    return [cells[folder] for folder in folders]


def compile_layout(layout: str) -> re.Pattern[str]:
    """`{name}` takes text within one part of a path, and `*` passes over it. Deeper parts are left alone."""
    pieces = re.split(r"\{([^{}]*)\}", layout.replace("\\", "/").strip("/"))
    names = [name.strip().lower() for name in pieces[1::2]]
    plain = all(name.isidentifier() and name not in ("id", "key") for name in names)
    if not names or not plain or len(set(names)) < len(names) or len(names) + layout.count("*") > _MOST_WILDCARDS:
        raise UsageError(
            f"--layout {layout!r} needs up to {_MOST_WILDCARDS} distinct column names in braces, "
            'as in "{domain}/{label}".'
        )
    pieces[0::2] = [re.escape(text).replace(r"\*", "[^/]*") for text in pieces[0::2]]
    pieces[1::2] = [f"(?P<{name}>[^/]+?)" for name in names]
    # A layout that ends in a bare name means a folder, so that a file's name never becomes a label by mistake.
    bare = layout.rstrip("/").endswith("}") and pieces[-3][-1:] in ("", "/")
    return re.compile("".join(pieces) + ("/" if bare else "(?:/|$)"))


def layout_columns(ids: Sequence[str], layout: str, *, strict: bool) -> Columns:
    pattern = compile_layout(layout)
    matches = [pattern.match(id) for id in ids]
    unfit = [id for id, match in zip(ids, matches, strict=True) if not match]
    if strict and unfit:
        raise FeaturestoreError(
            f"{len(unfit):,} paths don't fit --layout {layout}: {listing(unfit, 3)}. "
            "Change the layout, or leave them out with --exclude."
        )
    return {name: [match[name] if match else None for match in matches] for name in pattern.groupindex}
