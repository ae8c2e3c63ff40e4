"""The one place where the library reaches for `featurestore_jobs`. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from featurestore_jobs.clip_encoder import ClipEncoder as ClipEncoder
    from featurestore_jobs.explorer.server import run_explorer as run_explorer
    from featurestore_jobs.explorer.session import Inputs as Inputs
    from featurestore_jobs.pipeline.extraction import Job as Job
    from featurestore_jobs.pipeline.extraction import extract as extract
    from featurestore_jobs.ray_extraction import extract_on_ray as extract_on_ray
    from featurestore_jobs.service.server import run_service as run_service
else:
    _MODULES = {
        "ClipEncoder": "clip_encoder",
        "Job": "pipeline.extraction",
        "extract": "pipeline.extraction",
        "extract_on_ray": "ray_extraction",
        "Inputs": "explorer.session",
        "run_explorer": "explorer.server",
        "run_service": "service.server",
    }

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"featurestore_jobs.{_MODULES[name]}"), name)
