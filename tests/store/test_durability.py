"""Killed writers, racing writers, full disks and interrupted syncs."""

import errno
import itertools
import multiprocessing
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import writer

import featurestore as fs
from fakes import ColourEncoder, picture, random_vectors, vector_of, write
from featurestore.errors import FeaturestoreError
from featurestore.keys import as_keys, key_of
from featurestore.store.backends.folder import Folder
from featurestore.store.segments import Segment
from servers import wait_until


def source(name, seeds):
    for seed in seeds:
        write(f"{name}/{seed}.png", picture("red", seed))
    return name


def check(address, name):
    """The dataset's seeds, once it is certain that each has its own vector."""
    rows = fs.read(address, name)
    seeds = [int(id.removesuffix(".png")) for id in rows.table["id"].to_pylist()]
    np.testing.assert_allclose(rows.vectors, [vector_of(picture("red", seed)) for seed in seeds], atol=1e-6)
    return sorted(seeds)


def embed(address, folder, **options):
    return fs.embed(fs.Store(address, encoder=ColourEncoder()), folder, name="set", append=True, **options)


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["featurestore.api.embed", "featurestore_jobs.pipeline.extraction", "h5py", "pytest"]
    )
    return context


@pytest.mark.parametrize("suffix", [".zarr", ".h5"])
@pytest.mark.parametrize("exists", [False, True], ids=["new", "existing"])
def test_a_writer_killed_at_any_step_loses_nothing(processes, suffix, exists):
    old, new = list(range(100, 103)) if exists else [], source("new", range(6))
    if exists:
        embed(f"base{suffix}", source("old", old))
    resumed = set()
    for step in itertools.count(1):
        address = str(Path(f"{step}{suffix}").absolute())
        if exists:
            (shutil.copy if suffix == ".h5" else shutil.copytree)(f"base{suffix}", address)
        process = processes.Process(target=writer.main, args=(address, Path(new).absolute(), "set", step))
        process.start()
        process.join()
        if exists:
            assert check(address, "set") in (old, [*range(6), *old])
            assert fs.verify(address).ok
        resumed.add(embed(address, new).encoded)
        assert check(address, "set") == [*range(6), *old]
        assert fs.verify(address).ok
        if process.exitcode == 0:
            break
        assert process.exitcode == 9
    assert resumed == {6, 2, 0}


def test_four_writers_at_once_lose_and_mix_up_nothing(address):
    command = [sys.executable, writer.__file__, address]
    running = [subprocess.Popen([*command, source(f"s{n}", range(20 * n, 20 * n + 40)), "set"]) for n in range(4)]
    assert [process.wait() for process in running] == [0] * 4
    assert check(address, "set") == list(range(100))
    assert fs.verify(address).ok


def test_writers_survive_kills_and_a_server_restart(minio, bucket):
    sources = [source(f"s{n}", range(50 * n, 50 * n + 150)) for n in range(4)]
    jobs = [(address, folder) for address in (bucket, "store.zarr") for folder in sources]
    running = {job: subprocess.Popen([sys.executable, writer.__file__, *job, job[1]]) for job in jobs}
    for address in ("store.zarr", bucket):
        wait_until(lambda address=address: len(fs.Store(address).objects.list("markers/images/")) >= 4)
        running[address, "s1"].kill()
    minio.stop()
    minio.start()
    finished = [job for job, process in running.items() if process.wait() == 0]
    assert 3 <= len(finished) < len(jobs)
    assert fs.verify(bucket).ok
    assert fs.verify("store.zarr").ok
    for address, folder in jobs:
        if (address, folder) not in finished:
            fs.embed(fs.Store(address, encoder=ColourEncoder()), folder, name=folder)
        assert check(address, folder) == list(range(50 * int(folder[1]), 50 * int(folder[1]) + 150))


def fail_at(patch, step):
    """From that write on, the disk is full: half of the bytes arrive, and then an error."""
    calls, write_bytes = itertools.count(1), Path.write_bytes

    def full(path, data):
        if next(calls) < step:
            return write_bytes(path, data)
        write_bytes(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    patch.setattr(Path, "write_bytes", full)


@pytest.mark.parametrize("verb", ["embed", "sync", "compact"])
def test_a_full_disk_at_any_step_loses_nothing(monkeypatch, verb):
    for address in ("base", "ahead"):
        embed(address, source("first", range(3)))
        embed(address, source("second", range(3, 6)))
    embed("ahead", source("third", range(6, 9)))
    act = {"embed": lambda to: embed(to, "third"), "sync": lambda to: fs.sync("ahead", to), "compact": fs.compact}[verb]
    for step in itertools.count(1):
        address, done = shutil.copytree("base", f"store-{step}"), False
        with monkeypatch.context() as patch, suppress(OSError):
            fail_at(patch, step)
            done = act(address)
        assert check(address, "set")[:6] == list(range(6))
        assert fs.verify(address).ok
        act(address)
        assert len(check(address, "set")) == (6 if verb == "compact" else 9)
        if done:
            break
    assert step > 4


def test_a_full_disk_leaves_the_hdf5_file_whole():
    embed("store.h5", source("first", range(3)))
    before = Path("store.h5").read_bytes()
    limited = f"import resource, writer; resource.setrlimit(resource.RLIMIT_FSIZE, ({len(before)},) * 2); "
    script = f"import sys; sys.path.append({str(Path(writer.__file__).parent)!r}); {limited}"
    script += f"writer.main('store.h5', {source('second', range(3, 9))!r}, 'set')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "File too large" in done.stderr) == (1, True)
    assert Path("store.h5").read_bytes() == before
    assert embed("store.h5", "second").encoded == 0
    assert check("store.h5", "set") == list(range(9))


def test_every_reader_picks_the_same_copy_of_a_key_before_and_after_compaction(store):
    keys, copies = as_keys([key_of(b"twice")]), random_vectors(2)
    for copy in copies:
        fs.Store(store.address).cache("images").add(keys, copy[None])
    np.testing.assert_array_equal(fs.Store(store.address).cache("images").read(keys), copies[:1])
    fs.compact(store)
    np.testing.assert_array_equal(fs.Store(store.address).cache("images").read(keys), copies[:1])


def test_a_reader_whose_segment_is_merged_away_lists_again(monkeypatch):
    for seeds in (range(3), range(3, 6)):
        embed("store", source(f"from-{seeds[0]}", seeds))
    read_chunk = Segment.read_chunk

    def overtaken(*arguments):
        monkeypatch.setattr(Segment, "read_chunk", read_chunk)
        assert fs.compact("store").merged_segments == 4  # Two of images, and two of texts.
        return read_chunk(*arguments)

    monkeypatch.setattr(Segment, "read_chunk", overtaken)
    assert check("store", "set") == list(range(6))


def test_compaction_does_not_harm_a_writer_at_work():
    embed("store", source("first", range(3)))
    process = subprocess.Popen([sys.executable, writer.__file__, "store", source("more", range(3, 300)), "set"])
    merged = 0
    while process.poll() is None:
        merged += fs.compact("store", prune=True).merged_segments
        assert check("store", "set")[:3] == [0, 1, 2]
    assert (process.returncode, merged > 2) == (0, True)
    assert check("store", "set") == list(range(300))
    assert fs.verify("store").ok


def test_of_racing_creators_one_wins(tmp_path):
    for race in range(20):
        folder, start, seen = Folder(tmp_path / str(race)), threading.Barrier(4), []

        def create(mine, folder=folder, start=start, seen=seen):
            start.wait()
            folder.create("format/store.json", mine)
            seen.append(folder.read("format/store.json"))

        threads = [threading.Thread(target=create, args=(b"%d" % n,)) for n in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert seen == seen[:1] * 4


def test_a_lost_segment_is_an_error_that_names_the_rows(store, tmp_path):
    next((tmp_path / "store.zarr/markers/images").iterdir()).unlink()
    with pytest.raises(FeaturestoreError, match=r"18 rows.*blue/0\.png"):
        fs.read("store.zarr", "photos")
    assert not fs.verify("store.zarr").ok
