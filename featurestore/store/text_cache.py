"""Vectors for texts: from the store's cache, or else from its encoder."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from featurestore import limits
from featurestore.encoders.backends import checked
from featurestore.encoders.identity import NoEncoderError, Profile, TextEncoder
from featurestore.errors import listing
from featurestore.keys import KeyIndex, Keys, text_keys
from featurestore.notices import notice
from featurestore.plumbing.objects import NotWritableError
from featurestore.plumbing.progress import progress_bar
from featurestore.sentences import vocabulary
from featurestore.store.encoder_choice import OPEN, get_text_encoder, profile_of
from featurestore.store.store import Store
from featurestore.vectors import Mask, Vectors

_TEXTS_A_SEGMENT = 2048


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
    keep: bool = True,
    must_keep: bool = False,
    command: str = "",
) -> TextVectors:
    """Vectors for texts, of which only those that the cache lacks are encoded.

    They are kept for next time where the store can be written, as the `owner`'s or else as everyone's. `command` holds
    the arguments of the `embed-text` command that an install without the model is told to have run.
    """
    distinct = list(dict.fromkeys(texts))
    limits.check(len(distinct), limits.TEXTS, "The request", "texts")
    keys, names = text_keys(distinct), np.array(distinct, object)
    new = store.cache("texts").lacks(keys) if store.declaration() else np.ones(len(keys), bool)
    parts, cut = [], np.zeros(len(keys), bool)
    if not new.all():
        parts.append(store.cache("texts").read(keys[~new]))
        cut[~new] = store.cache("texts").was_cut(keys[~new])
        if keep:
            _share(store, keys[~new], parts[0], cut[~new], owner, must_keep=must_keep)
    if new.any():
        try:
            encoder = get_text_encoder(store, choice, count=int(new.sum()))
        except NoEncoderError as error:
            raise NoEncoderError(
                f"{new.sum():,} texts are not in the cache, such as {names[new][0]!r}. {error} "
                f"Where the model can be loaded, run `featurestore embed-text {command or store.address}`, "
                "or name a service with --encoder URL."
            ) from error
        fresh, cut[new] = _encode_and_keep(store, encoder, names[new].tolist(), owner, keep=keep, must_keep=must_keep)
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


def _keep(store: Store, keys: Keys, vectors: Vectors, cut: Mask, owner: str | None, runtime: dict[str, str]) -> None:
    """The built-in sentences say nothing of a dataset, so they are everyone's."""
    general = KeyIndex(text_keys(vocabulary())).has(keys) | (owner is None)
    for rows, whose in ((general, None), (~general, owner)):
        store.cache("texts").add(keys[rows], vectors[rows], cut=cut[rows], runtime=runtime, owner=whose)


def _share(store: Store, keys: Keys, vectors: Vectors, cut: Mask, owner: str | None, *, must_keep: bool) -> None:
    """Texts that only other datasets have used must now travel with this owner too."""
    theirs = ~store.cache("texts").holds_for(owner, keys)
    if not theirs.any() or store.served:
        return
    try:
        with store.writing(wait=must_keep):
            _keep(store, keys[theirs], vectors[theirs], cut[theirs], owner, {})
    except (NotWritableError, OSError):
        if must_keep:
            raise


def _encode_and_keep(
    store: Store, encoder: TextEncoder, texts: list[str], owner: str | None, *, keep: bool, must_keep: bool
) -> tuple[Vectors, Mask]:
    vectors, cuts = [], []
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
            except (NotWritableError, OSError):
                if must_keep and not store.served:
                    raise
                keep = False
    return np.concatenate(vectors), np.concatenate(cuts)
