"""Write commands.md from each command's --help."""

from pathlib import Path

from typer.main import get_command
from typer.testing import CliRunner

from featurestore_cli.main import app

INTRODUCTION = """# Commands

Every command takes `--json`, and then prints one JSON object. Progress, notices and errors go to stderr. The exit
status is 0 when done, 1 on failure, 2 on wrong usage and 130 after Ctrl-C. This page is made from `--help`.
"""


def commands(group=None, above=()):
    for name, command in (group or get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*above, name))
        else:
            yield (*above, name), command


if __name__ == "__main__":
    page = INTRODUCTION
    for words, _ in commands():
        shown = CliRunner().invoke(app, [*words, "--help"], prog_name="featurestore", terminal_width=118).output
        page += f"\n## {' '.join(words)}\n\n```text\n{shown}```\n"
    Path(__file__).with_name("commands.md").write_text(page, encoding="utf-8")
