"""What all results have in common: they are frozen, turn into the JSON that commands print, and show in a notebook."""

import html
import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec
import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

_SHOWN_ROWS = 20
_FIELD_CHARACTERS = 120
_CELL_CHARACTERS = 300


@dataclass(frozen=True)
class Result:
    notices: list[str] = field(default_factory=list, kw_only=True, compare=False)

    listed: ClassVar[str | None] = None
    """The field whose items are the rows of `table`. Without one, the result itself is its only row."""

    def __init_subclass__(cls) -> None:
        # Else `dataclass` would write one that spells out every field.
        cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    def to_dict(self) -> dict[str, Any]:
        """Plain values. Fields left out of the repr hold a value for each image, and are left out here too."""
        return plain(self)

    @cached_property
    def table(self) -> "pa.Table":
        import pyarrow as pa  # It would double the time of `info`.

        values = self.to_dict()
        del values["notices"]
        return pa.Table.from_pylist(values[self.listed] if self.listed else [values])

    def _brief_fields(self) -> dict[str, str]:
        names = [one.name for one in fields(self) if one.repr and one.name != "notices"]
        return {name: _brief(getattr(self, name)) for name in names + (["notices"] if self.notices else [])}

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={text}" for name, text in self._brief_fields().items())
        return f"{type(self).__name__}({shown})"

    def shown_as(self, page: Callable[[Self], str]) -> Self:
        """Gives the result the page that a notebook shows, which is made only then."""
        vars(self)["_page"] = page
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A page needs the open store, which can't be pickled."""
        return {name: value for name, value in vars(self).items() if name != "_page"}

    def _repr_html_(self) -> str:
        if page := vars(self).get("_page"):
            # In a frame, the page's style and the notebook's leave each other alone.
            style = "width: 100%; height: 720px; border: 0; resize: vertical"
            return f'<iframe sandbox style="{style}" srcdoc="{html.escape(page(self))}"></iframe>'
        summary = _html_table([[name, text] for name, text in self._brief_fields().items()])
        rows = self.table[:_SHOWN_ROWS].to_pylist() if self.listed or len(self.table) > 1 else []
        if not rows:
            return summary
        headings = list(rows[0])
        return summary + _html_table([headings, *(list(row.values()) for row in rows)])


def _brief(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, dict) and value:
        text = "{" + ", ".join(f"{key!r}: …" for key in value) + "}"
    elif isinstance(value, list) and value and not isinstance(value[0], str):
        text = f"[{len(value):,} × {type(value[0]).__name__}]"
    else:
        text = repr(value) if isinstance(value, str) or is_dataclass(value) else reprlib.repr(value)
    return text if len(text) <= _FIELD_CHARACTERS else text[: _FIELD_CHARACTERS - 1] + "…"


def _html_table(rows: list[list[Any]]) -> str:
    cells = ("".join(f"<td>{html.escape(str(cell)[:_CELL_CHARACTERS])}</td>" for cell in row) for row in rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"


def plain(value: Any) -> Any:
    if is_dataclass(value):
        return {one.name: plain(getattr(value, one.name)) for one in fields(value) if one.repr}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.generic | np.ndarray):
        return plain(value.tolist())
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return msgspec.to_builtins(value)


def shown_metric(value: float | None, name: str = "", *, signed: bool = False) -> str:
    """A fraction as tables show it: in percent, but AURC and AUGRC × 1000."""
    if value is None:
        return "–"
    sign = "+" if signed else ""
    return f"{1000 * value:{sign}.1f}" if name in ("aurc", "augrc") else f"{100 * value:{sign}.2f}"
