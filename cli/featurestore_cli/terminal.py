"""Printing. Users' text stays text: no markup is read in it, and no control character reaches the terminal."""

import json
import logging
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_NOTICES_KEPT = 100
_PIPED_WIDTH = 200


def inert(text: object) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: str = "") -> None:
    print(inert(text))


def say_some(lines: Sequence[str], most: int = 20) -> None:
    for line in lines[:most]:
        say(f"  {line}")
    if len(lines) > most:
        say(f"  … and {len(lines) - most:,} more, which --json lists.")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, words: int = 1) -> None:
    """The first `words` columns are aligned left, and the rest right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at, heading in enumerate(headings):
        drawn.add_column(Text(heading), justify="left" if at < words else "right", overflow="fold")
    for row in rows:
        drawn.add_row(*(Text(f"{cell:,}" if type(cell) is int else inert(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH).print(drawn)


def finish(result: Any, as_json: bool, show: Callable[[Any], None], *written: object) -> None:
    if as_json:
        print(json.dumps(result.to_dict()))
        return
    show(result)
    for file in filter(None, written):
        say(f"Wrote {file}")


def announce(url: str, as_json: bool, message: str) -> None:
    """For a command that goes on running once it listens."""
    print(json.dumps({"url": url}) if as_json else message, flush=True)


class Notices(logging.Handler):
    """Prints each notice at once, and keeps it for the JSON of a command that then fails."""

    def __init__(self) -> None:
        super().__init__()
        self.given: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.given.append(record.getMessage())
        del self.given[:-_NOTICES_KEPT]
        print(inert(record.getMessage()), file=sys.stderr)
