"""A writer for the tests to start, kill and race: `writer.py STORE SOURCE NAME [STEP]`.

With STEP, it dies without cleaning up just before that call that makes a file durable or visible.
"""

import itertools
import os
import sys

import featurestore as fs
from fakes import ColourEncoder
from featurestore_jobs.pipeline import extraction


def die_at(step):
    calls = itertools.count(1)

    def fatal(call):
        return lambda *arguments: os._exit(9) if next(calls) == step else call(*arguments)

    os.fsync, os.replace = fatal(os.fsync), fatal(os.replace)


def main(address, source, name, step=0):
    extraction.FLUSH_SECONDS = 0
    if step:
        die_at(int(step))
    fs.embed(fs.Store(address, encoder=ColourEncoder()), source, name=name, append=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
