"""The store against dicts, through every kind of change and fault, among files that aren't its own."""

import itertools
import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import featurestore as fs
from fakes import CONCEPTS, picture, vector_of, write
from featurestore.errors import FeaturestoreError
from featurestore.keys import key_of
from featurestore.store import kinds, setups
from featurestore.store.backends.folder import Folder
from featurestore.store.thumbnails import thumbnail_keys
from stores import everything, folder, opened, paths, spoil

NAMES = ("alpha", "beta")
IDS = ["a.png", "b.png", "c.png", "é d.png", "e.png"]
STRANGERS = ["datasets/mine/cat/1.png", "datasets/alpha/rows/mine.csv", "cache/images/notes.txt", "setups/plan.json"]
STEPS = Counter()


@cache
def key(seed):
    return key_of(picture("red", seed))


@cache
def vector(seed):
    return vector_of(picture("red", seed))


def has_data(machine):
    return machine.datasets


class StoreAndDicts(RuleBasedStateMachine):
    """A dataset is a list of (version, {id: (picture, label)}) since its last removal. Pictures are seeds."""

    suffix = ""

    def __init__(self):
        super().__init__()
        self.root, self.numbers = Path(tempfile.mkdtemp()), itertools.count()
        self.datasets, self.sources, self.seeds, self.folders = {}, {}, set(), set()
        self.labels = {}
        """For each version, the label that each picture last had on the way to it."""
        self.setup = None
        self.copy, self.named = self.fresh_address(), set()
        """A teammate's store, and all the pictures and folders that were ever meant to reach it."""

    def teardown(self):
        shutil.rmtree(self.root)

    def fresh_address(self):
        return str(self.root / f"store-{next(self.numbers)}{self.suffix}")

    def move_into(self, address):
        if self.suffix == ".h5":
            with h5py.File(address, "a") as file:
                file.update({name: np.arange(3) for name in STRANGERS})
        for name in STRANGERS:
            write(Path(address + ".staging" * (self.suffix == ".h5"), name), b"mine")
        self.address, self.store = address, opened(address)

    @initialize()
    def make(self):
        fs.embed_text(opened(address := self.fresh_address()), texts=["a text"])
        self.move_into(address)

    def newest(self, name):
        return self.datasets[name][-1][1] if name in self.datasets else {}

    def new_picture(self):
        self.seeds.add(seed := next(self.numbers))
        return seed

    def last_label(self, name, seed):
        return self.labels[name, self.datasets[name][-1][0]].get(seed) if name in self.datasets else None

    def source(self, name, files):
        place = self.sources.setdefault(name, f"{self.root}/source-{next(self.numbers)}-end")
        self.folders.add(place)
        return folder(place, files)

    def record(self, name, result, rows, *, restored=None):
        """Promise 12: a change that takes something away names the version that undoes it."""
        if any(rows.get(id) != row for id, row in self.newest(name).items()):
            assert f"{name}@{self.datasets[name][-1][0]}" in " ".join(result.notices)
        before = restored or (self.datasets[name][-1][0] if name in self.datasets else None)
        self.labels.setdefault((name, result.version), self.labels.get((name, before), {}) | dict(rows.values()))
        self.datasets.setdefault(name, []).append((result.version, rows))

    def embed(self, name, files, *, given=None, kept=None, append=False, **options):
        labels = {"id": list(given), "label": [label or "" for label in given.values()]} if given else None
        result = fs.embed(
            self.store, self.source(name, files), name=name, labels=labels, append=append, force=True, **options
        )
        said = (kept or {}) | (given or {})
        rows = {id: (seed, said.get(id, self.last_label(name, seed))) for id, seed in files.items()}
        self.record(name, result, (self.newest(name) if append else {}) | rows)

    def files(self, name):
        return {id: seed for id, (seed, _) in self.newest(name).items()}

    @rule(name=st.sampled_from(NAMES), data=st.data(), thumbnails=st.booleans())
    def change_files(self, name, data, thumbnails):
        """Files are added, deleted, renamed, swapped, replaced and brought back, and some are labelled."""
        ids = data.draw(st.lists(st.sampled_from(IDS), min_size=1, unique=True))
        known = sorted({seed for _, rows in self.datasets.get(name, []) for seed, _ in rows.values()})[-6:]
        seeds = data.draw(
            st.permutations([*known, *(self.new_picture() for _ in range(max(1, len(ids) - len(known))))])
        )
        labelled = data.draw(st.lists(st.sampled_from(ids), unique=True))
        given = {id: f"L{next(self.numbers)}" for id in labelled}
        self.embed(name, dict(zip(ids, seeds, strict=False)), given=given, thumbnails=thumbnails)

    @precondition(has_data)
    @rule(data=st.data(), blank=st.booleans())
    def relabel(self, data, blank):
        files = self.files(name := data.draw(st.sampled_from(sorted(self.datasets))))
        self.embed(name, files, given={data.draw(st.sampled_from(sorted(files))): None if blank else "changed"})

    @precondition(has_data)
    @rule(data=st.data())
    def edit_in_place(self, data):
        files = self.files(name := data.draw(st.sampled_from(sorted(self.datasets))))
        id = data.draw(st.sampled_from(sorted(files)))
        self.embed(name, files | {id: self.new_picture()}, kept={id: self.newest(name)[id][1]}, keep_labels=True)

    @rule(name=st.sampled_from(NAMES), id=st.sampled_from(IDS), force=st.booleans(), thumbnails=st.booleans())
    def append(self, name, id, force, thumbnails):
        files = {id: self.new_picture()}
        if force or id not in self.newest(name):
            self.embed(name, files, append=True, thumbnails=thumbnails)
            return
        self.folders.add(place := f"{self.root}/refused-{next(self.numbers)}-end")
        with pytest.raises(FeaturestoreError, match="--id-prefix"):
            fs.embed(self.store, folder(place, files), name=name, append=True, thumbnails=thumbnails)

    @precondition(has_data)
    @rule(data=st.data())
    def remove(self, data):
        name = data.draw(st.sampled_from(sorted(self.datasets)))
        assert f"{name}@{self.datasets.pop(name)[-1][0]}" in " ".join(fs.remove(self.store, name).notices)
        del self.sources[name]

    @precondition(has_data)
    @rule(data=st.data())
    def go_back(self, data):
        name = data.draw(st.sampled_from(sorted(self.datasets)))
        version, rows = data.draw(st.sampled_from(self.datasets[name]))
        self.record(name, fs.settle(self.store, f"{name}@{version}"), rows, restored=version)

    @precondition(has_data)
    @rule(data=st.data(), k=st.integers(1, 3))
    def save_setup(self, data, k):
        name = data.draw(st.sampled_from(sorted(self.datasets)))
        unlabelled = {label: [] for _, label in self.newest(name).values() if label}
        result = fs.score(self.store, name, concepts=CONCEPTS, k=k, label_map=unlabelled, method="orca-r", save="ours")
        if self.setup and self.setup[0] != k:
            assert "--setup ours@" in " ".join(result.notices)
        self.setup = (k, self.sources[name])

    def assert_holds_only(self, address, allowed):
        held = everything(address)
        found = {seed for seed in self.seeds if key(seed) in held or key(seed).hex().encode() in held}
        assert found | {place for place in self.folders if place.encode() in held} <= allowed

    def in_use(self):
        seeds = {seed for history in self.datasets.values() for _, rows in history for seed, _ in rows.values()}
        return seeds | set(self.sources.values())

    @rule(prune=st.booleans(), grace=st.sampled_from(["0", "7d"]))
    def compact(self, prune, grace):
        result = fs.compact(self.store, prune=prune, grace=grace, quarantine=prune)
        if result.pruned_vectors:
            assert (prune, grace, f"Deleted {result.pruned_vectors} vectors" in " ".join(result.notices)) == (1, "0", 1)
        if prune and grace == "0":
            self.assert_holds_only(self.address, self.in_use())

    @precondition(has_data)
    @rule(data=st.data(), break_at=st.none() | st.integers(0, 40))
    def share(self, data, break_at):
        name, calls, write_object = data.draw(st.sampled_from(sorted(self.datasets))), itertools.count(), Folder.write

        def breaking(*arguments):
            if next(calls) == break_at:
                raise KeyboardInterrupt
            write_object(*arguments)

        done = False
        with mock.patch.object(Folder, "write", breaking), suppress(KeyboardInterrupt):
            done = fs.sync(self.store, self.copy, [name])
        if done or self.suffix != ".h5":  # A file gets all of a sync or nothing.
            self.named |= {*self.files(name).values(), self.sources[name]}
        if done:
            self.assert_rows(self.copy, name, self.newest(name))
            pictured = thumbnail_keys(self.store.records, name) & set(map(key, self.files(name).values()))
            assert thumbnail_keys(fs.Store(self.copy).records, name) >= pictured

    @rule()
    def move(self):
        fs.sync(self.store, address := self.fresh_address())
        self.assert_holds_only(address, self.in_use())
        if self.setup and self.setup[1] not in self.sources.values():
            self.setup = None
        self.move_into(address)

    @precondition(has_data)
    @rule(data=st.data(), at=st.floats(0, 0.99), how=st.sampled_from(["bit", "bit", "bytes"]))
    def damage_and_mend(self, data, at, how):
        fs.sync(self.store, backup := self.fresh_address())
        irreplaceable = ("format/", "encoder/", "setups/") if how != "bit" else ()
        own = [path for path in paths(self.address) if kinds.is_served(path) and not path.endswith("zarr.json")]
        own = [path for path in own if not path.startswith(irreplaceable)]
        kind = data.draw(st.sampled_from([k for k in kinds.RECORD_KINDS if any(map(k.compiled.fullmatch, own))]))
        of_kind = list(filter(kind.compiled.fullmatch, own))
        path = of_kind[data.draw(st.integers(0, 99)) % len(of_kind)]
        self.store = None
        spoil(self.address, path, how, at=at)

        def wrong_only_out_loud():
            for name in self.datasets:
                with suppress(FeaturestoreError):
                    self.assert_rows(self.address, name, self.newest(name))

        wrong_only_out_loud()
        mended = fs.verify(self.address, mend=True)
        before = everything(self.address)
        fs.compact(self.address, prune=True, grace="0")
        after = everything(self.address)
        used = [vector(seed).tobytes() for seed in self.in_use() & self.seeds]
        assert [one in after for one in used] == [one in before for one in used]
        wrong_only_out_loud()
        self.store = opened(self.address)
        if not mended.ok:
            fs.sync(backup, self.store)

    def assert_rows(self, store, reference, expected):
        """Promise 10: each id has its own picture's vector, and the label that this picture was last given."""
        rows = fs.read(store, reference)
        found = {row["id"]: row.get("label") for row in rows.table.to_pylist()}
        assert found == {id: label for id, (_, label) in expected.items()}
        np.testing.assert_allclose(rows.vectors, [vector(expected[id][0]) for id in found], atol=1e-6)

    @invariant()
    def nothing_is_lost_or_mislabelled(self):
        STEPS[self.suffix] += 1
        assert [dataset.name for dataset in fs.info(self.store).datasets] == sorted(self.datasets)
        for name, history in self.datasets.items():
            self.assert_rows(self.store, name, self.newest(name))
            for version, rows in dict(history).items():
                self.assert_rows(self.store, f"{name}@{version}", rows)
        assert fs.verify(self.store).problems == []
        if self.setup:
            assert setups.load(self.store.records, "ours").k == self.setup[:1]

    @invariant()
    def only_ours_is_deleted_or_replaced(self):
        beside = self.address + ".staging" * (self.suffix == ".h5")
        assert [Path(beside, name).read_bytes() for name in STRANGERS] == [b"mine"] * len(STRANGERS)
        if self.suffix == ".h5":
            with h5py.File(self.address, locking=False) as file:
                assert [file[name][:].tolist() for name in STRANGERS] == [[0, 1, 2]] * len(STRANGERS)

    @invariant()
    def only_what_was_named_has_travelled(self):
        if fs.Store(self.copy).declaration():
            self.assert_holds_only(self.copy, self.named)
            assert b"mine" not in everything(self.copy)
            assert fs.verify(self.copy).problems == []


def run(suffix, **options):
    machine = type("Machine", (StoreAndDicts,), {"suffix": suffix})
    # Segments have random names, so a failure would not shrink.
    run_state_machine_as_test(machine, settings=settings(phases=[Phase.generate], **options))


@pytest.mark.parametrize("suffix", [".zarr", ".h5"])
def test_the_store_agrees_with_dicts(suffix):
    run(suffix, max_examples=8, stateful_step_count=20)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".zarr", ".h5"])
def test_five_thousand_steps(suffix):
    STEPS.clear()
    while STEPS[suffix] < 5000:
        run(suffix, max_examples=20, stateful_step_count=40, derandomize=False)
