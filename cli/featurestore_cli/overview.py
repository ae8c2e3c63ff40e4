"""The list of commands in `--help`."""

from typing import Any

from typer.core import TyperGroup

JOBS = {
    "Get started": ("demo", "explore"),
    "Bring in images, vectors and labels": ("embed", "import", "annotate", "embed-text", "export"),
    "Find where a model fails": ("evaluate", "explain", "search", "cluster"),
    "Decide what a person should review": ("score", "why", "calibrate", "concepts"),
    "Check data, and gate a release": ("audit", "drift", "compare"),
    "Share a store, and look after it": ("info", "versions", "sync", "serve", "verify", "compact", "settle", "remove"),
}


class GroupedByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """With each command's whole first paragraph, which wraps where Typer's own list would cut it short."""
        width = max(map(len, self.commands))
        for job, names in JOBS.items():
            with formatter.section(job):
                helps = [(self.commands[name].help or "").partition("\n\n")[0] for name in names]
                formatter.write_dl([(name.ljust(width), help) for name, help in zip(names, helps, strict=True)])
