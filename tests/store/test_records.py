"""Fast paths against plain ones, and the store's records against arbitrary bytes."""

import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import featurestore as fs
from fakes import CONCEPTS, ColourEncoder
from featurestore.errors import FeaturestoreError
from featurestore.keys import KeyIndex, as_keys, key_of
from featurestore.store.datasets import load
from featurestore.vectors import unit, usable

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


def test_every_float16_is_as_usable_as_its_float32():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for other in (0, 1):
        rows = np.c_[halves, np.full_like(halves, other)]
        with np.errstate(invalid="ignore"):
            assert (usable(rows) == usable(rows.astype(np.float32))).all()


@pytest.mark.parametrize(("precision", "stored"), [("fast", np.float16), ("exact", np.float32)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_imported_keys_and_vectors_are_those_of_plain_float32_arithmetic(dtype, precision, stored):
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(600, 40)) * 10 ** rng.uniform(-6, 3, (600, 1))).astype(dtype)
    fs.import_vectors("store", vectors, name="set", model="a/b", precision=precision)
    dataset, wide = load(fs.Store("store"), "set"), vectors.astype(np.float32)
    assert dataset.keys.tolist() == [key_of(row) for row in wide]
    assert dataset.vectors().tobytes() == unit(wide / np.abs(wide).max(axis=1, keepdims=True)).astype(stored).tobytes()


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
