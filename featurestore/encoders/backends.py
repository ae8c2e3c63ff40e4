"""The ways in which this install can come by an encoder."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from featurestore import jobs
from featurestore.encoders.identity import Encoder, Identity, NoEncoderError, Precision, Profile, Resize, TextEncoder
from featurestore.errors import FeaturestoreError
from featurestore.vectors import Vectors, usable


@dataclass(frozen=True, kw_only=True)
class Request:
    """`known` is the identity that a store has recorded, and `service` an address to encode at."""

    wanted: Profile
    known: Identity | None = None
    named_by_user: bool = False
    device: str | None = None
    service: str | None = None


@dataclass(frozen=True)
class Backend:
    can_load: Callable[[Request], bool]
    load: Callable[[Request], Encoder]


def _service(request: Request) -> Encoder:
    from featurestore.encoders.service import ServiceEncoder  # HTTPX takes long to import.

    return ServiceEncoder(str(request.service))


def has_torch() -> bool:
    return bool(find_spec("torch") and find_spec("open_clip"))


def _open_clip(request: Request) -> Encoder:
    wanted, known = request.wanted, request.known
    encoder = jobs.ClipEncoder(
        str(wanted.model),
        precision=cast(Precision, wanted.precision),
        resize=cast(Resize | None, wanted.resize),
        device=request.device,
        activation=known.activation if known and not request.named_by_user else None,
    )
    if not known:
        encoder.load_tokenizer()  # It could otherwise fail only after all the images.
    return encoder


BACKENDS = (
    Backend(lambda request: bool(request.service), _service),
    Backend(lambda request: has_torch(), _open_clip),
)


def load_encoder(request: Request) -> Encoder:
    for backend in BACKENDS:
        if backend.can_load(request):
            return backend.load(request)
    raise NoEncoderError(
        "Encoding images needs torch, which this install lacks. "
        'Install "featurestore[extract]", or name a service with --encoder URL.'
    )


def load_text_encoder(wanted: Profile, known: Identity | None) -> TextEncoder:
    from featurestore.encoders.clip.text_encoder import NumpyTextEncoder

    precision, resize = cast(Precision, wanted.precision), cast(Resize | None, wanted.resize)
    return NumpyTextEncoder(str(wanted.model), known, precision=precision, resize=resize)


def is_local(model: str) -> bool:
    """Whether the name points at a checkpoint on disk, whose weights can change under the same name."""
    return model.startswith("local-dir:") or Path(model).exists() or Path(model.partition("/")[2] or model).is_file()


def checked(vectors: Vectors, encoder: TextEncoder) -> Vectors:
    if not usable(vectors).all():
        raise FeaturestoreError(f"{encoder.model} gave a NaN or zero vector. Check its weights.")
    return vectors
