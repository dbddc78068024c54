"""The replaceable parts of ASA, and the built-in ones that settings select."""

from dataclasses import dataclass
from typing import Self

from asa_garage.acquisition.integration import SCHEMES, Integrator
from asa_garage.acquisition.probation import ControlBranchTest, Probation
from asa_garage.acquisition.proposers.scores import Score, make_score
from asa_garage.acquisition.settings import ASASettings, SkillSettings
from asa_garage.acquisition.training.context import SkillTrainer
from asa_garage.acquisition.training.selection import SelectingTrainer
from asa_garage.acquisition.training.thesis.trainer import ThesisTrainer
from asa_garage.acquisition.triggers import AtIterations, Never, Plateau, ScoreJump, Trigger


@dataclass(frozen=True)
class Parts:
    """The components that the keyword arguments of `ASA` can replace."""

    score: Score
    trigger: Trigger
    skill_trainer: SkillTrainer
    integrator: Integrator
    #: None keeps every skill that is added.
    probation: Probation | None

    @classmethod
    def from_settings(cls, settings: ASASettings, skill_settings: SkillSettings) -> Self:
        """Return the built-in parts that the settings select."""
        triggers: dict[str, Trigger] = {
            "plateau": Plateau(),
            "fixed": AtIterations(settings.trigger_at),
            "jump": ScoreJump(),
            "never": Never(),
        }
        trainer_class = ThesisTrainer if skill_settings.trainer == "thesis" else SelectingTrainer
        return cls(
            score=make_score(settings),
            trigger=triggers[settings.trigger],
            skill_trainer=trainer_class(skill_settings),
            integrator=SCHEMES[settings.integration],
            probation=ControlBranchTest(settings.probation) if settings.probation else None,
        )
