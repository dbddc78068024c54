"""User-facing exceptions and warnings."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

_SUGGESTION_MIN_SIMILARITY = 0.75
#: Lets Python's default filter show each distinct warning once.
_WARNING_REGISTRY: dict[Any, Any] = {}


class AsaError(Exception):
    """Invalid input. The CLI prints the message without a traceback.

    Args:
        message: Names the parameter, its value and the fix. Line breaks become spaces, since it
            may quote user text or an array.
    """

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))


class RestoreError(AsaError):
    """A saved state cannot be restored, or was restored incorrectly. Training can continue."""


class TaskChangedError(AsaError):
    """A task differs from the one in a snapshot, but is compatible if the user accepts that."""


class TaskWarning(UserWarning):
    """A property of a task that affects its results but does not stop a run."""


class UserCodeError(Exception):
    """A user's environment or skill raised an exception, which is the `__cause__`.

    Args:
        component: The name of the code that raised, such as "Skill 'left'".
        error: The exception, or its description if it was raised in another process.
    """

    def __init__(self, component: str, error: BaseException | str) -> None:
        self.component = component
        self.detail = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
        super().__init__(component, self.detail)

    def __str__(self) -> str:
        return f"{self.component} raised {self.detail}"


def emit_task_warning(message: str) -> None:
    """Emit a one-line `TaskWarning` with no source line. Python's warning filters apply."""
    warnings.warn_explicit(message, TaskWarning, "asa-garage", 0, registry=_WARNING_REGISTRY)


def make_unknown_name_error(kind: str, name: str, choices: Iterable[str]) -> AsaError:
    """Build the error for a name that is not one of `choices`.

    Args:
        kind: What the name identifies, such as "method".
        name: The invalid name.
        choices: The valid names.

    Returns:
        An error that suggests the closest choice, or lists all choices if none is close.
    """
    choices = list(choices)
    matches = get_close_matches(name.lower(), choices, n=1, cutoff=_SUGGESTION_MIN_SIMILARITY)
    hint = f"Did you mean {matches[0]!r}?" if matches else f"Choose from: {', '.join(choices)}."
    return AsaError(f"Unknown {kind} {name!r}. {hint}")
