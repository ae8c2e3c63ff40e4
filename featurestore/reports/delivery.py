"""Where a verb's result goes besides its caller: a table, a report, and a notebook's page."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TypeVar

from featurestore.plumbing.text import PathLike
from featurestore.reports.pages import Pictures, write_page
from featurestore.results import Result
from featurestore.tables.outputs import check_report_output, check_table_output, write_table
from featurestore.view.view import View

R = TypeVar("R", bound=Result)


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """`images` is where the pictures are, if their source has moved."""

    out: PathLike | None = None
    report: PathLike | None = None
    images: PathLike | None = None
    truth: PathLike | None = None
    predicted: PathLike | None = None

    def check(
        self,
        inputs: Iterable[object],
        columns: Collection[str],
        *,
        sometimes: Collection[str] = (),
        one_of: Collection[str] = (),
    ) -> None:
        """Refuse, before any work is done, a file that mustn't be replaced."""
        inputs = list(inputs)
        check_table_output(self.out, inputs, always=columns, sometimes=sometimes, one_of=one_of)
        check_report_output(self.report, inputs)

    def deliver(self, result: R, view: View, page: Callable[[R, View, Pictures], str]) -> R:
        whole = View(view.dataset)  # Unlike `view`, it holds no vectors for as long as the result lives.
        pictures = Pictures(self.images, self.truth, self.predicted)
        if self.out:
            write_table(self.out, result.table)
        if self.report:
            write_page(self.report, page(result, whole, pictures))
        return result.shown_as(lambda shown: page(shown, whole, pictures))
