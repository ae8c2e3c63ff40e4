"""Concept files and label maps, in JSON or YAML."""

import base64
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from featurestore import limits
from featurestore.errors import FeaturestoreError, listing
from featurestore.keys import Keys, first_halves
from featurestore.plumbing import atomic
from featurestore.plumbing.text import PathLike, clean_text, read_lines, read_text
from featurestore.tables.outputs import refuse_to_overwrite, replaced_file
from featurestore.tables.two_columns import read_pairs
from featurestore.vectors import Mask

Lists = dict[str, list[str]]
ListsLike = PathLike | Mapping[str, str | Sequence[str]]
SUFFIXES = (".json", ".yaml", ".yml")
_YAML_START = re.compile(r"\s*([{#]|---|[^\t\n,]*:\s)")
_CHOSEN_BY = "$chosen_by"
_CHOSEN_BY_COMMENT = re.compile(r"(?m)^# \$chosen_by: (\S*)")


class ChosenConcepts(dict[str, list[str]]):
    """Concepts that know which images chose them, by the first 8 bytes of each key."""

    def __init__(self, concepts: Lists, chosen_by: bytes = b"") -> None:
        super().__init__(concepts)
        self.chosen_by = chosen_by

    @classmethod
    def made(cls, concepts: Lists, keys: Keys, *, pool: Lists) -> "ChosenConcepts":
        earlier = pool.chosen_by if isinstance(pool, ChosenConcepts) else b""
        return cls(concepts, np.union1d(first_halves(keys), np.frombuffer(earlier, "<u8")).tobytes())

    def chose(self, keys: Keys) -> Mask:
        return np.isin(first_halves(keys), np.frombuffer(self.chosen_by, "<u8"))


def folded(name: str) -> str:
    """What is left of a class's name once case, spaces and punctuation are ignored."""
    plain = unicodedata.normalize("NFKC", name).casefold().strip()
    if number := re.fullmatch(r"(-?\d+)(?:\.0+)?|-?\d+\.\d+", plain):
        return number[1] or plain  # 3.0 is class 3, but -1 is not 1, nor 1.5 15.
    return "".join(c for c in plain if unicodedata.category(c)[0] in "LNMS") or plain


class _Pairs(list[tuple[Any, Any]]):
    """A mapping's entries, with repeated names kept."""


def _from_yaml(text: str, path: PathLike) -> Any:
    """Every scalar stays text, so that a class called `no` or `007` survives."""
    loader, depth = getattr(yaml, "CBaseLoader", yaml.BaseLoader), 0
    for event in yaml.parse(text, loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        limits.check(depth, limits.NESTING, path, "or more levels of nesting")

    def value(node: yaml.Node, level: int) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in ("", "~", "null") and level == 1 else node.value
        if isinstance(node, yaml.MappingNode) and not level:
            limits.check(sum(len(v.value) for _, v in node.value if v.id == "sequence"), limits.TEXTS, path, "texts")
            return _Pairs((value(name, 2), value(entry, 1)) for name, entry in node.value)
        return [value(item, 2) for item in node.value] if isinstance(node, yaml.SequenceNode) and level < 2 else {}

    root = yaml.compose(text, loader)
    return value(root, 0) if root else None


def _parse(path: PathLike, *, two_columns: bool) -> Any:
    text = read_text(path)
    if not text.strip():
        raise FeaturestoreError(f"{path} is empty.")
    if two_columns and Path(path).suffix.lower() in (".txt", ".csv", ".tsv") and not _YAML_START.match(text):
        return _Pairs(read_pairs(path, text))
    try:
        if Path(path).suffix.lower() == ".json":
            return json.loads(text, object_pairs_hook=_Pairs, parse_int=str, parse_float=str)
        pairs = _from_yaml(text, path)
        if isinstance(pairs, _Pairs):
            pairs += [(_CHOSEN_BY, {"images": images}) for images in _CHOSEN_BY_COMMENT.findall(text)]
        return pairs
    except RecursionError:
        raise FeaturestoreError(f"{path} has more levels of nesting than the limit of {limits.NESTING}.") from None
    except (ValueError, yaml.YAMLError) as error:
        hint = " Use straight quotes." if "“" in text else ""
        raise FeaturestoreError(f"{path} can't be parsed: {' '.join(str(error).split())}.{hint}") from error


def _chosen_by(note: Any, name: object) -> bytes:
    try:
        return np.frombuffer(base64.b64decode(dict(note)["images"], validate=True), "<u8").tobytes()
    except (ValueError, TypeError, KeyError) as error:
        raise FeaturestoreError(f"{_CHOSEN_BY} in {name} is damaged. Select the concepts again.") from error


def _entries(value: Any) -> Sequence[str | int] | None:
    """None where it is neither one text nor a list of them."""
    if value is None:
        return []
    if isinstance(value, str | int):
        return [value]
    is_list = isinstance(value, list | tuple) and not isinstance(value, _Pairs)
    return value if is_list and all(isinstance(entry, str | int) for entry in value) else None


def _read_lists(source: ListsLike, *, example: str, two_columns: bool = False) -> tuple[object, Lists]:
    name: object
    pairs: Any
    if isinstance(source, Mapping):
        name, pairs = "the mapping", _Pairs(source.items())
    else:
        name, pairs = source, _parse(source, two_columns=two_columns)
    if not two_columns and type(pairs) is list and all(isinstance(one, str) for one in pairs):
        pairs = _Pairs((one, None) for one in pairs)
    if not isinstance(pairs, _Pairs):
        raise FeaturestoreError(f"{name} must be a mapping, such as {example}.")
    lists: Lists = {}
    seen: dict[str, str] = {}
    chosen_by = source.chosen_by if isinstance(source, ChosenConcepts) else b""
    for key, value in pairs:
        if key == _CHOSEN_BY:
            chosen_by += _chosen_by(value, name)
            continue
        entries = _entries(value)
        if not isinstance(key, str | int) or entries is None:
            raise FeaturestoreError(
                f"In {name}, {str(key)[:80]!r} must have a list of texts, as in {example}. "
                "Quote a text that has a colon."
            )
        key = clean_text(str(key), name)
        if not key:
            raise FeaturestoreError(f"{name} has an entry with an empty name.")
        twin = seen.get(folded(key))
        if key in lists or (twin and twin.casefold() != key.casefold()):  # Cardigan and cardigan are two classes.
            raise FeaturestoreError(f"{name} names {key!r} twice (also as {seen[folded(key)]!r}). Merge the two.")
        seen[folded(key)] = key
        texts = [clean_text(str(entry), name) for entry in entries]
        lists[key] = [text for text in texts if text]
    return name, ChosenConcepts(lists, chosen_by) if chosen_by else lists


def read_concepts(source: ListsLike) -> Lists:
    """A list of class names, or a text file with one a line, gives classes with no concepts."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".txt":
        source = source if _YAML_START.match(read_text(source)) else {name: [] for name in read_lines(source)}
    name, concepts = _read_lists(source, example='{"cat": ["whiskers", "pointed ears"], "dog": ["a wet nose"]}')
    limits.check(sum(map(len, concepts.values())) + len(concepts), limits.TEXTS, name, "texts")
    if len(concepts) < 2:
        raise FeaturestoreError(f"{name} has {len(concepts)} classes. Classifying needs at least two.")
    return concepts


def read_label_map(source: ListsLike) -> Lists:
    """A label that maps to no class is no label."""
    return _read_lists(source, example='{"SeaLake": "sea or lake"}', two_columns=True)[1]


def check_concepts_output(path: PathLike | None, inputs: Iterable[object], classes: Iterable[str]) -> None:
    """An earlier concept file may be replaced if it has no other classes."""
    if file := replaced_file(path, SUFFIXES, inputs):
        try:
            others = set(map(folded, read_concepts(file))) - set(map(folded, classes))
        except FeaturestoreError:
            refuse_to_overwrite(file, "is not a concept file")
        if others:
            refuse_to_overwrite(file, f"has other classes ({listing(sorted(others))})")


def write_concepts(path: PathLike, concepts: Mapping[str, Iterable[str]]) -> None:
    plain: dict[str, object] = {name: list(texts) for name, texts in concepts.items()}
    images = base64.b64encode(concepts.chosen_by).decode() if isinstance(concepts, ChosenConcepts) else ""
    if Path(path).suffix.lower() == ".json":
        text = json.dumps(plain | ({_CHOSEN_BY: {"images": images}} if images else {}), indent=2, ensure_ascii=False)
        text += "\n"
    else:
        text = yaml.safe_dump(plain, allow_unicode=True, sort_keys=False)
        text += f"# {_CHOSEN_BY}: {images}\n" if images else ""
    limits.check(len(text), limits.TEXT_FILE_BYTES, f"With the images that chose its concepts, {path}", "bytes")
    atomic.write_bytes(Path(path).expanduser(), text.encode())
