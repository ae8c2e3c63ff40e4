"""Stock open_clip, as users write it. Each is timed as a whole process: `peers.py plain|tuned|texts PATH [MODEL]`."""

import os
import sys
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Photos(torch.utils.data.Dataset):
    def __init__(self, folder, transform):
        self.files, self.transform = sorted(Path(folder).rglob("*.jpg")), transform

    def __len__(self):
        return len(self.files)

    def __getitem__(self, at):
        return self.transform(Image.open(self.files[at]))


@torch.inference_mode()
def main(kind, path, weights="openai"):
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", weights, device=DEVICE)
    model.eval()
    if kind == "texts":
        texts, tokenizer = Path(path).read_text().splitlines(), open_clip.get_tokenizer("ViT-B-32")
        vectors = [
            model.encode_text(tokenizer(texts[at : at + 64]).to(DEVICE), True) for at in range(0, len(texts), 64)
        ]
    else:
        cuda, tuned = DEVICE == "cuda", kind == "tuned"
        batches = torch.utils.data.DataLoader(
            Photos(path, transform), 256 if cuda else 32, num_workers=tuned * os.cpu_count(), pin_memory=cuda
        )
        # Without hardware for it, bf16 is many times slower, and no good loop would use it.
        with torch.autocast(DEVICE, torch.bfloat16, tuned and (cuda or torch.cpu._is_avx512_bf16_supported())):
            vectors = [model.encode_image(batch.to(DEVICE, non_blocking=True), True) for batch in batches]
    np.save(Path(path).with_suffix(".npy"), torch.cat(vectors).float().cpu().numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
