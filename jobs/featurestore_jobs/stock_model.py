"""A model as open_clip builds it, for checkpoints outside the catalogue and for towers that aren't standard."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor
from torch.nn import functional as F

from featurestore.encoders.clip.text_tower import TEXT_BATCH
from featurestore.encoders.clip.weights import hash_weights, logit_scale, plain_name
from featurestore.vectors import Mask, Vectors
from featurestore_jobs import checkpoints
from featurestore_jobs.devices import fitting_into, in_fitting_batches
from featurestore_jobs.stock_tokenizers import load_tokenizer
from featurestore_jobs.vetting import Tower


class StockModel:
    def __init__(self, model: str, device: torch.device, *, activation: str | None) -> None:
        self._device = device
        self._copies: dict[torch.device, Any] = {}
        self._checkpoint = checkpoints.resolve(model, activation=activation)
        self._network: Any = checkpoints.load_model(self._checkpoint)
        self.name = self._checkpoint.name
        self.weights = {
            plain_name(name): tensor.float().contiguous().numpy()
            for name, tensor in self._network.state_dict().items()
            if tensor.is_floating_point()
        }
        size = getattr(self._network.visual, "image_size", None)
        self.identity = replace(
            checkpoints.describe(self._checkpoint.config, self._checkpoint.preprocess, size),
            weights=hash_weights(self.weights, self.weights.__getitem__),
            logit_scale=logit_scale(self.weights),
        )

    @cached_property
    def _on_device(self) -> Any:
        with fitting_into(self._device, self.name):
            return self._network.to(self._device)

    def image_tower(self, device: torch.device, dtype: torch.dtype) -> Tower:
        network, preprocessing = self._on_device, self.identity.preprocessing
        if device != self._device:
            network = self._copies[device] = self._copies.get(device) or deepcopy(network).to(device)
        mean, std = (torch.tensor(values).to(device) for values in (preprocessing.mean, preprocessing.std))

        def tower(pixels: Tensor) -> Tensor:
            images = (pixels / 255 - mean) / std
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                return network.encode_image(images.permute(0, 3, 1, 2))

        return tower

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self._checkpoint)

    def encode_texts(self, texts: Sequence[str]) -> tuple[Vectors, Mask]:
        def encode(tokens: Tensor) -> Vectors:
            return F.normalize(self._on_device.encode_text(tokens.to(self._device)).float(), dim=-1).cpu().numpy()

        tokens = self.tokenizer(list(texts))
        vectors, _ = in_fitting_batches(encode, tokens, TEXT_BATCH)
        # Only a text that fills the context can have been cut; with more room, such a text looks different.
        cut = np.zeros(len(texts), bool)
        padding = self.tokenizer([""])[0, -2]
        for row in (tokens[:, -2] != padding).nonzero().flatten().tolist():
            roomy = self.tokenizer([texts[row]], context_length=tokens.shape[1] + 1)[0]
            cut[row] = not torch.equal(roomy[:-1], tokens[row])
        return vectors, cut
