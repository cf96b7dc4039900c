"""Where the DINOv2 weights come from."""

import hashlib
from os.path import expanduser
from pathlib import Path

from vpr_ros.core.errors import ConfigError

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
FILE = "model.safetensors"


def find_weights(folder: str, download: bool = True) -> Path:
    """The file in `folder`, or else the hub's, which is fetched only if it is not cached."""
    if folder:
        path = Path(expanduser(folder)) / FILE
        if not path.is_file():
            raise ConfigError(f"weights: there is no {FILE} in {folder}")
        return path
    from huggingface_hub import constants, hf_hub_download

    was_disabled = constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return Path(
            hf_hub_download(REPOSITORY, FILE, revision=REVISION, local_files_only=not download)
        )
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        raise ConfigError(
            f"cannot get {REPOSITORY} from huggingface.co ({type(error).__name__}); "
            "on a machine that is offline, set the parameter weights to a folder "
            f"that holds its {FILE}"
        ) from error
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = was_disabled


def file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
