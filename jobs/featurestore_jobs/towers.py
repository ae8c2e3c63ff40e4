"""Faster forward passes for open_clip's standard transformers, with the same weights and results.

They skip what can't reach the output: in the last block, every token but the one that is pooled; in texts, the
padding, and words that several texts begin with. With AVX-512, oneDNN does the products with the activation fused.
"""

from collections.abc import Sequence
from typing import Any

import open_clip
import torch
from open_clip.transformer import QuickGELU, ResidualAttentionBlock, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

_QUICK_GELU = 1.702


def uses_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    """torch's default, MKL, leaves AVX-512 unused on AMD's CPUs. With only AVX2, it is the faster of the two."""
    if device.type != "cpu" or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    supported = dtype == torch.float32 or (dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return torch.backends.mkldnn.is_available() and supported


class _Linear:
    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, activation: str = "none") -> None:
        self.weight, self.bias = weight.to(dtype), None if bias is None else bias.to(dtype)
        self.dtype, self.activation = dtype, activation
        self.onednn = uses_onednn(weight.device, dtype)
        if self.onednn:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight.contiguous(), 1024)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if self.onednn:
            algorithm = "none" if self.activation == "gelu" else ""
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, self.activation, [], algorithm)
        x = F.linear(x, self.weight, self.bias)
        if self.activation == "none":
            return x
        return F.silu(x, inplace=True) if self.activation == "swish" else F.gelu(x)


class _Block:
    """One residual block. The residual stream and the norms stay in fp32, whatever the products use."""

    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        self.norms, self.heads = (block.ln_1, block.ln_2), block.attn.num_heads
        self.qkv = _Linear(block.attn.in_proj_weight, block.attn.in_proj_bias, dtype)
        self.out = _Linear(block.attn.out_proj.weight, block.attn.out_proj.bias, dtype)
        # QuickGELU(x) = SiLU(1.702 x) / 1.702, and the two factors fold into the weights.
        quick = isinstance(block.mlp.gelu, QuickGELU)
        scale, up, down = _QUICK_GELU if quick else 1.0, block.mlp.c_fc, block.mlp.c_proj
        self.up = _Linear(up.weight * scale, up.bias * scale, dtype, "swish" if quick else "gelu")
        self.down = _Linear(down.weight / scale, down.bias, dtype)

    def project(self, x: Tensor) -> Tensor:
        return self.qkv(self.norms[0](x))

    def attend(self, qkv: Tensor, *, queries: int | None = None, causal: bool = False) -> Tensor:
        q, k, v = qkv.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(q[:, :, :queries], k, v, is_causal=causal).transpose(1, 2).flatten(2)

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.out(attended)
        return x.add_(self.down(self.up(self.norms[1](x))))


def _standard(transformer: Any) -> bool:
    return all(
        type(block) is ResidualAttentionBlock
        and isinstance(block.ls_1, nn.Identity)
        and (isinstance(act := block.mlp.gelu, QuickGELU) or (type(act) is nn.GELU and act.approximate == "none"))
        for block in transformer.resblocks
    )


class ImageTower:
    @staticmethod
    def fits(model: Any) -> bool:
        visual = model.visual
        return (
            type(model) in (open_clip.CLIP, open_clip.CustomTextCLIP)
            and type(visual) is VisionTransformer
            and visual.attn_pool is None
            and visual.pool_type == "tok"
            and all(side % patch == 0 for side, patch in zip(visual.image_size, visual.patch_size, strict=True))
            and _standard(visual.transformer)
        )

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        self.visual = model.visual
        # Pixels in 16 bits would cause most of the error, for 3% of the products.
        self.patches = _Linear(self.visual.conv1.weight.permute(0, 2, 3, 1).flatten(1), None, torch.float32)
        self.blocks = [_Block(block, dtype) for block in self.visual.transformer.resblocks]

    def __call__(self, images: Tensor) -> Tensor:
        """Normalised images of shape (n, height, width, 3)."""
        visual = self.visual
        (rows, columns), (height, width) = visual.grid_size, visual.patch_size
        patches = (
            images.view(-1, rows, height, columns, width * 3).transpose(2, 3).reshape(len(images), rows * columns, -1)
        )
        x = torch.cat([visual.class_embedding.expand(len(images), 1, -1), self.patches(patches)], dim=1)
        x = visual.ln_pre(x + visual.positional_embedding)
        for block in self.blocks:
            kept = 1 if block is self.blocks[-1] else None
            x = block.finish(x[:, :kept], block.attend(block.project(x), queries=kept))
        return visual.ln_post(x[:, 0]) @ visual.proj


class TextTower:
    """For causal models: a token sees only those before it, so texts that begin alike share that work."""

    @staticmethod
    def fits(model: Any) -> bool:
        return (
            type(model) is open_clip.CLIP
            and model.attn_mask is not None
            and model.text_pool_type == "argmax"
            and isinstance(model.text_projection, nn.Parameter)
            and _standard(model.transformer)
        )

    def __init__(self, model: Any) -> None:
        self.model = model
        self.blocks = [_Block(block, torch.float32) for block in model.transformer.resblocks]

    def __call__(self, tokens: Tensor) -> Tensor:
        model, device = self.model, self.model.text_projection.device
        ends = tokens.argmax(dim=1)
        grid, (text, position) = _prefix_tree(
            [row[: end + 1] for row, end in zip(tokens.tolist(), ends.tolist(), strict=True)]
        )
        x = model.token_embedding(tokens[text, position].to(device)) + model.positional_embedding[position]
        grid = grid.to(device)
        for block in self.blocks:
            attended = block.attend(block.project(x)[grid], causal=True)
            if block is self.blocks[-1]:
                text, position = torch.arange(len(tokens)), ends
                x = x[grid[text, position]]
            x = block.finish(x, attended[text, position])
        return model.ln_final(x) @ model.text_projection


def _prefix_tree(texts: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """Number the distinct prefixes. Gives each token's number, and each number's first text and position."""
    nodes: dict[tuple[int, int], int] = {}
    firsts, grid, longest = [], [], max(map(len, texts))
    for row, text in enumerate(texts):
        node, numbers = -1, [0] * longest
        for position, token in enumerate(text):
            if (node, token) not in nodes:
                nodes[node, token] = len(nodes)
                firsts.append((row, position))
            node = numbers[position] = nodes[node, token]
        grid.append(numbers)
    return torch.tensor(grid), torch.tensor(firsts).T
