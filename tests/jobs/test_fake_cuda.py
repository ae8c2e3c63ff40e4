"""The CUDA path on torch's fake tensors, which have a device, a shape and a type, but no values.

This shows that no step mixes devices or types. It can't show that a kernel runs, or what it computes.
"""

from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from featurestore_jobs import clip_encoder, stock_model
from featurestore_jobs.arithmetic import TorchArithmetic
from featurestore_jobs.clip_encoder import ClipEncoder
from featurestore_jobs.pipeline.sheets import Span

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="test_gpu.py runs the real thing")


@pytest.fixture
def on_fake_cuda(monkeypatch):
    """Makes an encoder whose checkpoint is real, and all else fake."""
    compute = Mock()
    monkeypatch.setattr(clip_encoder, "choose_device", lambda name: torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (9, 0))
    monkeypatch.setattr(torch.cuda, "Stream", Mock())
    monkeypatch.setattr(torch.cuda, "Event", Mock())
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: compute)
    monkeypatch.setattr(FakeTensor, "pin_memory", lambda tensor: tensor, raising=False)
    monkeypatch.setattr(FakeTensor, "record_stream", compute.record, raising=False)
    monkeypatch.setattr(FakeTensor, "numpy", unit_rows, raising=False)
    mode = FakeTensorMode(allow_non_fake_inputs=True)

    def make(model, **options):
        loaded = stock_model.StockModel(model, torch.device("cuda", 0), activation=None)
        monkeypatch.setattr(stock_model, "StockModel", lambda *_, **__: loaded)
        mode.__enter__()
        return ClipEncoder(model, **options), compute

    yield make
    mode.__exit__(None, None, None)


def unit_rows(tensor):
    assert (tensor.device.type, tensor.dtype) == ("cpu", torch.float32)
    return np.full(tensor.shape, tensor.shape[1] ** -0.5, np.float32)


@pytest.mark.parametrize(("precision", "dtype"), [("fast", "float16"), ("exact", "float32")])
def test_images_and_texts_pass_through(on_fake_cuda, tiny_model, precision, dtype):
    encoder, compute = on_fake_cuda(tiny_model, precision=precision)
    assert encoder.encode_images(np.zeros((600, 64, 64, 3), np.uint8)).shape == (600, 32)
    assert (encoder.runtime["device"], encoder.runtime["compute"], encoder.batch_size) == ("cuda", dtype, 1024)
    assert compute.wait_stream.call_count == compute.record.call_count >= 3
    assert encoder.encode_texts(["a cat", "a cat on a mat", "word " * 100])[0].shape == (3, 32)


def test_pictures_of_several_sizes_are_resized_measured_and_encoded(on_fake_cuda, tiny_model):
    encoder, _ = on_fake_cuda(tiny_model, precision="exact")
    frames = np.array([[Span(side, side / 64, 0)] * 2 for side in (50, 200, 50)])
    upload = encoder.upload(np.zeros(3 * (2 * 50**2 + 200**2), np.uint8))
    vectors, measures = encoder.encode_frames([upload], frames, np.ones(3, bool))
    assert (vectors.shape, measures.shape) == ((3, 32), (3, 5))


def test_a_tensor_that_stays_on_the_cpu_is_caught(on_fake_cuda, tiny_model, monkeypatch):
    monkeypatch.setattr(TorchArithmetic, "array", lambda self, values: torch.from_numpy(values))
    encoder, _ = on_fake_cuda(tiny_model, precision="exact")
    with pytest.raises(RuntimeError, match=r"(?i)device"):
        encoder.encode_images(np.zeros((2, 64, 64, 3), np.uint8))
