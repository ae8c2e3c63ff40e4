"""The lists of classes that datasets come with, such as `n01440764 tench, Tinca tinca` or `0 sky`."""

import csv
import re
from pathlib import Path

import yaml

from featurestore import limits
from featurestore.errors import FeaturestoreError
from featurestore.plumbing.text import PathLike, clean_text, read_text

_COLOUR = re.compile(r"^(\d{1,3}[\s,;]+){3}(?=\D)|([\s,;:]+\d{1,3}){3}:*$")
_HEADER = re.compile(r"(?i)((id|index|number|value|class|classes|label|name|class_name|class_id|[rgb])([\s,;\"]+|$))+")


def _separator(lines: list[str]) -> str:
    for separator, pattern in (("\t", r"[^\t]+\t"), (";", r"[^;,]+;"), (",", r'("[^"]*"|[^\s,]+),')):
        if all(re.match(pattern, line) for line in lines):
            return separator
    return " "


def read_pairs(path: PathLike, text: str) -> list[tuple[str, str]]:
    """Each line's first field, and the rest of it."""
    lines = [line.strip() for line in text.split("\n") if line.strip(" \t,;")]
    limits.check(len(lines), limits.TEXTS, path, "lines")
    separator = _separator(lines)
    if separator == " " and Path(path).suffix.lower() == ".csv":
        separator = ","
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise FeaturestoreError(f"{path} can't be parsed: {error}. Look for a stray quote.") from error
    if separator == " ":
        rows = [[cell.strip() for cell in row if cell.strip()] or [""] for row in rows]
    width = max(map(len, rows))
    filled = [at for at in range(width) if any(at < len(row) and row[at].strip() for row in rows)]
    if lone := [row for row in rows if len(row) < 2 or len(filled) < 2]:
        raise FeaturestoreError(f"{path} needs two columns, but one line has only {lone[0][0][:80]!r}.")
    if separator != " " and all(len(row) == width for row in rows):
        filled = filled[:2]  # Further columns are remarks. In uneven rows, they are a class's unquoted synonyms.
    joint = " " if separator == " " else ", "
    cells = ([row[at].strip() for at in filled if at < len(row)] for row in rows)
    return [(first, joint.join(filter(None, rest))) for first, *rest in cells]


def _from_yaml(path: PathLike, text: str) -> dict[int, str]:
    try:
        names = yaml.load(text, yaml.BaseLoader)
        names = names.get("names", names) if isinstance(names, dict) else names
        if isinstance(names, str):
            raise TypeError
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(number): name.strip() for number, name in pairs}
    except (yaml.YAMLError, TypeError, ValueError, AttributeError, RecursionError):
        raise FeaturestoreError(f"{path} needs a list of class names, or a mapping from numbers to names.") from None


def _from_lines(text: str) -> dict[int, str]:
    lines = [_COLOUR.sub("", line.strip()).strip('\t ,;"') for line in text.split("\n")]
    lines = [line for line in lines if line and not line.startswith("#") and line != "__ignore__"]
    if lines and _HEADER.fullmatch(lines[0]):
        del lines[0]
    for pattern in (r"(?P<number>\d+):?[\s,;]+\"?(?P<name>.+)", r"(?P<name>.+?)\"?:?[\s,;]+(?P<number>\d+)"):
        matches = [re.fullmatch(pattern, line) for line in lines]
        names = {int(match["number"]): match["name"] for match in matches if match}
        if len(lines) > 1 and len(set(names.values())) == len(lines) and min(names) <= 1:
            return names
    return dict(enumerate(lines))


def read_class_names(path: PathLike) -> dict[int, str]:
    """One name a line, counted from 0, maybe with its colour; or a name and its number; or YOLO's data.yaml."""
    text = read_text(path).strip()
    names = _from_yaml(path, text) if Path(path).suffix.lower() in (".yaml", ".yml", ".json") else _from_lines(text)
    if not names:
        raise FeaturestoreError(f"{path} is empty. Write one class name a line.")
    return {number: clean_text(name, path) for number, name in names.items()}
