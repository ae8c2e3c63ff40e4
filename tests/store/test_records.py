"""The key index against a list, and the store's records against arbitrary bytes."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import featurestore as fs
from fakes import CONCEPTS, ColourEncoder
from featurestore.errors import FeaturestoreError
from featurestore.keys import KeyIndex, as_keys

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
