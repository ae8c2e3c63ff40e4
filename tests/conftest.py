import json
import logging
import os
import secrets
import shutil
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import boto3
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import featurestore as fs
from cases import Stores
from fakes import CONCEPTS, ColourEncoder, write, write_photos
from featurestore_cli import main
from servers import COMMAND, Minio, served

ROOT = Path(__file__).parents[1]

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# With these, no S3 client looks for a metadata address or uses the developer's own account.
for name in [name for name in os.environ if name.startswith(("AWS_", "FEATURESTORE_"))]:
    del os.environ[name]
os.environ |= {
    "AWS_ACCESS_KEY_ID": Minio.KEY,
    "AWS_SECRET_ACCESS_KEY": Minio.SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "RAY_USAGE_STATS_ENABLED": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "PYTHONPATH": str(ROOT / "tests"),
}


@pytest.fixture(scope="session", autouse=True)
def _cache_of_shared_fixtures(tmp_path_factory):
    os.environ["FEATURESTORE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["FEATURESTORE_STATE"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def _isolated(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FEATURESTORE_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("FEATURESTORE_STATE", str(tmp_path_factory.mktemp("state")))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def data():
    """Where the shared folder is there at all, data that it lacks is a failure."""
    shared = ROOT.parent / "shared"
    if not shared.is_dir():
        pytest.skip("the evaluation data is not beside this checkout (see docs/benchmarks.md)")
    assert (shared / "data").is_dir()
    return shared / "data"


@pytest.fixture(scope="session")
def program():
    """Finds a program that some tests need. In CI, one that is missing is a failure."""

    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH")
        return path

    return find


@pytest.fixture(scope="session")
def minio(program, tmp_path_factory):
    server = Minio(program("minio"), tmp_path_factory.mktemp("minio"))
    server.start()
    os.environ["AWS_ENDPOINT_URL"] = server.url
    boto3.client("s3").create_bucket(Bucket="tests")
    yield server
    server.stop()


@pytest.fixture
def bucket(minio):
    return f"s3://tests/{secrets.token_hex(6)}"


def _address(form, request):
    if form == "bucket":
        return request.getfixturevalue("bucket")
    return str(request.getfixturevalue("tmp_path") / ("store.h5" if form == "hdf5" else "store.zarr"))


@pytest.fixture(params=["folder", "bucket", "hdf5"])
def address(request):
    """A new store's address, in each form that can be written."""
    return _address(request.param, request)


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda store, **options: stack.enter_context(served(store, **options))


class Form(NamedTuple):
    store: fs.Store
    address: str


@pytest.fixture(params=["folder", "bucket", "hdf5", "service"])
def form(request, photos, serve):
    """The photos in each form of store: one to write with, and the address that a reader is given."""
    store = fs.Store(_address(request.param, request), encoder=ColourEncoder())
    fs.embed(store, photos, name="photos")
    fs.embed_text(store, concepts=CONCEPTS)
    if request.param == "service":
        return Form(store, serve(fs.Store(store.address, encoder=ColourEncoder())))
    return Form(store, store.address)


@pytest.fixture
def encoder():
    return ColourEncoder()


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos")


@pytest.fixture
def empty(tmp_path, encoder):
    return fs.Store(tmp_path / "store.zarr", encoder=encoder)


@pytest.fixture
def store(empty, photos):
    """`store.zarr` with the dataset `photos`, and `concepts.json` with its texts cached."""
    fs.embed(empty, photos, name="photos")
    fs.embed_text(empty, concepts=write("concepts.json", json.dumps(CONCEPTS)))
    return empty


@pytest.fixture(scope="session")
def stores(tmp_path_factory):
    return Stores.in_folder(tmp_path_factory.mktemp("checks"))


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command line in this process."""
    monkeypatch.setattr(logging.getLogger("featurestore"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("featurestore"), "propagate", True)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["featurestore", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main.run()
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def torchless():
    """Runs the command line in a process that can't import torch, as in the plain install."""
    script = "import sys; sys.modules.update(torch=None, open_clip=None); import featurestore_cli.main as m; m.run()"

    def run(*arguments):
        done = subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A checkpoint folder with open_clip's real architecture at a small size, and seeded random weights."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("tiny-model")
    config = {
        "embed_dim": 32,
        "quick_gelu": True,
        "vision_cfg": {"image_size": 64, "layers": 2, "width": 64, "head_width": 32, "patch_size": 16},
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 32, "heads": 2, "layers": 2},
    }
    write(folder / "open_clip_config.json", json.dumps({"model_cfg": config}))
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return str(folder)


@pytest.fixture(scope="session")
def eurosat_sample(data, tmp_path_factory):
    """The 300 images that have reference vectors."""
    folder, wanted = tmp_path_factory.mktemp("eurosat"), set(np.load(data / "eurosat/reference.npz")["ids"])
    for path in (data / "eurosat").glob("*.tar.xz"):
        with tarfile.open(path, "r|xz") as archive:
            archive.extractall(folder, (member for member in archive if member.name in wanted), filter="data")
    return folder


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo's folder, which tests must copy before they change it, and its finished process."""
    folder = tmp_path_factory.mktemp("demo")
    return folder, subprocess.run([COMMAND, "demo", folder], capture_output=True, text=True)


@pytest.fixture(scope="module")
def browser(program):
    from playwright.sync_api import sync_playwright

    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)
