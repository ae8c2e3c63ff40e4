"""Saving a set-up in the store."""

from featurestore.store import selections, setups
from featurestore.store.rows import PartKeys
from featurestore.store.setups import Setup
from featurestore.tables.concepts import ChosenConcepts
from featurestore.view.view import View


def save_setup(view: View, name: str, setup: Setup) -> None:
    """A set-up has no place for the images that chose its concepts, so the store notes them."""
    store, concepts = view.store, setup.concepts
    with store.writing():
        if isinstance(concepts, ChosenConcepts):
            for head in (head for history in store.versions.histories() for head in history.heads):
                keys = PartKeys(store.records, [head]).of([head])
                unnoted = concepts.chose(keys) & ~selections.chose(store.records, concepts, keys)
                if unnoted.any():
                    selections.note_selection(store.records, head.dataset, concepts, keys[unnoted])
        setups.save(store.records, name, setup, owner=view.dataset.owner)
