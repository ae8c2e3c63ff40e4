"""ViT-B-32 with seeded random weights, so that these need no download."""

import numpy as np
import open_clip
import pytest
import torch
from safetensors.torch import save_file

import featurestore as fs
from featurestore.images import samples

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


@pytest.mark.parametrize(("precision", "mean", "least"), [("exact", 0.99999, 0.99999), ("fast", 0.9995, 0.997)])
def test_cuda_agrees_with_the_cpu(tmp_path, precision, mean, least):
    torch.manual_seed(0)
    save_file(open_clip.create_model("ViT-B-32-quickgelu").state_dict(), "weights.safetensors")
    samples.write_samples(tmp_path / "photos")
    for device, own in (("cpu", "exact"), ("cuda", precision)):
        store = fs.Store(device, device=device)
        fs.embed(store, "photos", name="set", model="ViT-B-32-quickgelu/weights.safetensors", precision=own)
    cosines = (fs.read("cpu", "set").vectors * fs.read("cuda", "set").vectors).sum(axis=1)
    assert (cosines.mean() >= mean, cosines.min() >= least) == (True, True)
    assert fs.info("cuda").cache["images"].runtimes[0]["device"] == "cuda"
    scores = [[hit.score for hit in fs.search(device, "set", "a blurry photo").hits] for device in ("cpu", "cuda")]
    np.testing.assert_allclose(*scores, atol=1e-5 if precision == "exact" else 3e-3)
