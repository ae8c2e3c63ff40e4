"""The docs' examples run, in a copy of the folder that the demo makes. Blocks marked `shell` are only shown."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import boto3
import httpx
import numpy as np
import pytest

import featurestore as fs
from featurestore import limits
from servers import explorer, free_port, wait_until

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def blocks(page):
    return re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"))


@pytest.fixture
def follow(demo, request):
    """Runs a page's examples, and gives the names that its Python defines."""

    def follow(page):
        shutil.copytree(demo[0], Path.cwd(), dirs_exist_ok=True)
        names, port = {}, str(free_port())
        if any("s3://team" in code for _, code in blocks(page)):
            request.getfixturevalue("minio")
            boto3.client("s3").create_bucket(Bucket=f"team-{port}")
        with ExitStack() as stack:
            for language, code in blocks(page):
                code = code.replace("8000", port).replace("s3://team", f"s3://team-{port}")
                if language == "python":
                    exec(code, names)
                elif code.startswith("featurestore explore"):
                    with explorer(*shlex.split(code)[2:]) as url:
                        assert httpx.get(url, trust_env=False).is_success
                elif code.startswith("featurestore serve"):
                    server = stack.enter_context(subprocess.Popen(shlex.split(code), env=os.environ | ENVIRONMENT))
                    stack.callback(server.terminate)
                    wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success)
                else:
                    subprocess.run(["sh", "-exc", code], env=os.environ | ENVIRONMENT, check=True)
        return names

    return follow


def test_the_demo_finds_real_failures_and_says_what_comes_next(demo):
    folder, done = demo
    assert done.returncode == 0, done.stderr
    assert "a pixelated photo" in done.stdout
    assert "featurestore embed features.zarr my-photos" in done.stdout
    assert done.stdout.splitlines()[-1].strip().startswith("featurestore explore ")
    assert "data:image/jpeg" in (folder / "explain.html").read_text(encoding="utf-8")


def test_consensus_keeps_up_with_orca_on_the_demos_near_copies(demo):
    found = fs.score(demo[0] / "features.zarr", "photos", concepts=demo[0] / "concepts.json").methods
    assert found["consensus"].auroc >= found["orca-r"].auroc - 0.01


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p) and p.stem not in ("format", "segmenter", "detector")], ids=lambda p: p.stem
)
def test_examples_run_and_leave_the_store_whole(follow, page):
    follow(page)
    assert fs.verify("features.zarr").ok


def test_stock_zarr_and_h5py_read_a_store_by_the_format_page(follow):
    names, expected = follow(ROOT / "docs/format.md"), fs.read("features.zarr", "photos")
    for ids, vectors in (names["from_zarr"], names["from_hdf5"]):
        assert ids == expected.table["id"].to_pylist()
        np.testing.assert_array_equal(vectors, expected.vectors)


def test_the_segmenters_page_finds_the_dark_photos(follow):
    follow(ROOT / "docs/segmenter.md")
    page = Path("masks.html").read_text(encoding="utf-8")
    assert "predicted mask of" in page
    assert "dark" in fs.explain("features.zarr", "scenes", predictions="masks.csv").findings[0].name


def test_the_detectors_page_finds_the_small_objects(follow):
    follow(ROOT / "docs/detector.md")
    assert "data:image/jpeg" in Path("objects.html").read_text(encoding="utf-8")
    assert fs.explain("features.zarr", "objects", predictions="objects.csv").findings[0].name.startswith("area <")


def test_the_command_reference_is_current_and_every_command_has_an_example():
    page = re.sub(r"\s", "", (ROOT / "docs/commands.md").read_text(encoding="utf-8"))
    for words, command in runpy.run_path(ROOT / "docs/make_commands.py")["commands"]():
        assert command.epilog.startswith(f"Example: featurestore {' '.join(words)}")
        section = page.split(f"##{''.join(words)}```")[1].split("```")[0]
        for text in (command.help, command.epilog, *(parameter.help or "" for parameter in command.params)):
            assert re.sub(r"\s", "", text) in section, "run docs/make_commands.py"


def test_the_limits_page_has_every_limit():
    rows = re.findall(r"\| `(\w+)` \| ([\d,]+) ?(\w*) \|", (ROOT / "docs/limits.md").read_text(encoding="utf-8"))
    stated = {name: int(n.replace(",", "")) * {"": 1, "MiB": 2**20, "GiB": 2**30}[unit] for name, n, unit in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
def test_the_first_releases_examples_still_run(follow, tmp_path_factory, monkeypatch):
    pages = [
        "README.md",
        *subprocess.check_output(["git", "ls-tree", "--name-only", "8a67b40", "docs/"], cwd=ROOT, text=True).split(),
    ]
    ran = 0
    for name in (name for name in pages if name.endswith(".md")):
        page = tmp_path_factory.mktemp("page") / "page.md"
        page.write_bytes(subprocess.check_output(["git", "show", f"8a67b40:{name}"], cwd=ROOT))
        monkeypatch.chdir(page.parent)
        follow(page)
        ran += len(blocks(page))
    assert ran > 20
