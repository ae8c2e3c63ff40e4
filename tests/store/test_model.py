"""The store against a dict, and its records against arbitrary bytes."""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import featurestore as fs
from fakes import CONCEPTS, ColourEncoder, picture, vector_of, write
from featurestore.errors import FeaturestoreError
from featurestore.store.keys import KeyIndex, as_keys

NAMES = st.sampled_from(["one", "two"])
FILES = st.dictionaries(st.sampled_from(["a.png", "b.png", "c.png", "é d.png"]), st.integers(0, 7), min_size=1)


class StoreAndDict(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.store = fs.Store(self.root / "0", encoder=ColourEncoder())
        self.datasets, self.versions, self.cached, self.moves = {}, {}, set(), 0

    def teardown(self):
        shutil.rmtree(self.root)

    @rule(name=NAMES, files=FILES, append=st.booleans())
    def embed(self, name, files, append):
        shutil.rmtree(self.root / "source", ignore_errors=True)
        for id, seed in files.items():
            write(self.root / "source" / id, picture("red", seed))
        result = fs.embed(self.store, self.root / "source", name=name, append=append, force=True)
        assert result.encoded == len(set(files.values()) - self.cached)
        self.cached |= set(files.values())
        self.datasets[name] = (self.datasets.get(name, {}) if append else {}) | files
        self.versions[name, result.version] = self.datasets[name]

    @precondition(lambda self: self.datasets)
    @rule(data=st.data())
    def remove(self, data):
        fs.remove(self.store, name := data.draw(st.sampled_from(sorted(self.datasets))))
        del self.datasets[name]
        self.versions = {key: files for key, files in self.versions.items() if key[0] != name}

    @precondition(lambda self: self.versions)
    @rule(data=st.data())
    def go_back(self, data):
        name, version = data.draw(st.sampled_from(sorted(self.versions)))
        fs.settle(self.store, f"{name}@{version}")
        self.datasets[name] = self.versions[name, version]

    @precondition(lambda self: self.store.declaration())
    @rule(action=st.sampled_from(["merge", "prune", ".zarr", ".h5"]))
    def look_after(self, action):
        if action.startswith("."):
            self.moves += 1
            fs.sync(self.store, target := self.root / f"{self.moves}{action}")
            self.store = fs.Store(target, encoder=ColourEncoder())
        else:
            fs.compact(self.store, prune=action == "prune", grace="0")
        if action != "merge":
            self.cached = {seed for files in self.versions.values() for seed in files.values()}

    @precondition(lambda self: self.store.declaration())
    @invariant()
    def agrees(self):
        assert [dataset.name for dataset in fs.info(self.store).datasets] == sorted(self.datasets)
        references = {f"{name}@{version}": files for (name, version), files in self.versions.items()}
        for reference, files in (self.datasets | references).items():
            rows = fs.read(self.store, reference)
            ids = rows.table["id"].to_pylist()
            assert sorted(ids) == sorted(files)
            np.testing.assert_allclose(rows.vectors, [vector_of(picture("red", files[id])) for id in ids], atol=1e-6)
        assert fs.verify(self.store).ok


TestStoreAndDict = StoreAndDict.TestCase
TestStoreAndDict.settings = settings(max_examples=20, stateful_step_count=12)

KEYS = st.lists(st.builds(lambda a, b: bytes([a] * 8 + [b] * 8), st.integers(0, 3), st.integers(0, 3)))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2**40) | st.floats(-1, 1e9) | st.text(max_size=5) | st.just("0" * 32),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


@given(KEYS, KEYS)
def test_the_key_index_finds_first_places(held, asked):
    expected = [held.index(key) if key in held else -1 for key in asked]
    assert KeyIndex(as_keys(held)).find(as_keys(asked)).tolist() == expected


@pytest.mark.parametrize("folder", ["versions/", "markers/images/", "encoder/", "setups/"])
def test_a_changed_manifest_gives_the_same_result_or_an_error(store, folder):
    expected = fs.score(store, "photos", concepts=CONCEPTS, method="zeroshot-msp", save="mine").methods
    [path] = store.objects.list(folder)
    original = store.objects.read(path)

    @given(st.integers(0, len(original) - 1), st.binary(max_size=2))
    def change(at, inserted):
        store.objects.write(path, original[:at] + inserted + original[at + 1 :])
        with suppress(FeaturestoreError):
            assert fs.score(store.address, "photos", setup="mine", method="zeroshot-msp").methods == expected

    change()


@pytest.mark.parametrize("folder", ["versions/", "markers/images/", "setups/"])
def test_a_forged_manifest_with_a_right_checksum_gives_no_traceback(store, folder):
    fs.score(store, "photos", concepts=CONCEPTS, method="orca-r", save="mine")
    [path] = store.objects.list(folder)
    record, refusals = json.loads(store.objects.read(path))["record"], []

    @given(st.sampled_from(sorted(record)), VALUES)
    def forge(field, value):
        store.records.write(path, record | {field: value})
        try:
            fs.score(fs.Store(store.address, encoder=ColourEncoder()), "photos", setup="mine", method="orca-r")
        except FeaturestoreError as error:
            refusals.append(error)

    forge()
    assert refusals
