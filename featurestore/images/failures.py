"""Files that could not be read."""

import msgspec


class Failure(msgspec.Struct, frozen=True, order=True):
    id: str
    reason: str
