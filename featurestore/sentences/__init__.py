"""The built-in sentences and prompts. Both sets are model-written."""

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


def built_in_sentences(labels: Iterable[str] = ()) -> list[str]:
    """The general sentences, and one for each label that is a name and not a number."""
    lines = files(__name__).joinpath("sentences.txt").read_text(encoding="utf-8").splitlines()
    names = sorted(label for label in labels if re.search(r"[^\W\d_]{2}", label))
    classes = [class_sentence(name) for name in names] if len(names) <= _MOST_CLASSES else []
    return list(dict.fromkeys([line for line in lines if line and not line.startswith("#")] + classes))
