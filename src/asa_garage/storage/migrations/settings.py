"""The values that runs had for settings which did not exist when they were stored."""

from typing import Any

#: By group, the settings whose default would change how such a run observes its task.
_FORMER_VALUES: dict[str, dict[str, Any]] = {
    "objective": {"observe_text": False},
    "top": {"encoder": "mlp"},
}


def find_implied_settings(stored: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return, by group, the former value of each such setting that the nested `stored` lacks."""
    return {
        group: {name: value for name, value in values.items() if name not in stored.get(group, {})}
        for group, values in _FORMER_VALUES.items()
        if isinstance(stored.get(group, {}), dict)
    }
