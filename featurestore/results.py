"""What the verbs' results have in common: they are frozen, and turn into the JSON that commands print."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import msgspec
import numpy as np


@dataclass(frozen=True)
class Result:
    notices: list[str] = field(default_factory=list, kw_only=True, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Plain values. Fields left out of the repr hold a value for each image, and are left out here too."""
        return plain(self)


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
