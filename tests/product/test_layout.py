"""Which package may import which."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HEAVY = ("torch", "torchvision", "open_clip", "ray", "fastapi")
ABOVE_ANALYZERS = tuple(f"featurestore.{name}" for name in ("store", "files", "api", "scoring", "reports", "encoding"))


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("featurestore", (*HEAVY, "featurestore_jobs", "featurestore_cli", "typer")),
        ("featurestore/analyzers", (*ABOVE_ANALYZERS, "pyarrow", "pathlib", "logging")),
        ("featurestore/store", ("featurestore.api", "featurestore.scoring", "featurestore.reports")),
        ("jobs", ("featurestore_cli",)),
        ("cli", HEAVY),
    ],
)
def test_import_directions(folder, forbidden):
    found = [(file.name, name) for file in (ROOT / folder).rglob("*.py") for name in imports(file)]
    assert found
    assert [pair for pair in found if f"{pair[1]}.".startswith(tuple(f"{name}." for name in forbidden))] == []


def test_the_library_reaches_for_jobs_in_one_place():
    files = [file.name for file in (ROOT / "featurestore").rglob("*.py") if "featurestore_jobs" in file.read_text()]
    assert files == ["encoding.py"]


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
