"""A store's encoder for texts alone, with no torch."""

from collections.abc import Sequence

import numpy as np

from featurestore.encoders.clip import catalogue
from featurestore.encoders.clip.numpy_arithmetic import NumpyArithmetic
from featurestore.encoders.clip.text_tower import TextTower
from featurestore.encoders.identity import Identity, NoEncoderError, Precision, Resize
from featurestore.vectors import Mask, Vectors


def _described(model: str, known: Identity | None) -> Identity:
    family = catalogue.family_of(model)
    described = family.identity if family else known
    if not described or not catalogue.is_standard(described, "text"):
        raise NoEncoderError(f"{model} needs torch, which this install lacks.")
    # open_clip renames the weights of some timm models as it loads them, and with that their hash would differ.
    if not known and "timm_model_name" in catalogue.settings(described, "vision"):
        raise NoEncoderError(f"The first use of {model} in a store needs torch, which this install lacks.")
    return described


class NumpyTextEncoder:
    """The whole file is hashed, the image tower's weights too, since that is what a store has recorded."""

    def __init__(self, model: str, known: Identity | None, *, precision: Precision, resize: Resize | None) -> None:
        described = catalogue.as_chosen(_described(model, known), precision=precision, resize=resize)
        self._weights = catalogue.open_weights(model)
        self.model, self.identity = model, catalogue.with_weights(described, self._weights)
        if known and self.identity.weights != known.weights:
            raise NoEncoderError(f"{self._weights.path} differs in weights from the store's encoder.")
        self.runtime = {"device": "cpu", "backend": f"NumPy {np.__version__}", "compute": "float32"}
        try:
            self._tower = TextTower(NumpyArithmetic(), self._weights, self.identity)
        except KeyError as error:
            raise NoEncoderError(f"{self._weights.path} lacks {error}, so it needs torch.") from error

    def encode_texts(self, texts: Sequence[str]) -> tuple[Vectors, Mask]:
        encoded = self._tower.encode(texts)
        self._weights.check_unchanged()
        return encoded
