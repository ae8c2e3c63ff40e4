"""The entry point, and the one place where errors become messages."""

import logging
import os
import sys
from typing import Annotated, NoReturn

from typer import Exit, Option, Typer

from featurestore.errors import FeaturestoreError, UsageError
from featurestore_cli import analysis, filling, keeping
from featurestore_cli.terminal import Notices, inert

app = Typer(
    help="Embed images and texts once, then ask when and why a vision model fails.",
    epilog="Example: featurestore demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for commands in (filling, analysis, keeping):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("featurestore"))
        raise Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _fail(message: object, status: int) -> NoReturn:
    print(f"Error: {inert(message)}", file=sys.stderr)
    sys.exit(status)


def run() -> None:
    log = logging.getLogger("featurestore")
    log.handlers, log.propagate = [Notices()], False
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="featurestore")
    except FeaturestoreError as error:
        _fail(error, 2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        _fail(
            f"{error.filename}: {error.strerror}. Put that right and run the command again."
            if error.filename
            else error,
            1,
        )
    except MemoryError:
        _fail("There is not enough memory. Take fewer rows with --where, or use a larger machine.", 1)
    except SystemExit as stop:
        if stop.code == 130:  # Ctrl-C. All is saved by now, and a thread may be deep in a long batch.
            print("Stopped.", file=sys.stderr, flush=True)
            os._exit(130)
        raise
