"""The names that `--method` takes, each with its default settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from asa_garage.algos.habs.variants import VARIANTS
from asa_garage.algos.habs.views import make_absolute_frames
from asa_garage.learners.settings import STANDARD_TRPO_SETTINGS


@dataclass(frozen=True)
class MethodDefaults:
    """The default settings of a method, and how they are applied."""

    #: Laid out as in `config.toml`.
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: If False, the method takes primitive actions in `env.batch.env`, and ignores any skills.
    uses_skills: bool = True
    #: If True, `settings` override the user's, which a sweep shares among all its methods.
    is_control: bool = False


FLAT_VALUE_DEFAULTS: dict[str, dict[str, Any]] = {
    "dqn": {"iterations": 100, "batch_size": 1000, "value": {"final_exploration": 0.6}},
    "advantage": {
        "iterations": 100,
        "batch_size": 1000,
        "value": {"discount": 0.9, "final_exploration": 0.3},
    },
}
_RELATIVE_HABS_SETTINGS: dict[str, Any] = {"iterations": 40, "batch_size": 1000}
# Subpolicies that observe absolute positions must learn each abstract state separately, with value
# discontinuities at its borders. They need more exploration, updates and basis functions.
_ABSOLUTE_HABS_SETTINGS: dict[str, Any] = {
    "iterations": 100,
    "batch_size": 1000,
    "habs.sub": {
        "final_exploration": 0.15,
        "exploration_steps": 5000,
        "update_every": 1,
        "learning_rate": 1e-3,
        "capacity": 5000,
        "centres": 900,
        "width": 0.4,
        "step_size": 0.5,
    },
}
HABS_DEFAULTS = {
    name: _ABSOLUTE_HABS_SETTINGS
    if variant.frames is make_absolute_frames
    else _RELATIVE_HABS_SETTINGS
    for name, variant in VARIANTS.items()
}
# The step-size limits and bonuses that suit a policy over skills slow one over primitive actions.
_FLAT_TRPO_SETTINGS = STANDARD_TRPO_SETTINGS | {
    "max_kl_step": 0.02,
    "entropy": 0.01,
    "fine_control": True,
}

METHODS = {
    "asa": MethodDefaults(),
    "base": MethodDefaults({"asa": {"trigger": "never", "search": False}}, is_control=True),
    "search": MethodDefaults({"asa": {"trigger": "never"}}, is_control=True),
    "macro": MethodDefaults({"asa": {"search": False}}),
    "ideal": MethodDefaults({"asa": {"max_skills": 1, "probation": 0, "search": False}}),
    "bad": MethodDefaults({"asa": {"max_skills": 1, "search": False}}),
    "flat": MethodDefaults({"batch_size": 12_500, "top": _FLAT_TRPO_SETTINGS}, uses_skills=False),
    "hippo": MethodDefaults({"batch_size": 12_500}, uses_skills=False),
    **{
        name: MethodDefaults(settings, uses_skills=False)
        for name, settings in (FLAT_VALUE_DEFAULTS | HABS_DEFAULTS).items()
    },
}
