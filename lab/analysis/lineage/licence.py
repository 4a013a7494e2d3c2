"""A starting model's licence, as its own model card states it."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.repocard import metadata_load
from yaml import YAMLError


def licence_of(model: str, commit: str | None = None) -> str | None:
    """Of a folder or a hub id. None if its card names none, or cannot be had."""
    try:
        is_folder = Path(model).is_absolute()
        file = Path(model, "README.md") if is_folder else hf_hub_download(model, "README.md", revision=commit)
        stated = metadata_load(file) or {}
    except (OSError, ValueError, HfHubHTTPError, YAMLError):
        return None
    name = stated.get("license_name") or stated.get("license")
    return (", ".join(map(str, name)) if isinstance(name, list) else str(name)) if name else None
