"""The one place where the library reaches for `featurestore_jobs`, and only when it must encode."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, get_args

import numpy as np

from featurestore import limits
from featurestore.encoder import DEFAULT_MODEL, Encoder, Precision, Profile, Resize, described, differences
from featurestore.errors import FeaturestoreError, check_choice, listing
from featurestore.notices import notice
from featurestore.sentences import built_in_sentences
from featurestore.store.backends import NotWritableError
from featurestore.store.keys import KeyIndex, Keys, text_keys
from featurestore.store.store import Store
from featurestore.vectors import Mask, Vectors, usable

_TEXTS_A_SEGMENT = 2048
OPEN = Profile()
"""Asks nothing of the encoder, so that it is the store's, or else the default."""


class NoEncoderError(FeaturestoreError):
    """Something must be encoded, and this install can't."""


def jobs(module: str) -> ModuleType:
    return import_module(f"featurestore_jobs.{module}")


def is_local(model: str) -> bool:
    """Whether the name points at a checkpoint on disk, whose weights can change under the same name."""
    return model.startswith("local-dir:") or Path(model).exists() or Path(model.partition("/")[2] or model).is_file()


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


def _load(store: Store, choice: Profile) -> Encoder:
    if not find_spec("torch") or not find_spec("open_clip"):
        raise NoEncoderError(
            "Encoding needs torch, which this install lacks. "
            'Install "featurestore[extract]", or name a service with --encoder URL.'
        )
    wanted, known = completed(store, choice), store.identity()
    encoder = jobs("clip_encoder").ClipEncoder(
        wanted.model,
        precision=wanted.precision,
        resize=wanted.resize,
        device=store.device,
        activation=known.activation if known and not choice.model else None,
    )
    if not known:
        encoder.load_tokenizer()  # It could otherwise fail only after all the images.
    return encoder


def get_encoder(store: Store, choice: Profile = OPEN) -> Encoder:
    """The encoder that the store was opened with, or else the chosen model. Any but the store's own is refused."""
    check_choice_fits(store, choice)
    encoder, loaded = store.encoder, store.loaded_encoder
    if isinstance(encoder, str):
        from featurestore.client import ServiceEncoder

        encoder = ServiceEncoder(encoder)
    if encoder is None or (loaded and differences(profile_of(encoder), choice)):
        encoder, loaded = _load(store, choice), True
    elif unmet := differences(profile_of(encoder), choice):
        raise FeaturestoreError(
            f"The encoder that was given differs from the options in {described(unmet, 'in the encoder')}. "
            "Leave those options out, or give another encoder."
        )
    store.check_encoder(profile_of(encoder), encoder.model)
    store.encoder, store.loaded_encoder = encoder, loaded
    return encoder


def profile_of(encoder: Encoder) -> Profile:
    return Profile.of(encoder.model, encoder.identity)


def is_renamed(store: Store, choice: Profile) -> bool:
    declared = store.declaration()
    return bool(declared and differences(Profile(declared.model), Profile(choice.model)))


def check_model(store: Store, choice: Profile) -> None:
    """Where a user names an encoder that may not be the store's, load it and compare, even with nothing to encode."""
    check_choice_fits(store, choice)
    may_differ = is_renamed(store, choice) or (store.declaration() and choice.model and is_local(choice.model))
    if may_differ or (store.encoder and not isinstance(store.encoder, str)):
        get_encoder(store, choice)


class TextVectors(NamedTuple):
    vectors: Vectors
    cut: Mask
    encoded: int
    cached: int


def text_vectors(
    store: Store,
    texts: Sequence[str],
    *,
    owner: str | None = None,
    choice: Profile = OPEN,
    must_keep: bool = False,
    command: str = "",
) -> TextVectors:
    """Vectors for texts, of which only those that the cache lacks are encoded.

    They are kept for next time where the store can be written, as the `owner`'s or else as everyone's. `command` holds
    the arguments of the `embed-text` command that an install without torch is told to have run.
    """
    distinct = list(dict.fromkeys(texts))
    limits.check(len(distinct), limits.TEXTS, "The request", "texts")
    keys, names = text_keys(distinct), np.array(distinct, object)
    new = store.cache("texts").lacks(keys) if store.declaration() else np.ones(len(keys), bool)
    parts, cut = [], np.zeros(len(keys), bool)
    if not new.all():
        parts.append(store.cache("texts").read(keys[~new]))
        cut[~new] = store.cache("texts").was_cut(keys[~new])
        _share(store, keys[~new], parts[0], cut[~new], owner, must_keep=must_keep)
    if new.any():
        try:
            encoder = get_encoder(store, choice)
        except NoEncoderError:
            raise NoEncoderError(
                f"{new.sum():,} texts are not in the cache, such as {names[new][0]!r}, and this install has no "
                f"torch. Where it is installed, run `featurestore embed-text {command or store.address}`, "
                "or name a service with --encoder URL."
            ) from None
        fresh, cut[new] = _encode_and_keep(store, encoder, names[new].tolist(), owner, must_keep=must_keep)
        parts.append(fresh)
    if cut.any():
        notice(f"{cut.sum():,} texts are longer than the model's context and were cut: {listing(names[cut], 2)}")
    place = dict(zip([*names[~new], *names[new]], range(len(keys)), strict=True))
    was_cut = dict(zip(distinct, cut.tolist(), strict=True))
    return TextVectors(
        np.concatenate(parts)[[place[text] for text in texts]],
        np.array([was_cut[text] for text in texts]),
        int(new.sum()),
        int((~new).sum()),
    )


def checked(vectors: Vectors, encoder: Encoder) -> Vectors:
    if not usable(vectors).all():
        raise FeaturestoreError(f"{encoder.model} gave a NaN or zero vector. Check its weights.")
    return vectors


def _keep(store: Store, keys: Keys, vectors: Vectors, cut: Mask, owner: str | None, runtime: dict[str, str]) -> None:
    """The built-in sentences say nothing of a dataset, so they are everyone's."""
    general = KeyIndex(text_keys(built_in_sentences())).has(keys) | (owner is None)
    for rows, whose in ((general, None), (~general, owner)):
        store.cache("texts").add(keys[rows], vectors[rows], cut=cut[rows], runtime=runtime, owner=whose)


def _share(store: Store, keys: Keys, vectors: Vectors, cut: Mask, owner: str | None, *, must_keep: bool) -> None:
    """Texts that only other datasets have used must now travel with this owner too."""
    theirs = ~store.cache("texts").holds_for(owner, keys)
    if theirs.any() and not store.served:
        with suppress(*(() if must_keep else (NotWritableError, OSError))), store.writing(wait=must_keep):
            _keep(store, keys[theirs], vectors[theirs], cut[theirs], owner, {})


def _encode_and_keep(
    store: Store, encoder: Encoder, texts: list[str], owner: str | None, *, must_keep: bool
) -> tuple[Vectors, Mask]:
    from featurestore.progress import progress_bar

    vectors, cuts, keep = [], [], True
    with ExitStack() as stack, progress_bar(len(texts), "texts") as bar:
        for start in range(0, len(texts), _TEXTS_A_SEGMENT):
            part = texts[start : start + _TEXTS_A_SEGMENT]
            encoded, cut = encoder.encode_texts(part)
            vectors.append(checked(encoded, encoder))
            cuts.append(cut)
            bar.update(len(part))
            try:
                if keep and not start:
                    stack.enter_context(store.writing(wait=must_keep))
                    store.bind(profile_of(encoder), encoder.model)
                if keep:
                    _keep(store, text_keys(part), encoded, cut, owner, encoder.runtime)
            except NotWritableError:
                if must_keep and not store.served:
                    raise
                keep = False
    return np.concatenate(vectors), np.concatenate(cuts)


def logit_scale(store: Store) -> float:
    """Known once any text has a vector, but for a read-only store whose encoder only this process has seen."""
    return (store.identity() or get_encoder(store).identity).logit_scale
