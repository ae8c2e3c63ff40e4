"""What commands import. `lint-imports` checks which package may import which."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "torch"}),
        (["info", "store.zarr"], {"pyarrow", "faiss", "boto3", "torch"}),
        (["embed", "store.zarr", "photos", "--name", "photos"], {"torch"}),
        (["score", "store.zarr", "photos", "--concepts", "concepts.json"], {"torch"}),
    ],
)
def test_commands_import_only_what_they_need(store, arguments, unwanted):
    command = [sys.executable, "-X", "importtime", Path(sys.executable).with_name("featurestore"), *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & unwanted


def test_the_library_changes_no_global_setting(store):
    script = """
import warnings, numpy, pyarrow, scipy.special, zarr
from PIL import Image
Image.init()
settings = lambda: (Image.MAX_IMAGE_PIXELS, list(Image.ID), list(warnings.filters))
before = settings()
import featurestore as fs
[getattr(fs, name) for name in dir(fs)]
fs.cluster("store.zarr", "photos", report="page.html")
assert settings() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
