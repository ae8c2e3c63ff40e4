"""The `featurestore` command: each command parses, calls the library and prints."""
