"""open_clip's standard transformers, as far as they can be had without torch."""
