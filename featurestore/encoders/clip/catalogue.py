"""Which models are standard, and where their weights are, without the seconds that importing open_clip takes.

`catalogue.jsonl` is made from open_clip's own tables by `jobs/make_catalogue.py`.
"""

import json
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from featurestore.encoders.clip import hub
from featurestore.encoders.clip.weights import WeightFile, logit_scale
from featurestore.encoders.identity import Identity, NoEncoderError, Precision, Resize

WEIGHTS = "open_clip_model.safetensors"
CLIP_TOKENIZER = "clip-bpe"
_SIZES = {"layers", "width", "mlp_ratio"}
_STANDARD = {
    "text": _SIZES | {"heads", "context_length"},
    "vision": _SIZES | {"head_width", "patch_size", "image_size"},
}
Tower = Literal["text", "vision"]


class Family(msgspec.Struct):
    """Models that differ only in their weights. `identity` lacks those, and `files` has each model's `REPO/FILE`."""

    identity: Identity
    files: dict[str, str]


@cache
def families() -> list[Family]:
    lines = files(__package__).joinpath("catalogue.jsonl").read_bytes()
    return msgspec.json.Decoder(Family).decode_lines(lines)


def family_of(model: str) -> Family | None:
    return next((family for family in families() if model in family.files), None)


def settings(identity: Identity, tower: Tower) -> dict[str, Any]:
    """What a tower's config says beyond open_clip's defaults."""
    return dict(json.loads(identity.architecture)[tower])


def is_standard(identity: Identity, tower: Tower) -> bool:
    """Whether a tower differs from CLIP's first transformers only in its sizes."""
    try:
        own = settings(identity, tower)
    except (ValueError, KeyError, TypeError):  # Users' own encoders describe themselves as they like.
        return False
    if not own.keys() <= _STANDARD[tower]:
        return False
    if tower == "text":
        return identity.tokenizer == CLIP_TOKENIZER
    patch = own.get("patch_size", 16)
    is_resnet = isinstance(own.get("layers"), list)
    return not is_resnet and isinstance(patch, int) and all(side % patch == 0 for side in identity.preprocessing.size)


def as_chosen(described: Identity, *, precision: Precision, resize: Resize | None) -> Identity:
    preprocessing = replace(described.preprocessing, resize=resize or described.preprocessing.resize)
    return replace(described, precision=precision, preprocessing=preprocessing)


def with_weights(described: Identity, weights: WeightFile) -> Identity:
    if "logit_scale" not in weights:
        raise NoEncoderError(f"{weights.path} doesn't hold its weights under open_clip's names.")
    return replace(described, weights=weights.hash(), logit_scale=logit_scale(weights))


def open_weights(model: str) -> WeightFile:
    """For a model of the catalogue, `hf-hub:REPO`, a folder, a file or `ARCH/FILE`."""
    if family := family_of(model):
        repo, _, file = family.files[model].rpartition("/")
        return WeightFile(hub.fetch(repo, (file,)))
    if model.startswith("hf-hub:"):
        try:
            return WeightFile(hub.fetch(model.removeprefix("hf-hub:"), (WEIGHTS,)))
        except ValueError as error:
            raise NoEncoderError(f"{model} is not a repository's name.") from error
    path = Path(model.removeprefix("local-dir:"))
    for place in (path / WEIGHTS, *path.glob("*.safetensors"), path, Path(model.partition("/")[2])):
        if place.is_file():
            return WeightFile(place)
    raise NoEncoderError(f"The weights of {model} are not on this machine as safetensors.")
