"""The store: a cache of vectors and versioned datasets, on any of four back ends."""
