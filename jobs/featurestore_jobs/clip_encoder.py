"""An open_clip model as an Encoder, on the best device and number format that the machine has."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from copy import copy
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from featurestore.encoders.clip import catalogue
from featurestore.encoders.clip.text_tower import TEXT_BATCH, TextTower
from featurestore.encoders.clip.weights import Weights
from featurestore.encoders.identity import Identity, NoEncoderError, Pixels, Precision, Resize
from featurestore.errors import FeaturestoreError
from featurestore.images.measures import measure_pixels
from featurestore.notices import notice
from featurestore.vectors import Floats, Mask, Vectors
from featurestore_jobs.arithmetic import TorchArithmetic
from featurestore_jobs.device_resizing import resize_frames, resizes_as_pillow
from featurestore_jobs.devices import choose_device, fitting_into, in_fitting_batches, other_gpus, quick_float
from featurestore_jobs.feeding import Feeder, pinned, true_fp32
from featurestore_jobs.image_tower import ImageTower
from featurestore_jobs.int8 import has_int8
from featurestore_jobs.pipeline.sheets import DeviceEncoder, Frames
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


def _measured(pixels: Tensor) -> Floats:
    return measure_pixels(pixels, torch, lambda rows: rows.kthvalue(rows.shape[1] // 2 + 1).values).cpu().numpy()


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
        self._dtype = dtype
        self._siblings: list[DeviceEncoder] | None = None
        self._move_in()

    def _move_in(self) -> None:
        dtypes = [self._dtype] if self._dtype else self._quick_dtypes()
        with fitting_into(self.device, self.model):
            self._feeder = Feeder(self.device)
            tried = dtypes if self.identity.precision == "fast" else []
            self._images = VettedTower(tried, self._image_tower, self._feeder.run)
        self.batch_size = self._fitting = self._feeder.batch_size

    def siblings(self) -> list[DeviceEncoder]:
        """The same encoder on each other GPU that has room for it, unless one GPU was asked for."""
        if self._siblings is None:
            self._siblings = []
            for device in other_gpus(self.device):
                sibling = copy(self)
                sibling.device = device
                try:
                    choose_device(str(device))
                    sibling._move_in()
                    self._siblings.append(sibling)
                except FeaturestoreError as error:
                    notice(f"Going on without {device}. {error}")
        return self._siblings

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
            return self._stock.image_tower(self.device, dtype)
        return ImageTower(self._weights, self.identity, self.device, dtype)

    def _encode(self, pixels: Tensor) -> Vectors:
        vectors, self._fitting = in_fitting_batches(self._images.encode, pixels, self._fitting)
        return vectors

    def encode_images(self, pixels: Pixels) -> Vectors:
        with true_fp32():
            return self._encode(torch.from_numpy(np.require(pixels, requirements=["C", "W"])))

    @cached_property
    def resizes(self) -> bool:
        preprocessing = self.identity.preprocessing
        if self.device.type != "cuda" or preprocessing.resize == "pad":
            return False
        with true_fp32():
            return resizes_as_pillow(self.device, preprocessing)

    def pin(self, memory: Pixels) -> AbstractContextManager[None]:
        return pinned(memory, self.device)

    def upload(self, pixels: Pixels) -> Tensor:
        with fitting_into(self.device, "A batch of pictures"):
            return self._feeder.upload(pixels)

    def encode_frames(self, uploads: list[Tensor], frames: Frames, wanted: Mask) -> tuple[Vectors, Floats]:
        with true_fp32(), fitting_into(self.device, "A batch of pictures"):
            pixels = resize_frames(uploads, frames, self.identity.preprocessing)
            vectors = np.empty((0, self.identity.width), np.float32)
            if wanted.any():
                vectors = self._encode(pixels if wanted.all() else pixels[torch.from_numpy(wanted)])
            return vectors, in_fitting_batches(_measured, pixels, self._fitting)[0]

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
