"""An open_clip model as an Encoder, on the best device and number format that the machine has."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from featurestore.encoder import Pixels, Precision, Resize
from featurestore.errors import FeaturestoreError, UsageError
from featurestore.vectors import Mask, Vectors, usable
from featurestore_jobs import checkpoints
from featurestore_jobs.towers import ImageTower, TextTower, uses_onednn

log = logging.getLogger("featurestore.jobs")
_TEXT_BATCH = 256
_UPLOAD_ROWS = 256
_AGREEMENT = 0.99


def choose_device(name: str | None) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name in (None, "auto"):
        return torch.device(next(kind for kind, present in available.items() if present))
    kind, _, number = str(name).partition(":")
    if kind not in available or (number and not number.isdecimal()):
        raise UsageError(f"--device takes auto, cpu, mps, cuda or cuda:N, not {name!r}.")
    if not available[kind] or (kind == "cuda" and int(number or 0) >= torch.cuda.device_count()):
        raise FeaturestoreError(f"torch finds no device {name} here. Leave --device out to use the best there is.")
    return torch.device(str(name))


def quick_dtype(device: torch.device) -> torch.dtype:
    """GPUs use fp16, which is as fast there as bf16 and has three more bits. A CPU must have bf16 in hardware."""
    if device.type == "cuda":
        return torch.float16 if torch.cuda.get_device_capability(device) >= (7, 0) else torch.float32
    if device.type == "mps":
        return torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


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


def in_fitting_batches(encode: Callable[[Any], Vectors], inputs: Any, size: int) -> tuple[Vectors, int]:
    """Encode `size` inputs at a time, halving it whenever memory runs out. Also gives the size that fitted."""
    parts, done = [], 0
    while done < len(inputs):
        batch = inputs[done : done + size]
        try:
            parts.append(encode(batch))
            done += len(batch)
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
                raise
            if len(batch) == 1:
                raise FeaturestoreError("The device has no memory for even one input. Try --device cpu.") from error
            size = len(batch) // 2
    return np.concatenate(parts), size


class ClipEncoder:
    def __init__(
        self,
        model: str,
        *,
        precision: Precision = "fast",
        resize: Resize | None = None,
        device: str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        """`dtype` overrides the number format that `fast` would choose for images."""
        self.device = choose_device(device)
        self._checkpoint = checkpoints.resolve(model)
        self.network: Any = checkpoints.load_model(self._checkpoint)
        self.model = self._checkpoint.name
        self.identity = checkpoints.identify(self._checkpoint, self.network, precision=precision, resize=resize)
        self.network.to(self.device)
        self.dtype = torch.float32 if precision == "exact" else dtype or quick_dtype(self.device)
        self.batch_size = {"cpu": 32, "mps": 128, "cuda": 1024}[self.device.type]
        self._fitting = self.batch_size
        self._vetted = self.dtype == torch.float32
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
        cuda = self.device.type == "cuda"
        upload = torch.cuda.Stream(self.device) if cuda else None
        outputs = []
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
        if not self._vetted:
            # Some weights don't bear 16 bits. One look at the start keeps that out of the store.
            self._vetted = True
            if (vectors[:4] * self._forward(self._stock, pixels[:4])).sum(axis=1).mean() < _AGREEMENT:
                log.warning("%s is inexact in %s, so it runs in float32.", self.model, self.runtime["compute"])
                self.dtype = torch.float32
                del self._image_tower
                return self._encode_batch(pixels)
        return vectors

    def encode_images(self, pixels: Pixels) -> Vectors:
        with _true_fp32():
            vectors, self._fitting = in_fitting_batches(self._encode_batch, pixels, self._fitting)
        return vectors

    @cached_property
    def _tokenizer(self) -> Any:
        return checkpoints.load_tokenizer(self._checkpoint)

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
