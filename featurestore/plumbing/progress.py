"""A progress bar with rate and time left, on stderr."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm


def progress_bar(total: int | None, unit: str) -> "tqdm":
    """It appears only once work takes a while, and is sparing where stderr is a log."""
    from tqdm import tqdm  # Most analyses never show a bar.

    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    delay, interval = (1, 0.2) if watched else (10, 10)
    return tqdm(total=total, unit=f" {unit}", delay=delay, mininterval=interval, smoothing=0.1)
