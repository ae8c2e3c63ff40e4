"""The HTTP service: an embedding cache, search, and read access to a store."""
