"""Embed images and texts once, then ask when and why a vision model fails.

Each command has a function of the same name here. They are imported on first use, so that commands start quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from featurestore.api.annotate import annotate as annotate
    from featurestore.api.audit import audit as audit
    from featurestore.api.cluster import cluster as cluster
    from featurestore.api.compare import compare as compare
    from featurestore.api.concepts import generate_concepts as generate_concepts
    from featurestore.api.concepts import select_concepts as select_concepts
    from featurestore.api.drift import drift as drift
    from featurestore.api.embed import embed as embed
    from featurestore.api.embed_text import embed_text as embed_text
    from featurestore.api.evaluate import evaluate_boxes as evaluate_boxes
    from featurestore.api.evaluate import evaluate_masks as evaluate_masks
    from featurestore.api.explain import explain as explain
    from featurestore.api.explore import explore as explore
    from featurestore.api.export import export as export
    from featurestore.api.export import read as read
    from featurestore.api.history import remove as remove
    from featurestore.api.history import settle as settle
    from featurestore.api.history import versions as versions
    from featurestore.api.import_vectors import import_vectors as import_vectors
    from featurestore.api.info import info as info
    from featurestore.api.score import calibrate as calibrate
    from featurestore.api.score import score as score
    from featurestore.api.score import why as why
    from featurestore.api.search import search as search
    from featurestore.api.serve import serve as serve
    from featurestore.api.upkeep import compact as compact
    from featurestore.api.upkeep import sync as sync
    from featurestore.api.upkeep import verify as verify
    from featurestore.demonstration import demo as demo
    from featurestore.encoders.identity import Encoder as Encoder
    from featurestore.encoders.identity import Identity as Identity
    from featurestore.encoders.identity import Preprocessing as Preprocessing
    from featurestore.errors import FeaturestoreError as FeaturestoreError
    from featurestore.store.store import Store as Store

_EXPORTS = {
    "api.annotate": ["annotate"],
    "api.audit": ["audit"],
    "api.cluster": ["cluster"],
    "api.compare": ["compare"],
    "api.concepts": ["generate_concepts", "select_concepts"],
    "api.drift": ["drift"],
    "api.embed": ["embed"],
    "api.embed_text": ["embed_text"],
    "api.evaluate": ["evaluate_boxes", "evaluate_masks"],
    "api.explain": ["explain"],
    "api.explore": ["explore"],
    "api.export": ["export", "read"],
    "api.history": ["remove", "settle", "versions"],
    "api.import_vectors": ["import_vectors"],
    "api.info": ["info"],
    "api.score": ["calibrate", "score", "why"],
    "api.search": ["search"],
    "api.serve": ["serve"],
    "api.upkeep": ["compact", "sync", "verify"],
    "demonstration": ["demo"],
    "encoders.identity": ["Encoder", "Identity", "Preprocessing"],
    "errors": ["FeaturestoreError"],
    "store.store": ["Store"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'featurestore' has no attribute {name!r}")
    return getattr(import_module(f"featurestore.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
