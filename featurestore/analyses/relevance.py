"""A user's table of which sentences are true of which images, by which the methods' sentences are judged."""

from dataclasses import dataclass

import numpy as np

from featurestore.analyzers import lbee
from featurestore.errors import listing
from featurestore.notices import notice
from featurestore.tables.predictions import read_relevance
from featurestore.tables.reader import TableLike
from featurestore.tables.roles import Roles
from featurestore.vectors import Floats, Indices
from featurestore.view.categories import Categories
from featurestore.view.view import View


@dataclass(frozen=True)
class Relevance:
    """`texts` are the sentences on offer, and then any that only the table has. Each is true of some `rows`."""

    texts: list[str]
    rows: list[Indices]

    def failure_sentences(self, among: Indices, performance: Floats) -> set[int] | None:
        """S*, or None where no image's performance is known."""
        known = among[~np.isnan(performance[among])]
        if not len(known):
            return None
        place = np.full(len(performance), -1)
        place[known] = np.arange(len(known))
        return lbee.failure_sentences([place[own][place[own] >= 0] for own in self.rows], performance[known])


def join_relevance(view: View, source: TableLike, offered: list[str], roles: Roles) -> Relevance:
    table, cells = read_relevance(source, roles.optional)
    places, named = view.locate_listed(table), Categories.of(cells)
    rows = view.from_dataset(places)
    known = {text.casefold() for text in offered}
    extra = list({name.casefold(): name for name in named.names if name.casefold() not in known}.values())
    if extra:
        notice(
            f"{len(extra):,} sentences of {table.name} are not on offer, so they can't be found: {listing(extra, 3)}"
        )
    texts = offered + extra
    number = {text.casefold(): at for at, text in enumerate(texts)}
    sentences = np.array([number[name.casefold()] for name in named.names])[named.codes]
    pairs = np.unique((sentences * len(view) + rows)[rows >= 0])
    bounds = np.searchsorted(pairs, np.arange(1, len(texts)) * len(view))
    return Relevance(texts, np.split(pairs % len(view), bounds))
