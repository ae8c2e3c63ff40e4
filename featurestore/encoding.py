"""The one place where the library reaches for `featurestore_jobs`, and only when it must encode."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, get_args

import numpy as np

from featurestore import limits
from featurestore.encoder import DEFAULT_MODEL, Encoder, Precision, Resize, same_name
from featurestore.errors import FeaturestoreError, check_choice, listing
from featurestore.store.backends import NotWritableError
from featurestore.store.keys import text_keys
from featurestore.store.store import Store
from featurestore.vectors import Mask, Vectors, usable

log = logging.getLogger(__name__)
_TEXTS_A_SEGMENT = 2048


class NoEncoderError(FeaturestoreError):
    """Something must be encoded, and this install can't."""


class Choice(NamedTuple):
    """What a user asked of the encoder. What is left open is the store's, or else the default."""

    model: str | None = None
    precision: str | None = None
    resize: str | None = None


def jobs(module: str) -> ModuleType:
    return import_module(f"featurestore_jobs.{module}")


def is_local(model: str) -> bool:
    """Whether the name points at a checkpoint on disk, whose weights can change under the same name."""
    return model.startswith("local-dir:") or Path(model).exists() or Path(model.partition("/")[2] or model).is_file()


def check_choice_fits(store: Store, choice: Choice) -> None:
    """Refuse what can be refused without loading a model."""
    if choice.precision:
        check_choice("precision", choice.precision, get_args(Precision))
    if choice.resize:
        check_choice("resize mode", choice.resize, get_args(Resize))
    if declared := store.declaration():
        identity = store.identity()
        pairs: dict[str, tuple[object, object]] = {
            "precision": (declared.precision, choice.precision),
            "resize": (identity.preprocessing.resize if identity else declared.resize, choice.resize),
        }
        store.refuse("the one asked for", {f: pair for f, pair in pairs.items() if all(pair) and pair[0] != pair[1]})


def completed(store: Store, choice: Choice) -> Choice:
    if not (declared := store.declaration()):
        return Choice(choice.model or DEFAULT_MODEL, choice.precision or "fast", choice.resize)
    identity = store.identity()
    resize = identity.preprocessing.resize if identity else declared.resize or choice.resize
    return Choice(choice.model or declared.model, declared.precision, resize)


def get_encoder(store: Store, choice: Choice = Choice()) -> Encoder:  # noqa: B008
    """The encoder that the store was opened with, or else the chosen model. Any but the store's own is refused."""
    check_choice_fits(store, choice)
    encoder = store.encoder
    if isinstance(encoder, str):
        from featurestore.client import ServiceEncoder

        encoder = ServiceEncoder(encoder)
    elif encoder is None or (store.loaded_encoder and choice.model not in (None, encoder.model)):
        if not find_spec("torch") or not find_spec("open_clip"):
            raise NoEncoderError(
                "Encoding needs torch, which this install lacks. "
                'Install "featurestore[extract]", or name a service with --encoder URL.'
            )
        model, precision, resize = completed(store, choice)
        encoder = jobs("clip_encoder").ClipEncoder(model, precision=precision, resize=resize, device=store.device)
        store.loaded_encoder = True
    assert encoder is not None
    if (declared := store.declaration()) and not store.identity() and not same_name(declared.model, encoder.model):
        raise FeaturestoreError(
            f"The vectors in {store.address} were imported with the model {declared.model}, not {encoder.model}. "
            "Load that model once, with `featurestore embed-text`; after that, any name for its weights will do."
        )
    store.check_encoder(encoder.identity, encoder.model)
    store.encoder = encoder
    return encoder


def check_model(store: Store, choice: Choice) -> None:
    """Where a user names an encoder that may not be the store's, load it and compare, even with nothing to encode."""
    check_choice_fits(store, choice)
    declared = store.declaration()
    renamed = declared and choice.model and (is_local(choice.model) or not same_name(choice.model, declared.model))
    if renamed or (store.encoder and not isinstance(store.encoder, str)):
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
    choice: Choice = Choice(),  # noqa: B008
    must_keep: bool = False,
    command: str = "",
) -> TextVectors:
    """Vectors for texts, of which only those that the cache lacks are encoded.

    They are kept for next time where the store can be written. `command` holds the arguments of the
    `embed-text` command that an install without torch is told to have run.
    """
    distinct = list(dict.fromkeys(texts))
    limits.check(len(distinct), limits.TEXTS, "The request", "texts")
    keys, names = text_keys(distinct), np.array(distinct, object)
    new = store.cache("texts").lacks(keys) if store.declaration() else np.ones(len(keys), bool)
    parts, cut = [], np.zeros(len(keys), bool)
    if not new.all():
        parts.append(store.cache("texts").read(keys[~new]))
        cut[~new] = store.cache("texts").was_cut(keys[~new])
    if new.any():
        try:
            encoder = get_encoder(store, choice)
        except NoEncoderError:
            raise NoEncoderError(
                f"{new.sum():,} texts are not in the cache, such as {names[new][0]!r}, and this install has no "
                f"torch. Where it is installed, run `featurestore embed-text {command or store.address}`, "
                "or name a service with --encoder URL."
            ) from None
        fresh, cut[new] = _encode_and_keep(store, encoder, names[new].tolist(), must_keep=must_keep)
        parts.append(fresh)
    if cut.any():
        log.warning("%d texts are longer than the model's context and were cut: %s", cut.sum(), listing(names[cut], 2))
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


def _encode_and_keep(store: Store, encoder: Encoder, texts: list[str], *, must_keep: bool) -> tuple[Vectors, Mask]:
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
                    store.bind(encoder.identity, encoder.model)
                if keep:
                    store.cache("texts").add(text_keys(part), encoded, cut=cut, runtime=encoder.runtime)
            except NotWritableError:
                if must_keep and not store.served:
                    raise
                keep = False
    return np.concatenate(vectors), np.concatenate(cuts)


def logit_scale(store: Store) -> float:
    """Known once any text has a vector, but for a read-only store whose encoder only this process has seen."""
    return (store.identity() or get_encoder(store).identity).logit_scale
