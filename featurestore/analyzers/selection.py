"""Choosing concepts from a pool, as in the ORCA paper."""

from featurestore.vectors import Indices, Vectors, VectorsLike, blocks, top


def closest_concepts(images: VectorsLike, pool: Vectors, k: int) -> Indices:
    """The k concepts with the highest mean cosine to one class's images, best first."""
    return top(pool @ sum(block.sum(axis=0) for _, block in blocks(images)), k)
