"""The usual names of the splits of a dataset."""

import re

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "val")
_SPLITS |= {"pred": "test"}


def splits_in(name: str) -> set[str]:
    """The splits that a name such as `val2017` or `x_train` speaks of."""
    return {
        _SPLITS[word] for word in re.findall("[a-z]+", re.sub("(?<=[a-z])[AB]$", "", name).lower()) if word in _SPLITS
    }
