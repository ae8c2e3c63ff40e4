"""The lists of classes that datasets come with, such as `n01440764 tench, Tinca tinca` or `0 sky`."""

import csv
import re
from pathlib import Path

import yaml

from featurestore import limits
from featurestore.errors import FeaturestoreError
from featurestore.plumbing.text import PathLike, clean_text, read_text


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
    if lone := [row for row in rows if len(row) < 2]:
        raise FeaturestoreError(f"{path} needs two columns, but one line has only {lone[0][0][:80]!r}.")
    joint = " " if separator == " " else ", "
    return [(row[0].strip(), joint.join(filter(None, row[1:]))) for row in rows]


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


def read_class_names(path: PathLike) -> dict[int, str]:
    """One name a line, counted from 0; or a number and a name on each line; or YOLO's data.yaml."""
    text = read_text(path).strip()
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if Path(path).suffix.lower() in (".yaml", ".yml", ".json"):
        names = _from_yaml(path, text)
    elif len(lines) > 1 and all(re.match(r"\d+:?[\s,;]+\S", line) for line in lines[1:]):
        pairs = [(number.rstrip(":"), name) for number, name in read_pairs(path, text)]
        names = {int(number): name for number, name in pairs if number.isdecimal()}
    else:
        names = dict(enumerate(lines))
    if not names:
        raise FeaturestoreError(f"{path} is empty. Write one class name a line.")
    return {number: clean_text(name, path) for number, name in names.items()}
