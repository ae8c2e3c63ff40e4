"""Functions from arrays to frozen results. They know nothing of stores, files or terminals."""
