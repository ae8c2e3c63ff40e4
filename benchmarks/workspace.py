"""Where the benchmarks find their data and keep what they make, and how they print."""

import argparse
import compileall
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import featurestore as fs

RELEASE = "8a67b40"
SATELLITE_PROMPT = "a satellite image of {}"


@dataclass(frozen=True)
class Workspace:
    data: Path
    work: Path

    def fresh(self, name):
        shutil.rmtree(self.work / name, ignore_errors=True)
        (self.work / name).unlink(missing_ok=True)
        return self.work / name

    def images(self, name):
        folder = self.work / name
        if not folder.exists():
            for archive in sorted((self.data / name).glob("*.tar.xz")):
                with tarfile.open(archive) as opened:
                    opened.extractall(self.work / f"{name}.partial", filter="data")
            (self.work / f"{name}.partial").rename(folder)
        return folder

    def eurosat(self, precision="exact"):
        store = fs.Store(self.work / f"eurosat-{precision}.zarr")
        fs.embed(store, self.images("eurosat"), name="eurosat", precision=precision)
        return store

    @property
    def eurosat_options(self):
        folder = self.data / "eurosat"
        return {
            "concepts": folder / "concepts.json",
            "label_map": folder / "label-map.json",
            "prompt": SATELLITE_PROMPT,
        }

    def cifar(self):
        store = fs.Store(self.work / "cifar.zarr")
        fs.import_vectors(store, self.data / "cifar100/vectors.npz", name="cifar", model="ViT-B-32/openai")
        return store

    @property
    def cifar_options(self):
        return {"concepts": self.data / "cifar100/concepts.json"}


def run_parts(description, *functions):
    """Run the named parts, or all of them."""
    parts = {function.__name__.replace("_", "-"): function for function in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(parts)}")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared/data")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "featurestore-benchmarks"))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts or parts:
        print(f"\n## {name}", flush=True)
        parts[name](Workspace(arguments.data.absolute(), arguments.work.absolute()))


def row(*cells):
    print("| " + " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


@dataclass(frozen=True)
class Run:
    seconds: float
    gigabytes: float
    output: str

    @property
    def json(self):
        return json.loads(self.output)


# A child inherits its parent's peak memory, so a small process stands between the two.
_MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print("\\n", time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, end="")
sys.exit(status)
"""


def process(*command):
    """A whole process's time and peak memory."""
    done = subprocess.run([sys.executable, "-S", "-c", _MEASURE, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    output, _, measured = done.stdout.rpartition("\n")
    seconds, kilobytes = map(float, measured.split())
    return Run(seconds, kilobytes * 1024 / 1e9, output)


def featurestore(*arguments):
    return process(Path(sys.executable).with_name("featurestore"), *arguments)


def flags(options):
    """A verb's options as its command takes them."""
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]


def released(space, *arguments):
    """The same command with the code of release 0.1.0, taken from this clone's history."""
    if not (code := space.work / "release").exists():
        archive = subprocess.run(
            ["git", "archive", RELEASE], cwd=Path(__file__).parents[1], capture_output=True, check=True
        )
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as opened:
            opened.extractall(code, filter="data")
        compileall.compile_dir(code, quiet=1)
    paths = os.pathsep.join(str(code / part) for part in ("", "jobs", "cli"))
    return process("env", f"PYTHONPATH={paths}", Path(sys.executable).with_name("featurestore"), *arguments)


def best_seconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
