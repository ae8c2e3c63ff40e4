"""Finding a store's encoder, only when something must be encoded, and refusing any other."""

from dataclasses import replace
from typing import get_args

from featurestore.encoders.backends import Request, has_torch, is_local, load_encoder, load_text_encoder
from featurestore.encoders.identity import (
    DEFAULT_MODEL,
    Encoder,
    NoEncoderError,
    Precision,
    Profile,
    Resize,
    TextEncoder,
    described,
    differences,
)
from featurestore.errors import FeaturestoreError, check_choice
from featurestore.store.store import Store

_FEW_TEXTS = 256
"""Up to here, NumPy is done before torch has started."""
OPEN = Profile()
"""Asks nothing of the encoder, so that it is the store's, or else the default."""


def check_choice_fits(store: Store, choice: Profile) -> None:
    """Refuse what can be refused without loading a model. The same weights may come under another name."""
    if choice.precision:
        check_choice("precision", choice.precision, get_args(Precision))
    if choice.resize:
        check_choice("resize mode", choice.resize, get_args(Resize))
    store.check_encoder(replace(choice, model=None), "the one asked for")


def completed(store: Store, choice: Profile) -> Profile:
    own = store.profile() or Profile(DEFAULT_MODEL, choice.precision or "fast")
    return Profile(choice.model or own.model, own.precision, own.resize or choice.resize)


def get_encoder(store: Store, choice: Profile = OPEN) -> Encoder:
    """The encoder that the store was opened with, or else the chosen model. Any but the store's own is refused."""
    check_choice_fits(store, choice)
    encoder, loaded = store.encoder, store.loaded_encoder
    if isinstance(encoder, str):
        encoder = load_encoder(Request(wanted=choice, service=encoder))
    if encoder is None or (loaded and differences(profile_of(encoder), choice)):
        wanted, named = completed(store, choice), bool(choice.model)
        request = Request(wanted=wanted, known=store.identity(), named_by_user=named, device=store.device)
        encoder, loaded = load_encoder(request), True
    elif unmet := differences(profile_of(encoder), choice):
        raise FeaturestoreError(
            f"The encoder that was given differs from the options in {described(unmet, 'in the encoder')}. "
            "Leave those options out, or give another encoder."
        )
    store.check_encoder(profile_of(encoder), encoder.model)
    store.encoder, store.loaded_encoder = encoder, loaded
    return encoder


def get_text_encoder(store: Store, choice: Profile = OPEN, *, count: int = 1) -> TextEncoder:
    """The quickest way to encode `count` texts with the store's encoder."""
    asks_for_torch = count > _FEW_TEXTS or store.device or choice.model
    if store.encoder or (asks_for_torch and has_torch()):
        return get_encoder(store, choice)
    check_choice_fits(store, choice)
    encoder = store.text_encoder
    if not encoder or differences(profile_of(encoder), choice):
        # Only a model that the store itself names is known to have the store's architecture.
        known = None if is_renamed(store, choice) else store.identity()
        try:
            encoder = load_text_encoder(completed(store, choice), known)
        except NoEncoderError:
            if not has_torch():
                raise
            return get_encoder(store, choice)
    store.check_encoder(profile_of(encoder), encoder.model)
    store.text_encoder = encoder
    return encoder


def profile_of(encoder: TextEncoder) -> Profile:
    return Profile.of(encoder.model, encoder.identity)


def is_renamed(store: Store, choice: Profile) -> bool:
    declared = store.declaration()
    return bool(declared and differences(Profile(declared.model), Profile(choice.model)))


def check_model(store: Store, choice: Profile) -> None:
    """Where a user names an encoder that may not be the store's, load it and compare, even with nothing to encode."""
    check_choice_fits(store, choice)
    may_differ = is_renamed(store, choice) or (store.declaration() and choice.model and is_local(choice.model))
    if may_differ or (store.encoder and not isinstance(store.encoder, str)):
        get_text_encoder(store, choice)


def logit_scale(store: Store) -> float:
    """Known once any text has a vector, but for a read-only store whose encoder only this process has seen."""
    return (store.identity() or get_text_encoder(store).identity).logit_scale
