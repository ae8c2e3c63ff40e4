"""`annotate`: set a dataset's columns from a table, as a new version."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from featurestore.errors import FeaturestoreError, UsageError
from featurestore.notices import with_notices
from featurestore.results import Result
from featurestore.store.inheritance import BLANK, Draft, differ
from featurestore.store.publishing import Policy, followed, publish
from featurestore.store.rows import user_columns
from featurestore.store.store import StoreLike, as_store
from featurestore.tables.class_columns import with_one_hot_label
from featurestore.tables.reader import TableLike, read_table
from featurestore.tables.roles import ColumnsLike, Roles
from featurestore.tables.table import Table, stored_name
from featurestore.vectors import Indices
from featurestore.view.sentences import cache_sentences
from featurestore.view.view import View, open_view


@dataclass(frozen=True)
class Annotated(Result):
    """`changed` counts the rows in which a cell differs, and `columns` are the ones that the table set."""

    name: str
    version: str
    rows: int
    changed: int
    columns: list[str]


def _one_cell_an_image(table: Table, column: str, places: Indices, first: Indices) -> pa.Array:
    """`first` has the table's first row for each row's image. An image may be in several findings, and lists them."""
    cells = table.texts(column).fill_null(BLANK)
    others = np.flatnonzero(differ(cells, cells.take(first)) & (places >= 0))
    if not len(others):
        return cells
    if column != "finding":
        row = int(others[0])
        table.fail(row, f"row {table.places[first[row]]} gives the same image another {column}. Keep one of the two.")
    names = cells.to_pylist()
    for row in others.tolist():
        names[first[row]] += f"; {names[row]}"
    return pa.array(names, pa.string())


def _annotated_rows(view: View, table: Table) -> pa.Table:
    names = [name for name in table.data.column_names if name != "id"]
    if not names:
        raise FeaturestoreError(f"{table.name} has only ids. Add a column such as label.")
    places = view.locate_listed(table)
    images, first, image_of_row = np.unique(places, return_index=True, return_inverse=True)
    rows = view.dataset.table.drop_columns(user_columns(view.dataset.table)).take(images[images >= 0])
    for name in names:
        cells = _one_cell_an_image(table, name, places, first[image_of_row])
        rows = rows.append_column(stored_name(name), cells.take(first[images >= 0]))
    return rows


@with_notices
def annotate(store: StoreLike, name: str, table: TableLike, *, column: ColumnsLike = None) -> Annotated:
    """Every column but the id is set for the rows that the table has. A blank cell blanks the stored one."""
    if "@" in name:
        raise UsageError("Only the newest version can be annotated, so leave out @VERSION.")
    store, given = as_store(store), read_table(table, roles=Roles.of(column), empty=True)
    with store.writing():
        view = open_view(store, name)
        if not len(given):
            return Annotated(name, view.version.id, len(view), 0, [])
        content, rows = view.version.content, _annotated_rows(view, with_one_hot_label(given, view.labels.names))
        assert content.kind
        started = followed(store, name, content.kind, append=True)
        change = publish(store, Draft(content.kind, rows, layout=content.layout), started, Policy(append=True))
        cache_sentences(open_view(store, change.version.reference), load_model=False)
    return Annotated(name, change.version.id, change.version.content.rows, change.changed, user_columns(rows))
