"""Process-wide setup that must run before TensorFlow is imported."""

import os
from importlib import metadata

from asa_garage.core.errors import AsaError


def set_default_environment() -> None:
    """Set TensorFlow's environment variables, unless the user has set them."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # garage needs Keras 2. Setting this early also stops TensorFlow from importing Keras 3.
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    # Otherwise the first session in a process would fix the thread count of all later sessions.
    os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "1")
    # oneDNN's summation order depends on the CPU, and it is slower on networks this small.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def check_bundled_garage() -> None:
    """Check that no other distribution provides the `garage` package.

    Raises:
        AsaError: If garage is installed separately from the bundled copy.
    """
    if next(iter(metadata.distributions(name="garage")), None) is not None:
        raise AsaError(
            "garage is installed separately, and conflicts with the copy that asa-garage bundles. "
            "Run `pip uninstall garage`, then reinstall asa-garage with --force-reinstall."
        )
