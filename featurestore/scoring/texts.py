"""The texts that a set-up stands for."""

from collections.abc import Sequence

from featurestore.sentences import ENSEMBLE_PROMPTS
from featurestore.store.setups import Setup


def prompt_texts(setup: Setup, k: int = 1) -> list[str]:
    return [setup.class_text(name) for name in setup.concepts]


def ensemble_texts(setup: Setup, k: int = 1) -> list[str]:
    prompts = setup.prompts if len(setup.prompts) > 1 else ENSEMBLE_PROMPTS
    return [setup.class_text(name, prompt) for name in setup.concepts for prompt in prompts]


def concept_texts(setup: Setup, k: int) -> list[str]:
    return [setup.concept_text(*pair) for pair in setup.first_concepts(k)]


def all_texts(setup: Setup) -> list[str]:
    """For every method and every K."""
    concepts = [setup.concept_text(name, concept) for name, own in setup.concepts.items() for concept in own]
    return prompt_texts(setup) + ensemble_texts(setup) + concepts


def predicted_texts(setup: Setup, classes: Sequence[str]) -> list[str]:
    return [setup.class_text(" ".join(name[:200].replace("_", " ").split())) for name in classes]
