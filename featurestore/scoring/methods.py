"""The one table of scoring methods, and choosing from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial

from featurestore.analyzers.adapted import adapted
from featurestore.analyzers.baselines import CONFIDENCES
from featurestore.errors import UsageError, check_choice
from featurestore.scoring import consensus
from featurestore.scoring.subject import Subject
from featurestore.scoring.texts import concept_texts, ensemble_texts, prompt_texts
from featurestore.scoring.verdicts import Verdict
from featurestore.scoring.zero_shot import Texts
from featurestore.store.encoder_choice import logit_scale


class Basis(Enum):
    """Whose predictions a method is about, and the option that gives them."""

    PREDICTIONS = "--predictions"
    CONCEPTS = "--concepts"


@dataclass(frozen=True)
class Method:
    name: str
    basis: Basis
    judge: Callable[[Subject, int], Verdict]
    texts: Texts | None = None
    """The set-up's texts that it needs. Only those of the concepts depend on K."""
    is_usual: Callable[[Subject], bool] = lambda subject: True
    """Whether `score` runs it unasked."""
    per_image: bool = True
    """Whether an image's confidence is the same whatever the other images are, as a threshold needs."""
    votes: bool = False
    """Whether single concepts vote, so that their wrong votes can be counted."""
    predicts_as_concepts: bool = True
    """Whether an image's nearest concepts explain its prediction."""
    plotted: bool = False


def _own(subject: Subject, k: int) -> Verdict:
    assert subject.model
    return subject.model.verdict


def _softmax(texts: Texts, confidence: str, subject: Subject, k: int) -> Verdict:
    assert subject.zero_shot
    return subject.zero_shot.judged(subject.zero_shot.softmax(texts, k, confidence))


def _vote(weighting: str | None, subject: Subject, k: int) -> Verdict:
    assert subject.zero_shot
    return subject.zero_shot.judged(subject.zero_shot.vote(k, weighting))


def _adapted(subject: Subject, k: int) -> Verdict:
    assert subject.zero_shot
    texts = subject.zero_shot.class_vectors(concept_texts, k)
    return subject.zero_shot.judged(adapted(subject.view.vectors, texts, scale=logit_scale(subject.view.store)))


def _baselines(name: str, texts: Texts, *, plotted: bool) -> list[Method]:
    return [
        Method(f"{name}-{kind}", Basis.CONCEPTS, partial(_softmax, texts, kind), texts, plotted=plotted and not at)
        for at, kind in enumerate(CONFIDENCES)
    ]


MODEL = Method("model", Basis.PREDICTIONS, _own, plotted=True)
ORCA_R = Method("orca-r", Basis.CONCEPTS, partial(_vote, None), concept_texts, votes=True)
PAPER_METHODS = (
    *_baselines("zeroshot", prompt_texts, plotted=True),
    *_baselines("ensemble", ensemble_texts, plotted=False),
    *_baselines("descclip", concept_texts, plotted=True),
    Method("orca-b", Basis.CONCEPTS, partial(_vote, "uniform"), concept_texts, votes=True),
    ORCA_R,
)
METHODS = (
    MODEL,
    *PAPER_METHODS,
    Method(
        "adapted",
        Basis.CONCEPTS,
        _adapted,
        concept_texts,
        is_usual=lambda subject: False,
        per_image=False,
        predicts_as_concepts=False,
    ),
    # Of two methods with one name, the first whose basis is there counts.
    Method(
        "consensus",
        Basis.PREDICTIONS,
        consensus.of_model,
        is_usual=consensus.is_quick_for_model,
        per_image=False,
        plotted=True,
    ),
    Method(
        "consensus",
        Basis.CONCEPTS,
        consensus.of_concepts,
        concept_texts,
        is_usual=consensus.is_quick_for_concepts,
        per_image=False,
        plotted=True,
    ),
)


@dataclass(frozen=True)
class Run:
    """A method at one K. `name` has the K too, where several are run."""

    name: str
    method: Method
    k: int

    def verdict(self, subject: Subject) -> Verdict:
        return self.method.judge(subject, self.k)


def named_methods(name: str) -> list[Method]:
    """`name` may end in @K."""
    name = name.partition("@")[0]
    check_choice("method", name, list(dict.fromkeys(method.name for method in METHODS)))
    return [method for method in METHODS if method.name == name]


def can_run(method: Method, subject: Subject) -> bool:
    return bool(subject.model if method.basis is Basis.PREDICTIONS else subject.zero_shot)


def _runs_of(method: Method, subject: Subject, only: str = "") -> list[Run]:
    sweep = subject.setup.sweep
    if only:
        check_choice("K in this sweep", only, [str(k) for k in sweep])
    if len(sweep) == 1 or method.texts is not concept_texts:
        return [Run(method.name, method, sweep[0])]
    return [Run(f"{method.name}@{k}", method, k) for k in ([int(only)] if only else sweep)]


def choose_runs(subject: Subject, asked: Sequence[str]) -> list[Run]:
    """The methods that were asked for, or else the usual ones."""
    if not asked:
        usual = [method for method in METHODS if can_run(method, subject) and method.is_usual(subject)]
        return [run for method in usual for run in _runs_of(method, subject)]
    runs = []
    for name in asked:
        named = named_methods(name)
        possible = [method for method in named if can_run(method, subject)]
        if not possible:
            raise UsageError(f"The method {named[-1].name} needs {named[-1].basis.value}.")
        runs += _runs_of(possible[0], subject, name.partition("@")[2])
    return list(dict.fromkeys(runs))


def usual_for_concepts(subject: Subject) -> Method:
    """With one text a class, ORCA has one vote and is always sure."""
    return ORCA_R if max(subject.setup.sweep) > 1 else named_methods("descclip-msp")[0]


def model_name(subject: Subject) -> str:
    """Whose results are judged by default."""
    if subject.model:
        return subject.model.name
    return "ORCA-R" if usual_for_concepts(subject) is ORCA_R else "Zero-shot CLIP"


def choose_one_run(subject: Subject, asked: str | None) -> Run:
    """By default the user's own model if there is one."""
    usual = MODEL if subject.model else usual_for_concepts(subject)
    runs = choose_runs(subject, [asked.strip().lower() if asked else usual.name])
    if len(runs) > 1:
        raise UsageError("This takes one K, not a sweep. Give -k a single number.")
    return runs[0]


def fetch_texts(subject: Subject, runs: Sequence[Run]) -> None:
    """Check the labels and fetch all texts at once, so that mistakes show first and the model loads once."""
    wanted = dict.fromkeys((run.method.texts, run.k) for run in runs if run.method.texts)
    if subject.zero_shot and wanted:
        _ = subject.zero_shot.right_classes  # It refuses a label that matches no class.
        subject.zero_shot.text_vectors([text for texts, k in wanted for text in texts(subject.setup, k)])
