"""Columns made from the folders in an image's path."""

import re
from collections.abc import Sequence

from featurestore.errors import FeaturestoreError, UsageError, listing

Columns = dict[str, list[str | None]]


def folder_labels(ids: Sequence[str], *, fewest: int = 2) -> Columns:
    """The name of each image's own folder, where the images lie in at least `fewest` subfolders."""
    folders = [id.rpartition("/")[0] for id in ids]
    if len(set(folders) - {""}) < fewest:
        return {}
    return {"label": [folder.rpartition("/")[2] or None for folder in folders]}


def compile_layout(layout: str) -> re.Pattern[str]:
    """`{name}` takes text within one part of a path, and `*` passes over it. Deeper parts are left alone."""
    pieces = re.split(r"\{([^{}]*)\}", layout.replace("\\", "/").strip("/"))
    names = [name.strip().lower() for name in pieces[1::2]]
    plain = all(name.isidentifier() and name not in ("id", "key") for name in names)
    if not names or not plain or len(set(names)) < len(names) or len(names) + layout.count("*") > 8:
        raise UsageError(
            f'--layout {layout!r} needs up to 8 distinct column names in braces, as in "{{domain}}/{{label}}".'
        )
    pieces[0::2] = [re.escape(text).replace(r"\*", "[^/]*") for text in pieces[0::2]]
    pieces[1::2] = [f"(?P<{name}>[^/]+?)" for name in names]
    # A layout that ends in a bare name means a folder, so that a file's name never becomes a label by mistake.
    bare = layout.rstrip("/").endswith("}") and pieces[-3][-1:] in ("", "/")
    return re.compile("".join(pieces) + ("/" if bare else "(?:/|$)"))


def layout_columns(ids: Sequence[str], layout: str, *, strict: bool) -> Columns:
    pattern = compile_layout(layout)
    matches = [pattern.match(id) for id in ids]
    if strict and (unfit := [id for id, match in zip(ids, matches, strict=True) if not match]):
        raise FeaturestoreError(
            f"{len(unfit):,} paths don't fit --layout {layout}: {listing(unfit, 3)}. "
            "Change the layout, or leave them out with --exclude."
        )
    return {name: [match[name] if match else None for match in matches] for name in pattern.groupindex}
