"""FAISS, imported only when needed."""

import os
import sys
from typing import Any


def load_faiss() -> Any:
    """On macOS, FAISS and torch each bring an OpenMP runtime, and crash unless FAISS's starts no threads."""
    on_macos = sys.platform == "darwin"
    if on_macos:
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
    import faiss

    if on_macos:
        faiss.omp_set_num_threads(1)
    return faiss
