"""Clean installs outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from servers import explorer

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


@pytest.fixture
def programs(tmp_path):
    run(sys.executable, "-m", "venv", "venv")
    return tmp_path / "venv/bin"


def analyse(programs):
    scoring = ["store.zarr", "photos", "--concepts", "concepts.json", "--json", "--report", "page.html"]
    assert json.loads(run(programs / "featurestore", "explain", *scoring))["methods"]["tops"]["sentences"]
    assert json.loads(run(programs / "featurestore", "score", *scoring))["methods"]["orca-r"]["auroc"] == 1


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job_runs_from_an_install(programs, store, source, tmp_path):
    place = f"git+file://localhost{ROOT}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
        place = next((tmp_path / "dist").glob("*.whl")).as_uri()
    run(programs / "pip", "install", f"featurestore @ {place}")
    installed = {path.name for path in programs.parent.glob("lib/*/site-packages/*")}
    assert installed & {"torch", "cli", "jobs", "featurestore_cli"} == {"featurestore_cli"}
    analyse(programs)
    run(programs / "pip", "install", f"featurestore[extract] @ {place}")
    assert json.loads(run(programs / "featurestore", "demo", "--json"))["embed"]["encoded"] == 288


def test_an_install_without_torch_encodes_a_new_text_and_explores(programs, demo):
    """Without the extra `extract`, nothing holds back the newest tokenizers and hub client."""
    run(programs / "pip", "install", f"{ROOT}[serve]")
    store = shutil.copytree(demo[0] / "features.zarr", "demo.zarr")
    found = json.loads(run(programs / "featurestore", "search", store, "photos", "a tabby's whiskers", "--json"))
    assert found["hits"][0]["id"].startswith("cat/")
    with explorer(store, command=programs / "featurestore") as url:
        assert "static/main.js" in httpx.get(url, trust_env=False).text


@pytest.mark.parametrize(("image", "module"), [("analyzer", "IndexFlat"), ("cuda", "StandardGpuResources")])
def test_a_docker_images_install_steps(programs, store, program, image, module):
    run(program("hadolint"), file := ROOT / f"docker/{image}.Dockerfile")
    [steps] = re.findall(r"(?m)^RUN (pip .*)", file.read_text())
    run("sh", "-c", steps, cwd=ROOT, env=os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"})
    run(programs / "python", "-c", f"from faiss import {module}")
    analyse(programs)


def test_the_compose_file(program):
    command = [program("docker-compose"), "-f", ROOT / "docker/compose.yaml", "config", "--format", "json"]
    config = json.loads(run(*command, env=os.environ | {"DATA": "/data", "FEATURESTORE_TOKEN": "secret"}))
    assert config["services"]["service"]["ports"][0]["host_ip"] == "127.0.0.1"
    assert (
        b"FEATURESTORE_TOKEN" in subprocess.run(command, env=os.environ | {"DATA": "/data"}, capture_output=True).stderr
    )


@pytest.mark.parametrize(("python", "resolution"), [("3.11", "lowest-direct"), ("3.13", "highest")])
def test_the_suite_passes_on_other_versions(program, python, resolution, tmp_path):
    run(program("uv"), "venv", "--python", python, "venv")
    run(program("uv"), "pip", "install", "--python", "venv", "--resolution", resolution, "-e", f"{ROOT}[dev]")
    assert " passed" in run(tmp_path / "venv/bin/pytest", "-q", "-k", "not test_figures", cwd=ROOT)
