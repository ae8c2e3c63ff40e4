"""An open_clip model as an Encoder, on the best device and number format that the machine has."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from featurestore.encoders.identity import Pixels, Precision, Resize
from featurestore.notices import notice
from featurestore.vectors import Mask, Vectors, usable
from featurestore_jobs import checkpoints
from featurestore_jobs.devices import choose_device, in_fitting_batches, move, quick_dtype
from featurestore_jobs.towers import ImageTower, TextTower, uses_onednn

_TEXT_BATCH = 256
_UPLOAD_ROWS = 256
_VETTED_IMAGES = 16
_MEAN_AGREEMENT, _LEAST_AGREEMENT = 0.9998, 0.998  # With a margin to the tolerance, since the sample is small.


@contextmanager
def _true_fp32() -> Iterator[None]:
    """No TF32, whatever the rest of the process has chosen."""
    backends: Any = torch.backends
    settings = [backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul]
    before = [setting.fp32_precision for setting in settings]
    try:
        for setting in settings:
            setting.fp32_precision = "ieee"
        with torch.inference_mode():
            yield
    finally:
        for setting, value in zip(settings, before, strict=True):
            setting.fp32_precision = value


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
        """`dtype` overrides the number format that `fast` would choose for images."""
        self.device = choose_device(device)
        self._checkpoint = checkpoints.resolve(model, activation=activation)
        self.network: Any = checkpoints.load_model(self._checkpoint)
        self.model = self._checkpoint.name
        self.identity = checkpoints.identify(self._checkpoint, self.network, precision=precision, resize=resize)
        move(self.network, self.device, self.model)
        self.dtype = torch.float32 if precision == "exact" else dtype or quick_dtype(self.device)
        self.batch_size = {"cpu": 32, "mps": 128, "cuda": 1024}[self.device.type]
        self._fitting = self.batch_size
        self._agreements: list[float] = []
        # Freed blocks are reused only on the stream that they were made on.
        self._upload = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        mean, std = (
            torch.tensor(values) for values in (self.identity.preprocessing.mean, self.identity.preprocessing.std)
        )
        self._scale, self._shift = (1 / (255 * std)).to(self.device), (-mean / std).to(self.device)

    @property
    def runtime(self) -> dict[str, str]:
        onednn = ImageTower.fits(self.network) and uses_onednn(self.device, self.dtype)
        return {
            "device": self.device.type,
            "backend": f"torch {torch.__version__}" + (" with oneDNN" if onednn else ""),
            "compute": str(self.dtype).removeprefix("torch."),
            "decoder": f"Pillow {version('pillow')}",
        }

    @cached_property
    def _image_tower(self) -> Callable[[Tensor], Tensor]:
        if ImageTower.fits(self.network):
            return ImageTower(self.network, self.dtype)
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)(self._stock)

    def _stock(self, images: Tensor) -> Tensor:
        return self.network.encode_image(images.permute(0, 3, 1, 2))

    def _forward(self, tower: Callable[[Tensor], Tensor], pixels: Pixels) -> Vectors:
        """Pixels travel as uint8. On CUDA, each piece is pinned and sent while the one before is computed."""
        upload, outputs = self._upload, []
        for start in range(0, len(pixels), _UPLOAD_ROWS):
            piece = torch.from_numpy(np.require(pixels[start : start + _UPLOAD_ROWS], requirements=["C", "W"]))
            if upload:
                with torch.cuda.stream(upload):
                    piece = piece.pin_memory().to(self.device, non_blocking=True)
                compute = torch.cuda.current_stream(self.device)
                compute.wait_stream(upload)
                piece.record_stream(compute)
            images = torch.addcmul(self._shift, piece.to(self.device).float(), self._scale)
            outputs.append(F.normalize(tower(images).float(), dim=-1))
        return torch.cat(outputs).cpu().numpy()

    def _encode_batch(self, pixels: Pixels) -> Vectors:
        vectors = self._forward(self._image_tower, pixels)
        if not (good := usable(vectors)).all():
            vectors[~good] = self._forward(self._stock, pixels[~good])
        if self.dtype != torch.float32 and not self._bears_16_bits(pixels, vectors):
            notice(f"{self.model} is inexact in {self.runtime['compute']}, so it runs in float32.")
            self.dtype = torch.float32
            del self._image_tower
            return self._encode_batch(pixels)
        return vectors

    def _bears_16_bits(self, pixels: Pixels, vectors: Vectors) -> bool:
        """Some weights don't. The first images are also encoded in fp32, and get those vectors."""
        count = min(_VETTED_IMAGES - len(self._agreements), len(pixels))
        if not count:
            return True
        rows = np.linspace(0, len(pixels) - 1, count).astype(int)
        exact = self._forward(self._stock, pixels[rows])
        self._agreements += (vectors[rows] * exact).sum(axis=1).tolist()
        vectors[rows] = exact
        if len(self._agreements) < _VETTED_IMAGES:
            return True
        return bool(np.mean(self._agreements) >= _MEAN_AGREEMENT and min(self._agreements) >= _LEAST_AGREEMENT)

    def encode_images(self, pixels: Pixels) -> Vectors:
        with _true_fp32():
            vectors, self._fitting = in_fitting_batches(self._encode_batch, pixels, self._fitting)
        return vectors

    @cached_property
    def _tokenizer(self) -> Any:
        return checkpoints.load_tokenizer(self._checkpoint)

    def load_tokenizer(self) -> None:
        self._tokenizer(["a photo"])

    @cached_property
    def _text_tower(self) -> Callable[[Tensor], Tensor]:
        if TextTower.fits(self.network):
            return TextTower(self.network)
        return lambda tokens: self.network.encode_text(tokens.to(self.device))

    def encode_texts(self, texts: Sequence[str]) -> tuple[Vectors, Mask]:
        def encode(tokens: Tensor) -> Vectors:
            return F.normalize(self._text_tower(tokens).float(), dim=-1).cpu().numpy()

        order = np.argsort(np.array(texts, object), kind="stable")  # Texts that begin alike share a batch.
        tokens = self._tokenizer([texts[at] for at in order])
        with _true_fp32():
            vectors, _ = in_fitting_batches(encode, tokens, _TEXT_BATCH)
        # Only a text that fills the context can have been cut; with more room, such a text looks different.
        cut = np.zeros(len(texts), bool)
        padding = self._tokenizer([""])[0, -2]
        for row in (tokens[:, -2] != padding).nonzero().flatten().tolist():
            roomy = self._tokenizer([texts[order[row]]], context_length=tokens.shape[1] + 1)[0]
            cut[row] = not torch.equal(roomy[:-1], tokens[row])
        back = np.argsort(order)
        return vectors[back], cut[back]
