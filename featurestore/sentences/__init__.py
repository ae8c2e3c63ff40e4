"""The built-in sentences, vocabulary and prompts. All are model-written."""

import re
from collections.abc import Iterable
from importlib.resources import files

_MOST_CLASSES = 2000

ENSEMBLE_PROMPTS = (
    "a photo of a {}",
    "a close-up photo of a {}",
    "a photo of a {} in the distance",
    "a blurry photo of a {}",
    "a low-resolution picture of a {}",
    "a picture showing a {}",
    "a clear image of the {}",
)


def class_sentence(label: str) -> str:
    """A folder's name as words: `AnnualCrop` and `annual_crop` both give "a photo of an annual crop"."""
    words = " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", label[:200]).lower().split())
    return f"a photo of {'an' if words.startswith(tuple('aeiou')) else 'a'} {words}"


def _lines(name: str) -> list[str]:
    lines = files(__name__).joinpath(name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def _photos_of(name: str) -> list[str]:
    return [f"a photo of {thing.strip()}" for line in _lines(name) for thing in line.split(",") if thing]


def broad_names() -> list[str]:
    return _photos_of("broad.txt")


def vocabulary() -> list[str]:
    """The built-in sentences, and a text for each of many things and places. A name must fit better than these."""
    return list(dict.fromkeys(built_in_sentences() + broad_names() + _photos_of("vocabulary.txt")))


def built_in_sentences(labels: Iterable[str] = ()) -> list[str]:
    """The general sentences, and one for each label that is a name and not a number."""
    names = sorted(label for label in labels if re.search(r"[^\W\d_]{2}", label))
    classes = [class_sentence(name) for name in names] if len(names) <= _MOST_CLASSES else []
    return list(dict.fromkeys(_lines("sentences.txt") + classes))
