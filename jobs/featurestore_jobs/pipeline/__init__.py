"""From a source's files to cached vectors. Only `resizing.py` imports torch, and never in a decoding process."""
