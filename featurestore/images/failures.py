"""Files that could not be read."""

import msgspec

from featurestore.errors import FeaturestoreError


class Failure(msgspec.Struct, frozen=True, order=True):
    id: str
    reason: str


class UnreadableError(FeaturestoreError):
    """The message is the reason, without the file's name."""


def check_pixels(pixels: int, most: int) -> None:
    if pixels > most:
        raise UnreadableError(f"it has more pixels than the limit of {most:,}")
