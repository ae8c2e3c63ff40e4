"""The entry point, and the one place where errors become messages."""

import atexit
import gc
import json
import logging
import os
import sys
import warnings
from typing import Annotated, NoReturn

from typer import Exit, Option, Typer, TyperException

from featurestore.errors import FeaturestoreError, UsageError
from featurestore_cli import analysis, checks, embedding, evaluation, exploring, upkeep
from featurestore_cli.overview import GroupedByJob
from featurestore_cli.terminal import Notices, inert

_INTERRUPTED = 130
_OBJECTS_A_COLLECTION = 200_000

app = Typer(
    cls=GroupedByJob,
    help="Embed images and texts once, then ask when and why a vision model fails.",
    epilog="Example: featurestore demo",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for commands in (embedding, evaluation, analysis, exploring, checks, upkeep):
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


def _run_command() -> tuple[int, str | None]:
    """The exit status, and the error if there is one."""
    try:
        return app(prog_name="featurestore", standalone_mode=False) or 0, None
    except TyperException as error:  # The command line itself is wrong.
        return 2, error.format_message()
    except FeaturestoreError as error:
        return 2 if isinstance(error, UsageError) else 1, str(error)
    except OSError as error:
        named = f"{error.filename}: {error.strerror}. Put that right and run the command again."
        return 1, named if error.filename else str(error)
    except MemoryError:
        return 1, "There is not enough memory. Take fewer rows with --where, or use a larger machine."


def run() -> NoReturn:
    # Collecting the libraries' objects, as they load and at the end, would take a tenth of a quick command's time.
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)
    notices, log = Notices(), logging.getLogger("featurestore")
    log.handlers, log.propagate = [notices], False
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.filterwarnings("ignore", module=r"PIL\.")  # They name no file, and an unreadable one is listed anyway.
    logging.getLogger("tifffile").disabled = True
    if len(sys.argv) == 1:
        sys.argv.append("--help")

    def report(error: str, prefix: str = "Error: ") -> None:
        print(f"{prefix}{inert(error)}", file=sys.stderr, flush=True)
        if "--json" in sys.argv:
            print(json.dumps({"error": error, "notices": notices.given}), flush=True)

    try:
        status, error = _run_command()
    except Exception as unexpected:
        report(f"{type(unexpected).__name__}: {unexpected}")
        raise
    if status == _INTERRUPTED:  # All is saved by now, and a thread may be deep in a long batch.
        report("Stopped.", prefix="")
        os._exit(status)
    if error:
        report(error)
    sys.exit(status)
