"""What is scored: a view, with a set-up's concepts, a user's predictions, or both."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from featurestore.errors import FeaturestoreError
from featurestore.scoring.labels import without_placeholders
from featurestore.scoring.options import ChosenSetup, ScoringOptions, choose_setup
from featurestore.scoring.own_model import OwnModel, join_predictions
from featurestore.scoring.verdicts import VERDICT_COLUMNS
from featurestore.scoring.zero_shot import ZeroShot
from featurestore.store.setups import Setup
from featurestore.tables.predictions import Predictions, read_predictions
from featurestore.tables.roles import Roles
from featurestore.view.categories import Categories
from featurestore.view.view import View
from featurestore.view.where import conditions_of, narrow


@dataclass(frozen=True, kw_only=True)
class Subject:
    """`uncovered` counts the images that would be in the view, if the predictions covered them."""

    view: View
    labels: Categories
    chosen: ChosenSetup
    zero_shot: ZeroShot | None
    model: OwnModel | None
    uncovered: int
    table_arguments: list[str]
    """Those with which `embed-text` reads the predictions."""

    @property
    def setup(self) -> Setup:
        return self.chosen.setup


def _uncovered(whole: View, view: View, options: ScoringOptions, roles: Roles) -> int:
    """A condition on the table's own columns says nothing of the images that it lacks."""
    with suppress(FeaturestoreError):
        return max(0, len(narrow(whole, options.where, roles)) - len(view))
    return 0


def _selected(view: View, options: ScoringOptions, roles: Roles, among: View | None) -> View:
    if among is None:
        return narrow(view, options.where, roles)
    return view.filter(among.from_dataset(view.in_dataset()) >= 0)


def _with_votes(whole: View, chosen: ChosenSetup, options: ScoringOptions) -> View:
    """With the default method's results as columns, for a --where that names one that the dataset lacks."""
    named = {condition.column for condition in conditions_of(options.where)}
    wanted = named.intersection(VERDICT_COLUMNS).difference(whole.own_columns)
    if not wanted:
        return whole
    labels = without_placeholders(whole.labels, chosen.setup.label_map)
    zero_shot = ZeroShot(replace(whole), labels, chosen, allow_seen=options.allow_seen)
    columns = zero_shot.judged(zero_shot.by_default(max(chosen.setup.sweep))).columns()
    return whole.with_columns({name: partial(columns.__getitem__, name) for name in wanted.intersection(columns)})


def make_subject(
    whole: View, options: ScoringOptions, *, among: View | None = None, table: Predictions | None = None
) -> Subject:
    """The rows are those that the options select, or else those `among` another view's.

    `table` stands for the options' predictions, where the caller has read them.
    """
    roles, given = Roles.of(options.column), options.predictions
    chosen = choose_setup(whole.store, options, needed=given is None)
    model, uncovered, table_arguments = None, 0, []
    if given is None:
        view = _selected(_with_votes(whole, chosen, options), options, roles, among)
    else:
        model = join_predictions(whole, table or read_predictions(given, roles), chosen.setup.label_map)
        view = _selected(model.view, options, roles, among)
        uncovered = _uncovered(whole, view, options, roles) if len(model.view) < len(whole) else 0
        if view is not model.view:
            model = replace(model, view=view, verdict=model.verdict.take(model.view.from_dataset(view.in_dataset())))
        named = os.fspath(given) if isinstance(given, str | os.PathLike) else "TABLE"
        table_arguments = ["--predictions", named, *roles.arguments]
    labels = without_placeholders(view.labels, chosen.setup.label_map)
    return Subject(
        view=view,
        labels=labels,
        chosen=chosen,
        zero_shot=ZeroShot(view, labels, chosen, allow_seen=options.allow_seen) if chosen.setup.concepts else None,
        model=model,
        uncovered=uncovered,
        table_arguments=table_arguments,
    )
