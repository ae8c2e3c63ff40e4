"""What an address says of which rows to show, and in which order."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal
from urllib.parse import parse_qs

import msgspec
import numpy as np

from featurestore import limits
from featurestore.errors import UsageError
from featurestore.plumbing.text import clean_text
from featurestore.view.where import where_files

_LISTS = ("where", "id", "edit")
_MOST_FIELDS = 2000
Hits = Annotated[int, msgspec.Meta(ge=1, le=limits.REQUEST_HITS)]
Edit = tuple[str, int, str]
"""A class, a place among its concepts, and the new text."""


class _Fields(msgspec.Struct):
    where: list[str] = []
    id: list[str] = []
    edit: list[str] = []
    finding: str = ""
    listed: Literal["", "copies", "labels", "flipped"] = ""
    lasso: str = ""
    text: str = ""
    like: str = ""
    k: Hits = 100
    sort: str = ""
    order: Literal["up", "down"] = "up"


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The rows that meet all of it. With `text` or `like`, only the `k` of those that are nearest."""

    where: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    finding: str = ""
    listed: str = ""
    edits: tuple[Edit, ...] = ()
    lasso: tuple[tuple[float, float], ...] = ()
    text: str = ""
    like: "Selection | None" = None
    k: int = 100
    sort: str = ""
    descending: bool = False

    @property
    def narrowing(self) -> "Selection":
        """Without what has no say in which rows there are."""
        plain = Selection()
        edits, k = self.edits if self.listed == "flipped" else (), self.k if self.is_search else plain.k
        return replace(self, sort=plain.sort, descending=plain.descending, edits=edits, k=k)

    @property
    def is_search(self) -> bool:
        return bool(self.text or self.like)


def _corners(text: str) -> tuple[tuple[float, float], ...]:
    corners = np.array(text.split("_"), float).reshape(-1, 2)
    limits.check(len(corners), limits.LASSO_POINTS, "The lasso", "corners")
    return tuple((x, y) for x, y in corners.tolist())


def parse_selection(query: str, depth: int = 1) -> Selection:
    """`like` holds another such query. Fields that only the page needs are passed over."""
    limits.check(depth, limits.NESTING, "The address", "searches inside one another")
    try:
        given = parse_qs(query, max_num_fields=_MOST_FIELDS)
        fields = msgspec.convert(
            {name: values if name in _LISTS else values[-1] for name, values in given.items()}, _Fields, strict=False
        )
        edits = tuple(msgspec.json.decode(edit, type=Edit) for edit in fields.edit)
        lasso = _corners(fields.lasso) if fields.lasso else ()
    except ValueError as error:
        raise UsageError(f"The address can't be read ({error}). Clear the selection.") from error
    if where_files(fields.where):
        raise UsageError("The page reads no file. Give --where @TABLE to `featurestore explore` itself.")
    limits.check(len(fields.text), limits.TEXT_CHARACTERS, "The sentence", "characters")
    return Selection(
        where=tuple(fields.where),
        ids=tuple(fields.id),
        finding=fields.finding,
        listed=fields.listed,
        edits=edits,
        lasso=lasso,
        text=clean_text(fields.text, "the sentence"),
        like=parse_selection(fields.like, depth + 1) if fields.like else None,
        k=fields.k,
        sort=fields.sort,
        descending=fields.order == "down",
    )
