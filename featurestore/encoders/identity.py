"""What an encoder is, and what makes two encoders the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from featurestore import limits
from featurestore.errors import FeaturestoreError
from featurestore.vectors import Mask, Vectors

DEFAULT_MODEL = "ViT-B-32/openai"
Precision = Literal["fast", "exact"]
Resize = Literal["crop", "pad", "squash"]
Width = Annotated[int, msgspec.Meta(ge=1, le=limits.VECTOR_WIDTH)]
Side = Annotated[int, msgspec.Meta(ge=1, le=2048)]
Pixels = NDArray[np.uint8]


class NoEncoderError(FeaturestoreError):
    """Something must be encoded, and this install can't."""


class Preprocessing(msgspec.Struct, frozen=True):
    """How a picture becomes the model's input. `size` is height and width."""

    size: tuple[Side, Side]
    resize: Resize
    interpolation: Literal["bicubic", "bilinear"]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    fill: Annotated[int, msgspec.Meta(ge=0, le=255)] = 0


class Identity(msgspec.Struct, frozen=True):
    """All that gives a vector its meaning. The model's name, the device and the back end are not part of it."""

    width: Width
    architecture: str
    activation: str
    weights: str
    preprocessing: Preprocessing
    tokenizer: str
    logit_scale: Annotated[float, msgspec.Meta(gt=0)]
    precision: Precision


Differences = dict[str, tuple[object, object]]


@dataclass(frozen=True)
class Profile:
    """What is known or asked of an encoder. None leaves a field open."""

    model: str | None = None
    precision: str | None = None
    resize: str | None = None
    width: int | None = None
    identity: Identity | None = None

    @classmethod
    def of(cls, model: str, identity: Identity) -> "Profile":
        return cls(model, identity.precision, identity.preprocessing.resize, identity.width, identity)


def _spelling(model: str) -> str:
    """A tag says which activation its weights have, so there the architecture's name needn't. A file doesn't."""
    is_file = model.endswith((".safetensors", ".bin", ".pt", ".pth", ".ckpt"))
    return model if is_file else model.lower().replace("-quickgelu/", "/")


def _compared(profile: Profile, *, by_identity: bool) -> dict[str, object]:
    if by_identity and profile.identity:
        fields = msgspec.structs.asdict(profile.identity)
        return msgspec.structs.asdict(fields.pop("preprocessing")) | fields
    model = profile.model and _spelling(profile.model)
    return {"model": model, "precision": profile.precision, "resize": profile.resize, "width": profile.width}


def differences(ours: Profile, theirs: Profile) -> Differences:
    """The one comparison of encoders: by identity where both have one, and else by whatever both say."""
    by_identity = bool(ours.identity and theirs.identity)
    own, other = (_compared(profile, by_identity=by_identity) for profile in (ours, theirs))
    pairs = {field: (own[field], other[field]) for field in own}
    found = {field: pair for field, pair in pairs.items() if None not in pair and pair[0] != pair[1]}
    return found | {"model": (ours.model, theirs.model)} if "model" in found else found


def described(found: Differences, place: str) -> str:
    return ", ".join(
        f"{field} ({ours} {place}, not {theirs})" if len(f"{ours}{theirs}") < 60 else field
        for field, (ours, theirs) in found.items()
    )


class TextEncoder(Protocol):
    model: str
    identity: Identity

    @property
    def runtime(self) -> dict[str, str]:
        """Device, back end and the like, which a store only records."""
        ...

    def encode_texts(self, texts: Sequence[str]) -> tuple[Vectors, Mask]:
        """Unit vectors, and which texts were cut to fit the model's context."""
        ...


class Encoder(TextEncoder, Protocol):
    """Turns pixels and texts into vectors of one space."""

    batch_size: int

    def encode_images(self, pixels: Pixels) -> Vectors:
        """Unit vectors for RGB pixels of shape (n, height, width, 3), resized but not yet normalised."""
        ...
