"""Labels that a person has confirmed or corrected. Until they are saved, they wait in a file on this machine."""

from dataclasses import dataclass
from pathlib import Path

import filelock
import msgspec
import pyarrow as pa

from featurestore import limits
from featurestore.api.annotate import Annotated, annotate
from featurestore.errors import FeaturestoreError, listing
from featurestore.notices import notice, with_notices
from featurestore.plumbing import atomic
from featurestore.plumbing.local_cache import state_file
from featurestore.plumbing.text import clean_text
from featurestore.store.rows import places_in
from featurestore.view.view import View, open_view


@dataclass(frozen=True)
class Decision:
    """`key` is that of the picture that the person saw, and `was` the label that the dataset gave it."""

    key: str
    was: str | None
    label: str


def _label(view: View, row: int) -> str | None:
    """The dataset's own, whatever a predictions table says."""
    table = view.dataset.table
    return table["label"][int(view.in_dataset([row])[0])].as_py() if "label" in table.column_names else None


class Review:
    """Every call reads the file, so that two explorers of one dataset lose nothing of each other's."""

    def __init__(self, view: View) -> None:
        self._view, store = view, view.store
        address = store.address if "://" in store.address else Path(store.address).resolve()
        self._name = f"{address} {view.version.dataset}"

    def _lock(self) -> filelock.BaseFileLock:
        return filelock.FileLock(state_file("reviews", self._name).with_suffix(".lock"))

    def decisions(self) -> dict[str, Decision]:
        try:
            file = state_file("reviews", self._name)
        except OSError:  # There is no folder for it, so nothing can have been kept.
            return {}
        try:
            return msgspec.json.decode(file.read_bytes(), type=dict[str, Decision]) if file.exists() else {}
        except msgspec.DecodeError as error:
            raise FeaturestoreError(f"The unsaved labels in {file} are damaged. Mend or delete that file.") from error

    def _write(self, decisions: dict[str, Decision]) -> None:
        atomic.write_bytes(state_file("reviews", self._name), msgspec.json.encode(decisions))

    def decide(self, id: str, label: str | None) -> None:
        """None takes an earlier decision back."""
        with self._lock():
            decisions = self.decisions()
            decisions.pop(id, None)
            if label is not None:
                limits.check(len(label), limits.TEXT_CHARACTERS, "The label", "characters")
                row = self._view.find_row(id)
                key = self._view.keys[row].tobytes().hex()
                decisions[self._view.ids_at([row])[0]] = Decision(
                    key, _label(self._view, row), clean_text(label, "the label")
                )
            self._write(decisions)

    def discard(self) -> None:
        with self._lock():
            self._write({})

    def table(self, decisions: dict[str, Decision]) -> pa.Table:
        """As `annotate` takes it."""
        labels = [decision.label for decision in decisions.values()]
        columns = {"id": list(decisions), "label": labels, "reviewed": ["true"] * len(labels)}
        return pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})

    def still_fitting(self) -> dict[str, Decision]:
        """The decisions whose picture is still there, and has not been given yet another label meanwhile."""
        decisions, newest = self.decisions(), open_view(self._view.store, self._view.version.dataset)
        places = places_in(pa.chunked_array([list(decisions)], pa.string()), newest.ids)
        return {
            id: decision
            for (id, decision), place in zip(decisions.items(), places.tolist(), strict=True)
            if place >= 0
            and newest.keys[place].tobytes().hex() == decision.key
            and _label(newest, place) in (decision.was, decision.label or None)
        }

    @with_notices
    def save(self) -> Annotated:
        """A decision that no longer fits stays unsaved."""
        with self._lock():
            fitting = self.still_fitting()
            saved = annotate(self._view.store, self._view.version.dataset, self.table(fitting))
            left = {id: decision for id, decision in self.decisions().items() if id not in fitting}
            self._write(left)
        if left:
            notice(
                f"{len(left):,} labels were not saved ({listing(left)}), since their pictures or labels have changed "
                "in the store. Review those again, or discard them."
            )
        return saved
