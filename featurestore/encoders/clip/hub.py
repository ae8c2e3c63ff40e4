"""Files from the Hugging Face hub."""

from pathlib import Path

from featurestore.encoders.identity import NoEncoderError
from featurestore.notices import notice


def fetch(repo: str, files: tuple[str, ...], *, remedy: str = "") -> Path:
    """The first of these files that a repository has. A copy on disk spares the network."""
    import huggingface_hub

    known = {file: huggingface_hub.try_to_load_from_cache(repo, file) for file in files}
    for path in known.values():
        if isinstance(path, str):
            return Path(path)
    if None not in known.values():  # The cache remembers which files a repository lacks.
        raise NoEncoderError(f"{repo} has no {files[0]}. {remedy}".strip())
    notice(f"Downloading {files[0]} from the Hugging Face hub ({repo}). It is kept for next time.")
    causes = []
    for file in files:
        try:
            return Path(huggingface_hub.hf_hub_download(repo, file))
        except Exception as error:  # The hub client's errors share no base class.
            causes.append(type(error).__name__)
    raise NoEncoderError(f"{repo} could not be downloaded ({causes[0]}). {remedy}".strip())
