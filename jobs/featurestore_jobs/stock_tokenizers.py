"""The tokenizers of models whose text tower isn't standard."""

import json
import tempfile
from pathlib import Path
from typing import Any

import huggingface_hub
import huggingface_hub.errors
import open_clip

from featurestore.errors import FeaturestoreError
from featurestore.notices import notice
from featurestore_jobs.checkpoints import CONFIG, LOCAL, Checkpoint

_VOCABULARIES = ("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "sentencepiece.bpe.model", "tokenizer.model")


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
        raise FeaturestoreError(f"{repo} could not be downloaded ({type(error).__name__}). {LOCAL}") from error


def _tokenizer_folder(repo: str) -> Path:
    """A tokenizer is one file or an older vocabulary, and its class is named by its own config or by the model's."""
    files = [_optional(repo, "tokenizer.json")]
    if not files[0]:
        files = [_optional(repo, file) for file in (*_VOCABULARIES, "added_tokens.json", "special_tokens_map.json")]
    found = [file for file in files if file]
    if not found:
        raise FeaturestoreError(f"{repo} holds no tokenizer. {LOCAL}")
    config = _optional(repo, "tokenizer_config.json")
    if not config or "tokenizer_class" not in config.read_text(encoding="utf-8"):
        _optional(repo, "config.json")
    return found[0].parent


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    text = checkpoint.config.get("text_cfg", {})
    if not (repo := text.get("hf_tokenizer_name")):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, CONFIG).write_text(json.dumps({"model_cfg": checkpoint.config}))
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
        raise FeaturestoreError(f"The tokenizer {repo} could not be loaded ({error}). {LOCAL}") from error
