"""Users' text files, as bytes and as characters."""

import os
import unicodedata
from collections.abc import Collection
from pathlib import Path

from featurestore import limits
from featurestore.errors import FeaturestoreError, closest

PathLike = str | os.PathLike[str]


def existing(path: PathLike, *, most: int | None = None) -> Path:
    """The path of a file that exists and has at most `most` bytes."""
    file = Path(path).expanduser()
    if not file.exists():
        near = closest(file.name, (other.name for other in file.parent.glob("*")))
        raise FeaturestoreError(f"{path} does not exist." + (f" Did you mean {near}?" if near else ""))
    if most is not None:
        if file.is_dir():
            raise FeaturestoreError(f"{path} is a folder, where a file is needed.")
        limits.check(file.stat().st_size, most, path, "bytes")
    return file


def files_by_stem(path: PathLike, suffixes: Collection[str]) -> dict[str, Path]:
    """The files below a folder that have one of the suffixes, by their paths without it. Hidden ones are left out."""
    folder, files = existing(path), dict[str, Path]()
    if not folder.is_dir():
        raise FeaturestoreError(f"{path} is a file, where a folder is needed.")
    for place, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        below = "".join(f"{part}/" for part in Path(place).relative_to(folder).parts)
        for name in names:
            stem, dot, suffix = name.rpartition(".")
            if not name.startswith(".") and dot + suffix.lower() in suffixes:
                file, id = Path(place, name), unicodedata.normalize("NFC", below + stem)
                if id in files:
                    raise FeaturestoreError(f"{files[id]} and {file} have the same name. Keep one of the two.")
                files[id] = file
    return dict(sorted(files.items()))


def read_text(path: PathLike, *, most: int = limits.TEXT_FILE_BYTES) -> str:
    """UTF-8, with or without a BOM. Other encodings are refused, since a guess could garble ids unseen."""
    try:
        text = existing(path, most=most).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise FeaturestoreError(
            f"{path} is not UTF-8 text; it may be UTF-16, be in a Windows code page, or hold NUL bytes. "
            'Save it as UTF-8 (in Excel, as "CSV UTF-8" or .xlsx).'
        )
    return text


def clean_text(text: str, source: object) -> str:
    """A text for the encoder: on one line, and of a length that it can be asked for."""
    limits.check(len(text), limits.TEXT_CHARACTERS, f"A text in {source}", "characters")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise FeaturestoreError(f"A text in {source} is not valid Unicode: {text[:60]!a}.") from None
    return " ".join(text.replace("\ufeff", "").split())


def read_lines(path: PathLike) -> list[str]:
    """The distinct lines that aren't blank, as for sentences or class names."""
    cleaned = (clean_text(line, path) for line in read_text(path).split("\n"))
    lines = [line for line in cleaned if line]
    limits.check(len(lines), limits.TEXTS, path, "lines")
    if not lines:
        raise FeaturestoreError(f"{path} is empty. Write one entry a line.")
    return list(dict.fromkeys(lines))
