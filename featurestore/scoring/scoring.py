"""A dataset joined with a set-up and with a user's predictions. Each method is computed when first asked for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featurestore.analyzers import orca
from featurestore.analyzers.baselines import CONFIDENCES, Scored, text_classifier
from featurestore.analyzers.metrics import Metrics, metrics
from featurestore.encoding import logit_scale, text_vectors
from featurestore.errors import FeaturestoreError, UsageError, check_choice, listing
from featurestore.files.concepts import ChosenConcepts
from featurestore.files.ids import locate, note_overlap, table_rows
from featurestore.files.predictions import Predictions, read_predictions
from featurestore.files.tables import TableLike
from featurestore.notices import notice
from featurestore.scoring import labels as labelling
from featurestore.scoring.labels import Names
from featurestore.scoring.options import Options
from featurestore.sentences import ENSEMBLE_PROMPTS
from featurestore.store import selections, setups
from featurestore.store.datasets import Dataset, Where, load
from featurestore.store.keys import first_places, text_keys
from featurestore.store.rows import PartKeys
from featurestore.store.setups import Setup
from featurestore.store.store import Store
from featurestore.vectors import Floats, Indices, Mask, Vectors

BASELINES = tuple(f"{name}-{kind}" for name in ("zeroshot", "ensemble", "descclip") for kind in CONFIDENCES)
PAPER_METHODS = (*BASELINES, "orca-b", "orca-r")
METHODS = ("model", *PAPER_METHODS, "consensus")
_QUICK_ROWS, _QUICK_CLASSES = 30_000, 200


@dataclass(frozen=True)
class Verdict:
    """One method's prediction and confidence for each image. `correct` is 1, 0, or NaN where it isn't known."""

    predicted: Names | None
    confidence: Floats
    rank: Floats
    correct: Floats

    @property
    def known(self) -> Mask:
        return ~np.isnan(self.correct)

    def metrics(self) -> Metrics:
        known = self.known
        return metrics(self.rank[known], self.correct[known] == 1) if known.any() else Metrics()


def class_texts(setup: Setup, classifier: str, k: int) -> list[str]:
    """A classifier's texts, class by class."""
    if classifier in ("zeroshot", "ensemble"):
        ensemble = setup.prompts if len(setup.prompts) > 1 else ENSEMBLE_PROMPTS
        prompts = setup.prompts[:1] if classifier == "zeroshot" else ensemble
        return [setup.class_text(name, prompt) for name in setup.concepts for prompt in prompts]
    return [setup.concept_text(*pair) for pair in setup.first_concepts(k)]


class Scoring:
    def __init__(
        self,
        store: Store,
        name: str,
        options: Options,
        *,
        predictions: TableLike | None = None,
        where: Where = None,
        allow_seen: bool = False,
    ) -> None:
        self.store, self.options, self._allow_seen = store, options, allow_seen
        self.whole = load(store, name)
        self.setup = options.resolve(store, needed=predictions is None)
        self.classes = list(self.setup.concepts)
        self.dataset = self.whole.where(where)
        self.predictions: Predictions | None = None
        self.unknown_rows = self.uncovered = 0
        self._table_rows = np.empty(0, int)
        if predictions is not None:
            self._join(read_predictions(predictions))
        self._texts: dict[tuple[str, int], Vectors] = {}
        self._rankings: dict[int, Indices] = {}
        self._baselines: dict[tuple[str, int], dict[str, Scored]] = {}
        self._verdicts: dict[tuple[str, int], Verdict] = {}

    def _join(self, predictions: Predictions) -> None:
        """Keep the images that the table covers, in the dataset's order whatever the table's."""
        places = locate(predictions.table, self.whole.ids, sources=self.whole.sources)
        note_overlap(predictions.table, places, len(self.whole))
        table_row = table_rows(places, len(self.whole))
        if len(self.dataset) < len(self.whole):
            table_row = table_row[np.asarray(pc.is_in(self.whole.ids, self.dataset.ids.combine_chunks()))]
        if not len(covered := np.flatnonzero(table_row >= 0)):
            raise FeaturestoreError(f"{predictions.table.name} covers none of the images that --where selects.")
        self.unknown_rows, self.uncovered = int((places < 0).sum()), len(self.dataset) - len(covered)
        self.predictions, self._table_rows = predictions, table_row[covered]
        self.dataset = self.dataset.take(covered)

    @cached_property
    def images(self) -> Vectors:
        return self.dataset.vectors()

    @cached_property
    def _stored_labels(self) -> pa.Array:
        table = self.dataset.table
        return table["label"].combine_chunks() if "label" in table.column_names else pa.nulls(len(table), pa.string())

    @cached_property
    def labels(self) -> Names:
        """A predictions table's own labels win over the dataset's."""
        cells = self._stored_labels
        if self.predictions and self.predictions.label is not None:
            cells = pc.coalesce(self.predictions.label.take(self._table_rows), cells)
        return labelling.without_placeholders(Names.of(cells), self.setup.label_map)

    @cached_property
    def disagreements(self) -> int:
        if not self.predictions or self.predictions.label is None:
            return 0
        if count := labelling.disagreements(self.labels, Names.of(self._stored_labels), self.setup.label_map):
            notice(f"{count:,} labels in {self.predictions.table.name} disagree with the dataset's, and are used.")
        return count

    @cached_property
    def right_classes(self) -> list[list[int]]:
        """For each label, the classes of the concept file that are right for it."""
        given = self.options.concepts
        where = str(given) if isinstance(given, str | os.PathLike) else "the concepts"
        return labelling.match_known(self.labels, self.classes, self.setup.label_map, where)

    @cached_property
    def seen(self) -> Mask:
        """Images whose labels chose the concepts. They would flatter any metric, so they count as unlabelled."""
        if self._allow_seen or not self.classes:
            return np.zeros(len(self.dataset), bool)
        concepts, keys = self.setup.concepts, self.dataset.keys
        seen = selections.chose(self.store.records, concepts, keys)
        if isinstance(concepts, ChosenConcepts):
            seen |= concepts.chose(keys)
        if seen.any():
            notice(
                f"{seen.sum():,} of these {len(seen):,} images chose the concepts, and are left out of the metrics. "
                "Select with --holdout or --where, or score with --allow-seen."
            )
        return seen

    def save(self, name: str, setup: Setup) -> None:
        """A set-up has no place for the images that chose its concepts, so the store notes them."""
        store, concepts = self.store, setup.concepts
        with store.writing():
            if isinstance(concepts, ChosenConcepts):
                for head in (head for history in store.versions.histories() for head in history.heads):
                    keys = PartKeys(store.records, [head]).of([head])
                    unnoted = concepts.chose(keys) & ~selections.chose(store.records, concepts, keys)
                    if unnoted.any():
                        selections.note_selection(store.records, head.dataset, concepts, keys[unnoted])
            setups.save(store.records, name, setup, owner=self.whole.owner)

    def units(self, group: str | None) -> tuple[Mask, Indices]:
        """Which rows count, being the first with their bytes, and each row's independent unit."""
        first = first_places(self.dataset.keys)
        counted = first == np.arange(len(first))
        if not group:
            return counted, first
        codes = self.column(group).codes
        return counted, np.where(codes < 0, codes.max() + 1 + first, codes)

    def column(self, name: str) -> Names:
        """A column of the predictions table, or else of the dataset."""
        if (heading := name.strip().casefold()) == "label" and self.labels.names:
            return self.labels
        if self.predictions and heading in self.predictions.table:
            return Names.of(self.predictions.table.texts(heading).take(self._table_rows))
        return Names.of(self.dataset.column(name))

    def methods(self, asked: Sequence[str], usual: Sequence[str]) -> dict[str, tuple[str, int]]:
        """The name in results, the method and the K of each of the `asked` methods, or else of the `usual` ones."""
        chosen, sweep = {}, self.setup.sweep
        for name in asked or usual:
            method, _, only = name.partition("@")
            check_choice("method", method, METHODS)
            own = method == "model" or (method == "consensus" and self.predictions is not None)
            if not (self.predictions if own else self.classes):
                if asked:
                    raise UsageError(f"The method {method} needs {'--predictions' if own else '--concepts'}.")
                continue
            if only:
                check_choice("K in this sweep", only, [str(k) for k in sweep])
            swept = len(sweep) > 1 and not own and not method.startswith(("zeroshot", "ensemble"))
            for k in [int(only)] if only else sweep if swept else sweep[:1]:
                chosen[f"{method}@{k}" if swept else method] = (method, k)
        return chosen

    def one_method(self, asked: str | None) -> tuple[str, int]:
        """A single method: the user's own model if there is one, else ORCA-R."""
        chosen = self.methods([asked.lower()] if asked else [], ["model" if self.predictions else "orca-r"])
        if len(chosen) > 1:
            raise UsageError("This takes one K, not a sweep. Give -k a single number.")
        return next(iter(chosen.values()))

    def text_vectors(self, texts: Sequence[str]) -> Vectors:
        return text_vectors(
            self.store, texts, owner=self.whole.owner, command=self.options.embed_text_arguments(self.store)
        ).vectors

    def prepare(self, methods: Sequence[tuple[str, int]]) -> None:
        """Check the labels and fetch all texts at once, so that mistakes show first and the model loads once."""
        own = ("model", "consensus") if self.predictions else ()
        if classifiers := [(name.partition("-")[0], k) for name, k in methods if name not in own]:
            _ = self.right_classes
            self.text_vectors([text for pair in dict.fromkeys(classifiers) for text in class_texts(self.setup, *pair)])

    def texts(self, classifier: str, k: int) -> Vectors:
        """Of shape (classes, texts a class, width)."""
        if (classifier, k) not in self._texts:
            vectors = self.text_vectors(class_texts(self.setup, classifier, k))
            self._texts[classifier, k] = vectors.reshape(len(self.classes), -1, vectors.shape[1])
        return self._texts[classifier, k]

    def ranking(self, k: int) -> Indices:
        if k not in self._rankings:
            self._rankings[k] = orca.top_concepts(self.images, self.texts("descclip", k))
        return self._rankings[k]

    def verdict(self, method: str, k: int) -> Verdict:
        if (method, k) not in self._verdicts:
            if method == "model":
                verdict = self._own
            elif method == "consensus" and self.predictions:
                verdict = self._own_with_consensus()
            else:
                scored = self._scored(method, k)
                correct = labelling.correctness(self.labels, self.right_classes, scored.prediction, len(self.classes))
                correct[self.seen] = np.nan
                verdict = Verdict(Names(self.classes, scored.prediction), scored.confidence, scored.rank, correct)
            self._verdicts[method, k] = verdict
        return self._verdicts[method, k]

    def _scored(self, method: str, k: int) -> Scored:
        if method.startswith("orca"):
            weighting = "uniform" if method == "orca-b" else self.setup.weighting
            return orca.vote(self.ranking(k), len(self.classes), weighting)
        if method == "consensus":
            from featurestore.analyzers.consensus import consensus  # SciPy and FAISS take long to import.

            concepts = self.texts("descclip", k)
            return consensus(self.images, concepts, self._scored("orca-r", k), scale=logit_scale(self.store))
        classifier, _, kind = method.partition("-")
        if (classifier, k) not in self._baselines:
            texts = self.texts(classifier, k)
            self._baselines[classifier, k] = text_classifier(self.images, texts, scale=logit_scale(self.store))
        return self._baselines[classifier, k][kind]

    @cached_property
    def _own(self) -> Verdict:
        given, rows, label_map = self.predictions, self._table_rows, self.setup.label_map
        assert given
        predicted = None if given.prediction is None else Names.of(given.prediction.take(rows))
        correct = np.full(len(rows), np.nan)
        _ = self.disagreements
        if given.correct is not None:
            correct = given.correct[rows]
        elif predicted and self.labels.names:
            if given.classes:
                labelling.match_known(self.labels, given.classes, label_map, given.table.name)
                right = labelling.right_classes(self.labels.names, predicted.names, label_map)
            else:
                right = labelling.match_predicted(self.labels, predicted, label_map, given.table.name)
            correct = labelling.correctness(self.labels, right, predicted.codes, len(predicted.names))
        elif given.performance is None and (self.labels.names or given.unused):
            notice(
                f"Nothing says which rows of {given.table.name} are right: it has no column "
                f"{'label' if predicted else 'prediction'}, correct or "
                f"performance.{f' It has {listing(given.unused)}; rename one if that is it.' if given.unused else ''}"
            )
        return Verdict(predicted, given.confidence[rows], given.rank[rows], correct)

    def _predicted_texts(self) -> list[str]:
        """Class numbers have no text."""
        names = self._own.predicted.names if self._own.predicted else []
        return [] if any(map(labelling.is_number, names)) else predicted_texts(self.setup, names)

    def consensus_is_quick(self) -> bool:
        """Whether it would take no more than a few seconds, and so load no model of its own."""
        if not self.predictions:
            return len(self.dataset) * len(self.setup.sweep) <= _QUICK_ROWS and len(self.classes) <= _QUICK_CLASSES
        if not self._own.predicted or len(self.dataset) > _QUICK_ROWS:
            return False
        return not self.store.cache("texts").lacks(text_keys(self._predicted_texts())).any()

    def _own_with_consensus(self) -> Verdict:
        from featurestore.analyzers.consensus import consensus_for_model

        if not (predicted := self._own.predicted):
            raise UsageError("The method consensus needs a column prediction in the predictions table.")
        texts = None
        if wanted := self._predicted_texts():
            named = self.predictions.table.name if self.predictions else ""
            command = self.options.embed_text_arguments(self.store, "--predictions", named)
            texts = text_vectors(self.store, wanted, owner=self.whole.owner, command=command).vectors
        scored = consensus_for_model(self.images, predicted.codes, self._own.rank, texts)
        return Verdict(predicted, scored.confidence, scored.rank, self._own.correct)

    def performance(self, verdict: Verdict) -> Floats:
        """A table's own performance, or else whether the prediction is right. NaN where neither is known."""
        if self.predictions and self.predictions.performance is not None and verdict.correct is self._own.correct:
            return self.predictions.performance[self._table_rows]
        return verdict.correct

    def restricted(self, dataset: Dataset) -> Indices:
        """This scoring's row for each image of another selection from the same version, or -1."""
        return np.asarray(pc.fill_null(pc.index_in(dataset.ids, self.dataset.ids.combine_chunks()), -1))


def predicted_texts(setup: Setup, classes: Sequence[str]) -> list[str]:
    return [setup.class_text(" ".join(name[:200].replace("_", " ").split())) for name in classes]
