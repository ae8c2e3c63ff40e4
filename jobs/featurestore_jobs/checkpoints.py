"""From a model's name to a loaded open_clip model, its tokenizer and its identity."""

import dataclasses
import hashlib
import json
import logging
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import huggingface_hub.errors
import open_clip
import torch
from open_clip.model import CLIPTextCfg, CLIPVisionCfg

from featurestore.encoders.identity import Identity, Precision, Preprocessing, Resize
from featurestore.errors import FeaturestoreError, suggestion
from featurestore.notices import notice

_CONFIG = "open_clip_config.json"
_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_RESIZES: dict[str, Resize] = {"shortest": "crop", "longest": "pad", "squash": "squash"}
_TOKENIZER_FIELDS = ("hf_tokenizer_name", "tokenizer_kwargs", "tokenizer_mode", "tokenizer_type", "tiktoken_name")
_VOCABULARIES = ("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "sentencepiece.bpe.model", "tokenizer.model")
_LOCAL = "To use a local checkpoint, pass --model FOLDER (holding open_clip_config.json) or --model ARCH/FILE."


@dataclass(frozen=True)
class Checkpoint:
    """`name` is how a store records it, and `architecture` how open_clip is asked for it."""

    name: str
    architecture: str
    config: dict[str, Any]
    preprocess: dict[str, Any]
    weights: Path


def _fetch(repo: str, files: tuple[str, ...]) -> Path:
    """The first of these files that a hub repository has. A copy on disk spares the network."""
    for file in files:
        if isinstance(path := huggingface_hub.try_to_load_from_cache(repo, file), str):
            return Path(path)
    notice(f"Downloading {files[0]} from the Hugging Face hub ({repo}). It is kept for next time.")
    causes = []
    for file in files:
        try:
            return Path(huggingface_hub.hf_hub_download(repo, file))
        except Exception as error:  # The hub client's errors share no base class.
            causes.append(type(error).__name__)
    raise FeaturestoreError(f"{repo} could not be downloaded ({causes[0]}). {_LOCAL}")


def _described(name: str, architecture: str, config_file: Path, weights: Callable[[], Path]) -> Checkpoint:
    try:
        text = config_file.read_text(encoding="utf-8-sig")
        described = json.loads(text)
        config = open_clip.get_model_config(f"local-dir:{config_file.parent}")
    except (OSError, ValueError) as error:
        raise FeaturestoreError(f"{config_file} can't be read ({error}). {_LOCAL}") from error
    if "trust_remote_code" in json.dumps(described):
        raise FeaturestoreError(f"{name} asks to run code of its own, which is refused. Choose another model.")
    return Checkpoint(name, architecture, config, described.get("preprocess_cfg") or {}, weights())


def _weights_in(folder: Path) -> Path:
    files = [folder / name for name in _WEIGHTS if (folder / name).is_file()][:1]
    files = files or [f for f in folder.iterdir() if f.suffix in (".safetensors", ".bin", ".pt", ".pth")]
    if len(files) != 1:
        raise FeaturestoreError(f"{folder} holds {len(files)} weight files. Pass the one that you mean as --model.")
    return files[0]


def resolve(model: str, *, activation: str | None = None) -> Checkpoint:
    """Find `ARCH/TAG`, `hf-hub:REPO`, a folder, a file beside its config, or `ARCH/FILE`.

    `activation` is the one that a store has recorded, for a name that leaves it open.
    """
    if model.startswith("hf-hub:"):
        repo = model.removeprefix("hf-hub:")
        try:
            return _described(model, model, _fetch(repo, (_CONFIG,)), lambda: _fetch(repo, _WEIGHTS))
        except ValueError as error:
            raise FeaturestoreError(f"{model} is not a repository's name: {error}") from error
    if (path := Path(model.removeprefix("local-dir:")).expanduser().absolute()).exists():
        folder = path if path.is_dir() else path.parent
        if not (folder / _CONFIG).is_file():
            raise FeaturestoreError(f"Nothing says which architecture {model} has. {_LOCAL}")
        weights = path if path.is_file() else _weights_in(folder)
        return _described(str(path), f"local-dir:{folder}", folder / _CONFIG, lambda: weights)
    named, _, tag = model.partition("/")
    architecture = named.removesuffix("-gelu")
    if architecture not in open_clip.list_models():
        known = [f"{arch}/{tag}" for arch, tag in open_clip.list_pretrained()]
        raise FeaturestoreError(f"{model} is neither an open_clip model nor a file here. {suggestion(model, known)}")
    config = open_clip.get_model_config(architecture)
    if named == architecture and (pretrained := open_clip.get_pretrained_cfg(architecture, tag)):
        # open_clip would build the OpenAI weights with the wrong activation, and only warn.
        config["quick_gelu"] = pretrained.get("quick_gelu", config.get("quick_gelu", False))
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
    tagged = [
        open_clip.get_pretrained_cfg(architecture, t) for t in open_clip.list_pretrained_tags_by_model(architecture)
    ]
    agreed = {key: value for key, value in (tagged or [{}])[0].items() if all(t.get(key) == value for t in tagged)}
    return Checkpoint(f"{named}/{path}", architecture, config, agreed, path)


def _download(model: str, pretrained: dict[str, Any]) -> Path:
    repo, _, file = pretrained.get("hf_hub", "").rpartition("/")
    if repo:
        return _fetch(repo, (str(Path(file).with_suffix(".safetensors")), file) if file else _WEIGHTS)
    notice(f"Downloading {model}, unless it is here already.")
    try:
        return Path(open_clip.download_pretrained(pretrained))
    except (OSError, RuntimeError) as error:
        raise FeaturestoreError(f"{model} could not be downloaded ({error}). {_LOCAL}") from error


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
            Path(folder, _CONFIG).write_text(json.dumps({"model_cfg": checkpoint.config}))
            model = open_clip.create_model(f"local-dir:{folder}", load_weights=False, pretrained_text=False)
        open_clip.load_checkpoint(model, str(checkpoint.weights), strict=True, weights_only=True)
    except Exception as error:  # A file of any content can fail in any way.
        cause = " ".join(str(error).split())[:200]
        raise FeaturestoreError(
            f"{checkpoint.weights} doesn't load as {checkpoint.architecture} without running pickled code "
            f"({type(error).__name__}: {cause}). Check the architecture, or save the weights as safetensors."
        ) from error
    return model.eval().requires_grad_(False)


def _optional(repo: str, file: str) -> Path | None:
    """None only where the hub says that the repository lacks the file."""
    known = huggingface_hub.try_to_load_from_cache(repo, file)
    if known is not None:
        return Path(known) if isinstance(known, str) else None
    notice(f"Downloading a tokenizer from the Hugging Face hub ({repo}). It is kept for next time.")
    try:
        return Path(huggingface_hub.hf_hub_download(repo, file))
    except Exception as error:  # The hub client's errors share no base class.
        offline = isinstance(error, huggingface_hub.errors.LocalEntryNotFoundError)
        if isinstance(error, huggingface_hub.errors.EntryNotFoundError) and not offline:
            return None
        raise FeaturestoreError(f"{repo} could not be downloaded ({type(error).__name__}). {_LOCAL}") from error


def _tokenizer_folder(repo: str) -> Path:
    """A tokenizer is one file or an older vocabulary, and its class is named by its own config or by the model's."""
    files = [_optional(repo, "tokenizer.json")]
    if not files[0]:
        files = [_optional(repo, file) for file in (*_VOCABULARIES, "added_tokens.json", "special_tokens_map.json")]
    found = [file for file in files if file]
    if not found:
        raise FeaturestoreError(f"{repo} holds no tokenizer. {_LOCAL}")
    config = _optional(repo, "tokenizer_config.json")
    if not config or "tokenizer_class" not in config.read_text(encoding="utf-8"):
        _optional(repo, "config.json")
    return found[0].parent


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    text = checkpoint.config.get("text_cfg", {})
    if not (repo := text.get("hf_tokenizer_name")):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, _CONFIG).write_text(json.dumps({"model_cfg": checkpoint.config}))
            plain = "siglip" not in checkpoint.architecture.lower() and "tiktoken_bpe_path" not in text
            return open_clip.get_tokenizer(f"local-dir:{folder}" if plain else checkpoint.architecture)
    folder = checkpoint.architecture.removeprefix("local-dir:")
    source = folder if Path(folder, "tokenizer_config.json").is_file() else repo
    if source == repo and not text.get("hf_model_name"):
        # Such a repository may hold no transformers model, whose config the hub would be asked for in vain.
        source = str(_tokenizer_folder(repo))
    try:
        return open_clip.tokenizer.HFTokenizer(
            source,
            context_length=text.get("context_length", open_clip.tokenizer.DEFAULT_CONTEXT_LENGTH),
            tokenizer_mode=text.get("tokenizer_mode"),
            **text.get("tokenizer_kwargs", {}),
            trust_remote_code=False,
        )
    except (OSError, ValueError, ImportError) as error:
        raise FeaturestoreError(f"The tokenizer {repo} could not be loaded ({error}). {_LOCAL}") from error


def _weights_hash(model: torch.nn.Module) -> str:
    """Of the values in fp32 under their names, so that the file's format doesn't matter."""

    def digest(named: tuple[str, torch.Tensor]) -> bytes:
        values = named[1].float().contiguous().numpy().reshape(-1)
        return named[0].removeprefix("text.").encode() + hashlib.sha256(values.data).digest()

    tensors = [(name, tensor) for name, tensor in model.state_dict().items() if tensor.is_floating_point()]
    with ThreadPoolExecutor(4) as pool:
        return hashlib.sha256(b"".join(sorted(pool.map(digest, tensors)))).hexdigest()


def _settings(config: dict[str, Any], defaults: type) -> dict[str, Any]:
    """What a tower's config says beyond open_clip's defaults, leaving out what can't change a vector."""
    usual = {field.name: field.default for field in dataclasses.fields(defaults)}
    idle = ("timm_model_pretrained", "hf_model_pretrained", "patch_dropout", "timm_drop", "timm_drop_path")
    return {
        name: value
        for name, value in config.items()
        if value != usual.get(name) and name not in (*idle, *_TOKENIZER_FIELDS)
    }


def identify(checkpoint: Checkpoint, model: Any, *, precision: Precision, resize: Resize | None) -> Identity:
    config = checkpoint.config
    text = config.get("text_cfg") or config.get("multimodal_cfg", {})
    preprocess = dataclasses.asdict(open_clip.transform.PreprocessCfg())
    preprocess |= {name: value for name, value in checkpoint.preprocess.items() if value is not None}
    size = getattr(model.visual, "image_size", preprocess["size"])
    towers = {"vision": _settings(config["vision_cfg"], CLIPVisionCfg), "text": _settings(text, CLIPTextCfg)}
    tokenizer = {name: text[name] for name in _TOKENIZER_FIELDS if text.get(name)}
    return Identity(
        width=config["embed_dim"],
        architecture=json.dumps(towers, sort_keys=True),
        activation="quick_gelu" if config.get("quick_gelu") else "gelu",
        weights=_weights_hash(model),
        preprocessing=Preprocessing(
            size=(size, size) if isinstance(size, int) else (size[0], size[1]),
            resize=resize or _RESIZES[preprocess["resize_mode"]],
            interpolation="bilinear" if preprocess["interpolation"] == "bilinear" else "bicubic",
            mean=tuple(map(float, preprocess["mean"])),
            std=tuple(map(float, preprocess["std"])),
            fill=preprocess["fill_color"],
        ),
        tokenizer=json.dumps(tokenizer, sort_keys=True) if tokenizer else "clip-bpe",
        logit_scale=round(float(model.logit_scale.double().exp()), 3),
        precision=precision,
    )
