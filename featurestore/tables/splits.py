"""The usual names of the splits of a dataset."""

import re

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "pred"), "test"),
}


def splits_in(name: str) -> set[str]:
    """The splits that a name such as `val2017` or `x_train` speaks of."""
    without_side = re.sub("(?<=[a-z])[AB]$", "", name)  # As in trainA and trainB.
    words = re.findall("[a-z]+", without_side.lower())
    return {_SPLITS[word] for word in words if word in _SPLITS}
