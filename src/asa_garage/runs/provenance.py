"""The versions and numerical settings that a run must share with another to repeat it exactly."""

import os
import platform
from importlib import metadata
from typing import Any

from asa_garage.storage.archive import FORMAT_VERSION

_RECORDED_DISTRIBUTIONS = ("asa-garage", "tensorflow", "numpy", "numba", "gymnasium")


def get_provenance() -> dict[str, Any]:
    """Return the `versions` and `numerics` entries of `summary.json` for this process."""
    versions = {name: metadata.version(name) for name in _RECORDED_DISTRIBUTIONS}
    return {
        "versions": {**versions, "python": platform.python_version(), "format": FORMAT_VERSION},
        "numerics": {"threads": 1, "onednn": os.environ.get("TF_ENABLE_ONEDNN_OPTS")},
    }
