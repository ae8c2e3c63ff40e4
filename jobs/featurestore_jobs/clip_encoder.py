"""An open_clip model as an Encoder, on the best device and number format that the machine has."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING

import torch

from featurestore.encoders.clip import catalogue
from featurestore.encoders.clip.text_tower import TEXT_BATCH, TextTower
from featurestore.encoders.clip.weights import Weights
from featurestore.encoders.identity import Identity, NoEncoderError, Pixels, Precision, Resize
from featurestore.vectors import Mask, Vectors
from featurestore_jobs.arithmetic import TorchArithmetic
from featurestore_jobs.devices import choose_device, fitting_into, in_fitting_batches, quick_float
from featurestore_jobs.feeding import Feeder, true_fp32
from featurestore_jobs.image_tower import ImageTower
from featurestore_jobs.int8 import has_int8
from featurestore_jobs.vetting import Tower, VettedTower

if TYPE_CHECKING:
    from featurestore_jobs.stock_model import StockModel


def _from_catalogue(model: str) -> tuple[Identity, Weights] | None:
    """Where both towers are standard, open_clip need not be imported."""
    family = catalogue.family_of(model)
    if family and catalogue.is_standard(family.identity, "vision"):
        with suppress(NoEncoderError):
            weights = catalogue.open_weights(model)
            return catalogue.with_weights(family.identity, weights), weights
    return None


class ClipEncoder:
    def __init__(
        self,
        model: str,
        *,
        precision: Precision = "fast",
        resize: Resize | None = None,
        device: str | None = None,
        dtype: torch.dtype | None = None,
        activation: str | None = None,
    ) -> None:
        """`dtype` is the only number format that `fast` may then try for images."""
        self.device, self.model = choose_device(device), model
        self._stock: StockModel | None = None
        found = _from_catalogue(model)
        if not found:
            from featurestore_jobs import stock_model

            self._stock = stock_model.StockModel(model, self.device, activation=activation)
            self.model, found = self._stock.name, (self._stock.identity, self._stock.weights)
        described = found[0]
        self._weights: Weights = found[1]
        self.identity = catalogue.as_chosen(described, precision=precision, resize=resize)
        dtypes = [dtype] if dtype else self._quick_dtypes()
        with fitting_into(self.device, self.model):
            self._feeder = Feeder(self.device)
            self._images = VettedTower(dtypes if precision == "fast" else [], self._image_tower, self._feeder.run)
        self.batch_size = self._fitting = self._feeder.batch_size

    @property
    def runtime(self) -> dict[str, str]:
        return {
            "device": self.device.type,
            "backend": f"torch {torch.__version__}",
            "compute": str(self._images.dtype).removeprefix("torch."),
            "decoder": f"Pillow {version('pillow')}",
        }

    def _quick_dtypes(self) -> list[torch.dtype]:
        """The number formats that are quicker than fp32 here, the quickest first."""
        dtypes = [torch.int8] if catalogue.is_standard(self.identity, "vision") and has_int8(self.device) else []
        return [dtype for dtype in (*dtypes, quick_float(self.device)) if dtype != torch.float32]

    def _image_tower(self, dtype: torch.dtype) -> Tower:
        if self._stock and not catalogue.is_standard(self.identity, "vision"):
            return self._stock.image_tower(dtype)
        return ImageTower(self._weights, self.identity, self.device, dtype)

    def encode_images(self, pixels: Pixels) -> Vectors:
        with true_fp32():
            vectors, self._fitting = in_fitting_batches(self._images.encode, pixels, self._fitting)
        return vectors

    @cached_property
    def _text_tower(self) -> TextTower:
        with fitting_into(self.device, self.model):
            return TextTower(TorchArithmetic(self.device, torch.float32), self._weights, self.identity)

    def load_tokenizer(self) -> None:
        if self._stock and not catalogue.is_standard(self.identity, "text"):
            self._stock.tokenizer(["a photo"])

    def encode_texts(self, texts: Sequence[str]) -> tuple[Vectors, Mask]:
        with true_fp32():
            if self._stock and not catalogue.is_standard(self.identity, "text"):
                return self._stock.encode_texts(texts)
            return self._text_tower.encode(texts, lambda encode, own: in_fitting_batches(encode, own, TEXT_BATCH)[0])
