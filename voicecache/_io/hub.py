"""Model files from Hugging Face, with the telemetry of the libraries involved switched off."""

import os
from pathlib import Path

from voicecache._model.errors import ProviderError


def silence_telemetry() -> None:
    """Call this before importing onnxruntime or huggingface_hub, which read these on import."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def fetch(repository: str, file: str) -> Path:
    """The file in the local cache, downloaded on first use only. This blocks."""
    silence_telemetry()
    from huggingface_hub import (
        get_hf_file_metadata,
        hf_hub_download,
        hf_hub_url,
        try_to_load_from_cache,
    )

    cached = try_to_load_from_cache(repository, file)
    if isinstance(cached, str):
        return Path(cached)
    try:
        # Asked first because it fails at once, where the download retries for half a minute.
        get_hf_file_metadata(hf_hub_url(repository, file), timeout=60)
        return Path(hf_hub_download(repository, file))
    except Exception as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise ProviderError(
            f"could not download {file} from huggingface.co/{repository} ({cause}). "
            "Check the name and the network, or give a folder that holds the model"
        ) from error
