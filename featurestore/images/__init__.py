"""Finding, reading and decoding users' images."""
