"""What this machine remembers of a source, so that unchanged files need not be read and hashed again.

A memory counts only while the file's inode, size, mtime and ctime, or its ETag, are as they were. Losing it
costs time and nothing else.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec

from featurestore.images.files import SourceFile
from featurestore.keys import derived_key
from featurestore.plumbing import atomic
from featurestore.plumbing.local_cache import cache_file
from featurestore.plumbing.sealing import checksum

_RULES = "2 "
"""Changed whenever the same file would give other rows."""
_CHECKSUM_BYTES = 32


class Row(msgspec.Struct, array_like=True, gc=False):
    """An image that was read, and the name of the source file that it came from. `key` is that of its bytes."""

    file: str
    id: str
    key: bytes
    columns: Mapping[str, str]
    decoding: str

    def vector_keys(self, boxes: Sequence[str]) -> list[bytes]:
        """The key of each box, or without boxes that of the whole image."""
        return [derived_key(self.key, box=box, decoding=self.decoding) for box in boxes or [""]]


Memory = dict[str, tuple[str, list[Row]]]


def recall(source: str, files: Sequence[SourceFile]) -> dict[str, list[Row]]:
    """The rows of each file that is unchanged."""
    memory: Memory = {}
    with suppress(OSError, msgspec.DecodeError):
        data = cache_file("seen", _RULES + source).read_bytes()
        expected, body = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if checksum(body).encode() == expected:
            memory = msgspec.msgpack.decode(body, type=Memory)
    return {f.name: memory[f.name][1] for f in files if f.name in memory and memory[f.name][0] == f.stamp}


def remember(source: str, files: Sequence[SourceFile], rows: Sequence[Row]) -> None:
    memory: Memory = {file.name: (file.stamp, []) for file in files if file.stamp}
    for row in rows:
        if row.file in memory:
            memory[row.file][1].append(row)
    data = msgspec.msgpack.encode(memory)
    with suppress(OSError):
        atomic.write_bytes(cache_file("seen", _RULES + source), checksum(data).encode() + data)
