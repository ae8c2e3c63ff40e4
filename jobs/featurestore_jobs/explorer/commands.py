"""The command line that gives the rows of a selection."""

import os
import shlex
from dataclasses import dataclass, replace

import numpy as np

from featurestore.scoring.options import listed
from featurestore.tables.roles import Roles
from featurestore_jobs.explorer.selecting import Selector
from featurestore_jobs.explorer.selection import Selection

DOWNLOAD, EDITED = "selection.csv", "edited.json"
_AUDIT_FLAGS = {"copies": "copy", "labels": "label"}


@dataclass(frozen=True)
class Command:
    """`note` says what to do first, or which rows of the output are meant."""

    lines: list[str]
    note: str = ""


def _option(flag: str, value: object) -> list[str]:
    """A table that was given in Python has no name."""
    if value is None:
        return []
    return [flag, os.fspath(value) if isinstance(value, str | os.PathLike) else "FILE"]


def _where(conditions: object) -> list[str]:
    given = [conditions] if isinstance(conditions, str) else conditions or []
    if not isinstance(given, list | tuple):
        return ["--where", "@FILE"]
    return [word for condition in given for word in ("--where", condition)]


class Commands:
    def __init__(self, selector: Selector) -> None:
        self._selector, session = selector, selector.session
        self._inputs, scoring = session.inputs, session.inputs.scoring
        self._rows = [self._inputs.store.address, session.view.version.reference]
        self._setup = session.subject.chosen.name if session.subject else None
        self._own_where = _where(scoring.where)
        self._table = [*_option("--predictions", scoring.predictions), *Roles.of(scoring.column).arguments]
        self._label_map = _option("--label-map", scoring.label_map)
        k = ",".join(listed(str(scoring.k).strip("[]()"))) if scoring.k else None
        prompts = [word for prompt in scoring.prompts for word in ("--prompt", prompt)]
        self._texts = [*prompts, *_option("-k", k), *_option("--weighting", scoring.weighting), *self._label_map]
        self._model = [*self._table, *_option("--concepts", scoring.concepts), *_option("--setup", self._setup)]
        self._model += self._texts

    def _line(self, verb: str, *words: str) -> str:
        return shlex.join(["featurestore", verb, *self._rows, *words])

    def _listing(self, where: list[str], out: str) -> tuple[str, str]:
        """The line that writes these rows, and the file's name."""
        subject = self._selector.session.subject
        if not subject:
            return self._line("export", f"{out}.parquet", *where), f"{out}.parquet"
        method = "model" if subject.model else "orca-r"
        return self._line("score", *self._model, "--method", method, *where, "--out", f"{out}.csv"), f"{out}.csv"

    def _stages(self, selection: Selection) -> list[list[str]] | None:
        """Sets of --where that narrow one another, or None where conditions can't say it."""
        if selection.lasso or selection.listed:
            return None
        stages = [self._own_where]
        if selection.finding:
            select = self._selector.select
            where = self._selector.finding(selection.finding).where
            members = select(Selection(finding=selection.finding)).rows
            if not where or not np.array_equal(select(Selection(where=tuple(where))).rows, members):
                return None
            stages.append(_where(where))
        stages += [_where([f"id={id}" for id in selection.ids]), _where(selection.where)]
        return [stage for stage in stages if stage]

    def _narrowing(self, stages: list[list[str]], out: str) -> tuple[list[str], str]:
        """In one command, two values for a column would be alternatives, so each stage has its own."""
        lines, earlier, file = [], list[str](), ""
        for number, stage in enumerate(stages or [[]], 1):
            line, file = self._listing(earlier + stage, out if number >= len(stages) else f"{out}-{number}")
            lines.append(line)
            earlier = ["--where", f"@{file}"]
        return lines, file

    def _analysis(self, selection: Selection) -> Command | None:
        """Where the selection is just one of an analysis's own lists."""
        inputs, where = self._inputs, self._own_where
        if selection == Selection(finding=selection.finding):
            more = [
                *_option("--sentences", inputs.sentences),
                *_option("--by", inputs.by),
                *_option("--group", inputs.group),
            ]
            line = self._line("explain", *self._model, *more, *where, "--out", "findings.csv")
            return Command([line], f"These are the rows whose finding is “{selection.finding}”.")
        # `audit` and `compare` take no set-up beside their inputs, and `audit` sees no results of concepts.
        if selection != Selection(listed=selection.listed) or self._setup or (where and not self._table):
            return None
        if selection.listed in _AUDIT_FLAGS:
            line = self._line("audit", *self._table, *self._label_map, *where, "--out", "audit.csv")
            return Command([line], f"These are the rows whose flags include “{_AUDIT_FLAGS[selection.listed]}”.")
        subject = self._selector.session.subject
        if inputs.scoring.concepts is None or not subject or subject.model:
            return None
        sides = [_option("", inputs.scoring.concepts)[1], EDITED]
        line = self._line("compare", *sides, *self._texts, *where, "--out", "flipped.csv")
        return Command([line], f"First download the concepts as {EDITED}.")

    def _search(self, selection: Selection) -> Command | None:
        among = self._stages(selection)
        examples = [] if not selection.like else None if selection.like.is_search else self._stages(selection.like)
        if among is None or examples is None:
            return None
        session, lines, words = self._selector.session, list[str](), ["-k", str(selection.k), "--out", "rows.csv"]
        if among or len(session.view) < len(session.view.dataset):
            lines, file = self._narrowing(among, "among")
            words += ["--where", f"@{file}"]
        if not selection.like:
            return Command([*lines, self._line("search", *words, "--", selection.text)])
        more, file = self._narrowing(examples, "examples")
        return Command([*lines, *more, self._line("search", *words, "--ids", file)])

    def of(self, selection: Selection) -> Command:
        selection = replace(selection.narrowing, edits=())
        if selection.is_search:
            found = self._search(selection)
        else:
            stages = self._stages(selection)
            found = self._analysis(selection) if stages is None else Command(self._narrowing(stages, "rows")[0])
        by_table = self._listing(["--where", f"@{DOWNLOAD}"], "rows")[0]
        return found or Command([by_table], f"First download this selection as {DOWNLOAD}.")
