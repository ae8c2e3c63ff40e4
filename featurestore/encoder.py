"""What an encoder is, and what makes two encoders the same."""

from collections.abc import Sequence
from typing import Annotated, Literal, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from featurestore import limits
from featurestore.vectors import Mask, Vectors

DEFAULT_MODEL = "ViT-B-32/openai"
Precision = Literal["fast", "exact"]
Resize = Literal["crop", "pad", "squash"]
Width = Annotated[int, msgspec.Meta(ge=1, le=limits.VECTOR_WIDTH)]
Side = Annotated[int, msgspec.Meta(ge=1, le=2048)]
Pixels = NDArray[np.uint8]


def same_name(model: str, other: str) -> bool:
    """Whether two names are spellings of one model. The activation comes from the tag either way."""
    return model.lower().replace("-quickgelu/", "/") == other.lower().replace("-quickgelu/", "/")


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

    def differences(self, other: "Identity") -> dict[str, tuple[object, object]]:
        """The fields that differ, each with this value and the other's."""
        ours, theirs = (
            msgspec.structs.asdict(identity) | msgspec.structs.asdict(identity.preprocessing)
            for identity in (self, other)
        )
        del ours["preprocessing"]
        return {field: (value, theirs[field]) for field, value in ours.items() if value != theirs[field]}


class Encoder(Protocol):
    """Turns pixels and texts into vectors of one space."""

    model: str
    identity: Identity
    batch_size: int

    @property
    def runtime(self) -> dict[str, str]:
        """Device, back end and the like, which a store only records."""
        ...

    def encode_images(self, pixels: Pixels) -> Vectors:
        """Unit vectors for RGB pixels of shape (n, height, width, 3), resized but not yet normalised."""
        ...

    def encode_texts(self, texts: Sequence[str]) -> tuple[Vectors, Mask]:
        """Unit vectors, and which texts were cut to fit the model's context."""
        ...
