"""Writes the catalogue of models whose texts need no torch, from the installed open_clip. It downloads nothing."""

from pathlib import Path

import msgspec
import open_clip

from featurestore.encoders.clip import catalogue
from featurestore_jobs import checkpoints


def families() -> list[catalogue.Family]:
    found = {}
    for architecture, tag in open_clip.list_pretrained():
        config, pretrained = checkpoints.tagged(architecture, tag)
        if "vision_cfg" not in config or not pretrained.get("hf_hub"):
            continue
        identity = checkpoints.describe(config, pretrained, config["vision_cfg"].get("image_size"))
        if catalogue.is_standard(identity, "text"):
            repo, files = checkpoints.on_hub(pretrained)
            family = found.setdefault(identity, catalogue.Family(identity, {}))
            family.files[f"{architecture}/{tag}"] = f"{repo}/{files[0]}"
    return list(found.values())


if __name__ == "__main__":
    Path(catalogue.__file__).with_suffix(".jsonl").write_bytes(msgspec.json.Encoder().encode_lines(families()))
