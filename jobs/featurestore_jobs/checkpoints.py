"""From a model's name to a loaded open_clip model and its description."""

import dataclasses
import json
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.model import CLIPTextCfg, CLIPVisionCfg

from featurestore.encoders.clip import catalogue, hub
from featurestore.encoders.identity import Identity, Preprocessing, Resize
from featurestore.errors import FeaturestoreError, suggestion
from featurestore.notices import notice

CONFIG = "open_clip_config.json"
_WEIGHTS = (catalogue.WEIGHTS, "open_clip_pytorch_model.bin")
_RESIZES: dict[str, Resize] = {"shortest": "crop", "longest": "pad", "squash": "squash"}
_TOKENIZER_FIELDS = ("hf_tokenizer_name", "tokenizer_kwargs", "tokenizer_mode", "tokenizer_type", "tiktoken_name")
LOCAL = "To use a local checkpoint, pass --model FOLDER (holding open_clip_config.json) or --model ARCH/FILE."


@dataclass(frozen=True)
class Checkpoint:
    """`name` is how a store records it, and `architecture` how open_clip is asked for it."""

    name: str
    architecture: str
    config: dict[str, Any]
    preprocess: dict[str, Any]
    weights: Path


def _fetch(repo: str, files: tuple[str, ...]) -> Path:
    return hub.fetch(repo, files, remedy=LOCAL)


def _described(name: str, architecture: str, config_file: Path, weights: Callable[[], Path]) -> Checkpoint:
    try:
        text = config_file.read_text(encoding="utf-8-sig")
        described = json.loads(text)
        config = open_clip.get_model_config(f"local-dir:{config_file.parent}")
    except (OSError, ValueError) as error:
        raise FeaturestoreError(f"{config_file} can't be read ({error}). {LOCAL}") from error
    if "trust_remote_code" in json.dumps(described):
        raise FeaturestoreError(f"{name} asks to run code of its own, which is refused. Choose another model.")
    return Checkpoint(name, architecture, config, described.get("preprocess_cfg") or {}, weights())


def _weights_in(folder: Path) -> Path:
    files = [folder / name for name in _WEIGHTS if (folder / name).is_file()][:1]
    files = files or [f for f in folder.iterdir() if f.suffix in (".safetensors", ".bin", ".pt", ".pth")]
    if len(files) != 1:
        raise FeaturestoreError(f"{folder} holds {len(files)} weight files. Pass the one that you mean as --model.")
    return files[0]


def tagged(architecture: str, tag: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's config, and what open_clip knows of the tag, which is nothing if there is no such tag."""
    config, pretrained = open_clip.get_model_config(architecture), open_clip.get_pretrained_cfg(architecture, tag)
    # open_clip would build the OpenAI weights with the wrong activation, and only warn.
    if "quick_gelu" in pretrained:
        config["quick_gelu"] = pretrained["quick_gelu"]
    return config, pretrained


def resolve(model: str, *, activation: str | None = None) -> Checkpoint:
    """Find `ARCH/TAG`, `hf-hub:REPO`, a folder, a file beside its config, or `ARCH/FILE`.

    `activation` is the one that a store has recorded, for a name that leaves it open.
    """
    if model.startswith("hf-hub:"):
        repo = model.removeprefix("hf-hub:")
        try:
            return _described(model, model, _fetch(repo, (CONFIG,)), lambda: _fetch(repo, _WEIGHTS))
        except ValueError as error:
            raise FeaturestoreError(f"{model} is not a repository's name: {error}") from error
    if (path := Path(model.removeprefix("local-dir:")).expanduser().absolute()).exists():
        folder = path if path.is_dir() else path.parent
        if not (folder / CONFIG).is_file():
            raise FeaturestoreError(f"Nothing says which architecture {model} has. {LOCAL}")
        weights = path if path.is_file() else _weights_in(folder)
        return _described(str(path), f"local-dir:{folder}", folder / CONFIG, lambda: weights)
    named, _, tag = model.partition("/")
    architecture = named.removesuffix("-gelu")
    if architecture not in open_clip.list_models():
        known = [f"{arch}/{tag}" for arch, tag in open_clip.list_pretrained()]
        raise FeaturestoreError(f"{model} is neither an open_clip model nor a file here. {suggestion(model, known)}")
    config, pretrained = tagged(architecture, tag if named == architecture else "")
    if pretrained:
        return Checkpoint(model, architecture, config, pretrained, _download(model, pretrained))
    if not (path := Path(tag).expanduser().absolute()).is_file():
        tags = open_clip.list_pretrained_tags_by_model(architecture)
        raise FeaturestoreError(f"{architecture} has no tag or file {tag!r}. {suggestion(tag, tags)}")
    if named == architecture and f"{architecture}-quickgelu" in open_clip.list_models():
        if activation != "gelu":
            raise FeaturestoreError(
                f"Nothing says which activation {tag} was trained with, and the wrong one gives wrong vectors. Pass "
                f"--model {architecture}-quickgelu/{tag} for weights that come from OpenAI's, MetaCLIP's or DFN's, "
                f"and else {architecture}-gelu/{tag}."
            )
        notice(f"This store encodes {path.name} with GELU. If it was trained with QuickGELU, make a new store.")
    # Preprocessing belongs to a tag, so a bare file gets what all of its architecture's tags agree on.
    others = [
        open_clip.get_pretrained_cfg(architecture, t) for t in open_clip.list_pretrained_tags_by_model(architecture)
    ]
    agreed = {key: value for key, value in (others or [{}])[0].items() if all(t.get(key) == value for t in others)}
    return Checkpoint(f"{named}/{path}", architecture, config, agreed, path)


def on_hub(pretrained: dict[str, Any]) -> tuple[str, tuple[str, ...]]:
    """A tag's repository, and the files there that may hold its weights."""
    repo, _, file = pretrained["hf_hub"].rpartition("/")
    return repo, (str(Path(file).with_suffix(".safetensors")), file) if file else _WEIGHTS


def _download(model: str, pretrained: dict[str, Any]) -> Path:
    if pretrained.get("hf_hub"):
        return _fetch(*on_hub(pretrained))
    notice(f"Downloading {model}, unless it is here already.")
    try:
        return Path(open_clip.download_pretrained(pretrained))
    except (OSError, RuntimeError) as error:
        raise FeaturestoreError(f"{model} could not be downloaded ({error}). {LOCAL}") from error


class _NoRandomStart(torch.overrides.TorchFunctionMode):
    """Skips drawing random weights, which takes seconds, and which the checkpoint replaces."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_", "trunc_normal_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


@contextmanager
def _quiet() -> Iterator[None]:
    """open_clip warns that a model has no weights, just before it is given them."""
    logger = logging.getLogger("open_clip")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def load_model(checkpoint: Checkpoint) -> torch.nn.Module:
    """In fp32 on the CPU. Weights are read as safetensors or with torch's weights-only reader."""
    if "vision_cfg" not in checkpoint.config:
        raise FeaturestoreError(f"{checkpoint.name} has no image tower. Choose an image and text model.")
    try:
        with tempfile.TemporaryDirectory() as folder, _quiet(), _NoRandomStart():
            Path(folder, CONFIG).write_text(json.dumps({"model_cfg": checkpoint.config}))
            model = open_clip.create_model(f"local-dir:{folder}", load_weights=False, pretrained_text=False)
        open_clip.load_checkpoint(model, str(checkpoint.weights), strict=True, weights_only=True)
    except Exception as error:  # A file of any content can fail in any way.
        cause = " ".join(str(error).split())[:200]
        raise FeaturestoreError(
            f"{checkpoint.weights} doesn't load as {checkpoint.architecture} without running pickled code "
            f"({type(error).__name__}: {cause}). Check the architecture, or save the weights as safetensors."
        ) from error
    return model.eval().requires_grad_(False)


def _settings(config: dict[str, Any], defaults: type) -> dict[str, Any]:
    """What a tower's config says beyond open_clip's defaults, leaving out what can't change a vector."""
    usual = {field.name: field.default for field in dataclasses.fields(defaults)}
    idle = ("timm_model_pretrained", "hf_model_pretrained", "patch_dropout", "timm_drop", "timm_drop_path")
    return {
        name: value
        for name, value in config.items()
        if value != usual.get(name) and name not in (*idle, *_TOKENIZER_FIELDS)
    }


def describe(config: dict[str, Any], given: dict[str, Any], size: int | Sequence[int] | None) -> Identity:
    """All of an identity that doesn't come from the weights. `given` is the checkpoint's preprocessing."""
    text = config.get("text_cfg") or config.get("multimodal_cfg", {})
    preprocess = dataclasses.asdict(open_clip.transform.PreprocessCfg())
    preprocess |= {name: value for name, value in given.items() if value is not None}
    size = size or preprocess["size"]
    towers = {"vision": _settings(config["vision_cfg"], CLIPVisionCfg), "text": _settings(text, CLIPTextCfg)}
    tokenizer = {name: text[name] for name in _TOKENIZER_FIELDS if text.get(name)}
    return Identity(
        width=config["embed_dim"],
        architecture=json.dumps(towers, sort_keys=True),
        activation="quick_gelu" if config.get("quick_gelu") else "gelu",
        weights="",
        preprocessing=Preprocessing(
            size=(size, size) if isinstance(size, int) else (size[0], size[1]),
            resize=_RESIZES[preprocess["resize_mode"]],
            interpolation="bilinear" if preprocess["interpolation"] == "bilinear" else "bicubic",
            mean=tuple(map(float, preprocess["mean"])),
            std=tuple(map(float, preprocess["std"])),
            fill=preprocess["fill_color"],
        ),
        tokenizer=json.dumps(tokenizer, sort_keys=True) if tokenizer else catalogue.CLIP_TOKENIZER,
        logit_scale=1.0,
        precision="fast",
    )
