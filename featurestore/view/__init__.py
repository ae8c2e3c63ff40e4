"""Some rows of one dataset version, with their columns, vectors, pictures and neighbours."""
