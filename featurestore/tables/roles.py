"""`--column ROLE=HEADING`: which of a table's columns plays which part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from featurestore.errors import FeaturestoreError, UsageError, check_choice, suggestion
from featurestore.tables.table import heading

ROLES = (
    "id",
    "path",
    "label",
    "prediction",
    "confidence",
    "entropy",
    "correct",
    "performance",
    "loss",
    "sentence",
    "image",
)
FILE_HEADINGS = ("file_name", "filepath", "file_path", "image_path", "path", "filename", "file", "image")
"""What other tools call the column that names the images."""
ID_HEADINGS = (*FILE_HEADINGS, "image_name", "image_id")
IMAGE_FILE = r"(?i)\.(jpe?g|png|webp|tiff?|bmp|gif|avif|heic)\s*$"
ColumnsLike = Mapping[str, str] | Sequence[str] | str | None


@dataclass(frozen=True)
class Roles:
    """A heading for each role that the user named. If `required`, a table that lacks one is refused."""

    headings: Mapping[str, str] = field(default_factory=dict)
    required: bool = True

    @classmethod
    def of(cls, columns: ColumnsLike) -> "Roles":
        if isinstance(columns, Mapping):
            columns = [f"{role}={name}" for role, name in columns.items()]
        headings: dict[str, str] = {}
        for text in [columns] if isinstance(columns, str) else columns or []:
            role, _, name = map(heading, text.partition("="))
            if not name:
                raise UsageError(f"--column takes ROLE=HEADING, such as id=file_name; not {text!r}.")
            check_choice("role", role, ROLES)
            if name in headings.values() and headings.get(role) != name:
                raise UsageError(f"--column gives {name} two roles. Keep one.")
            if headings.setdefault(role, name) != name:
                raise UsageError(f"--column gives {role} two headings, {headings[role]} and {name}. Keep one.")
        if {"performance", "loss"} <= headings.keys():
            raise UsageError("--column names both a performance and a loss. Keep one.")
        return cls(headings)

    def renamed(self, headings: list[str], table: str) -> list[str]:
        """A table's headings with the roles' names. A column that only bears a role's name gives way."""
        if self.required:
            for role, name in self.headings.items():
                if name not in headings and role != "image":  # That one is about a shard.
                    raise FeaturestoreError(f"{table} has no column {name} for {role}. {suggestion(name, headings)}")
        roles = {name: role for role, name in self.headings.items() if name in headings}
        return [roles.get(name) or (f"source_{name}" if name in roles.values() else name) for name in headings]

    @property
    def optional(self) -> "Roles":
        """For a command's other tables, which may well have other headings."""
        return replace(self, required=False)

    @property
    def arguments(self) -> list[str]:
        return [word for role, name in self.headings.items() for word in ("--column", f"{role}={name}")]


NO_ROLES = Roles()
