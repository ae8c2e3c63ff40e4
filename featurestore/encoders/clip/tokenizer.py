"""CLIP's tokenizer. Its tokens equal open_clip's."""

import gzip
import html
from functools import cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import ftfy
import regex
from tokenizers import Tokenizer, models, pre_tokenizers

from featurestore.encoders.clip import hub
from featurestore.encoders.identity import NoEncoderError
from featurestore.plumbing.sealing import checksum

START, END = 49406, 49407
_MARKS = ("<start_of_text>", "<end_of_text>")
_MERGES = 48_894
_MERGES_CHECKSUM = "210b36baaacaf13ca301521285214fb4"
_MERGES_REPO = "timm/vit_base_patch32_clip_224.openai"
_WORD_END = "</w>"
_WORD = regex.compile("|".join([*_MARKS, "'(?:[stmd]|re|ve|ll)", r"\p{L}+", r"\p{N}", r"[^\s\p{L}\p{N}]+"]), regex.I)


def _merges() -> list[str]:
    """From open_clip's own files where it is installed, so that a local checkpoint needs no network."""
    installed = find_spec("open_clip")
    if installed and installed.origin:
        path = Path(installed.origin).with_name("bpe_simple_vocab_16e6.txt.gz")
    else:
        path = hub.fetch(_MERGES_REPO, ("merges.txt",))
    with gzip.open(path) if installed else path.open("rb") as file:
        lines = b"".join(islice(file, 1, 1 + _MERGES)).rstrip(b"\n")
    if checksum(lines) != _MERGES_CHECKSUM:
        raise NoEncoderError(f"{path} is not CLIP's vocabulary. Delete it, or install it again.")
    return lines.decode().split("\n")


@cache
def _byte_pairs() -> Tokenizer:
    merges = [line.partition(" ")[::2] for line in _merges()]
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    pieces = [*letters, *(letter + _WORD_END for letter in letters), *map("".join, merges), *_MARKS]
    numbers = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(numbers, merges, end_of_word_suffix=_WORD_END))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.add_special_tokens(list(_MARKS))
    return tokenizer


def tokenize(text: str, context: int) -> tuple[list[int], bool]:
    """At most `context` tokens from START to END, and whether the text was cut to fit."""
    cleaned = html.unescape(html.unescape(ftfy.fix_text(text)))
    words = _WORD.findall(" ".join(cleaned.split()).lower())
    tokens = _byte_pairs().encode(words, is_pretokenized=True).ids
    room = context - 2
    return [START, *tokens[:room], END], len(tokens) > room
