"""From a segmenter's or detector's raw output to a predictions table."""
