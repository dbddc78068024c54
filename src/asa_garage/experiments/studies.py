"""The registry of the studies that `asa reproduce` runs."""

from asa_garage.core.errors import make_unknown_name_error
from asa_garage.experiments import habs, public, thesis, transfer
from asa_garage.experiments.study import Study

STUDIES: dict[str, Study] = {
    "overall": thesis.OVERALL,
    "skill-quality": thesis.SKILL_QUALITY,
    "integration": thesis.INTEGRATION,
    "baselines": thesis.BASELINES,
    "habs-advantage": habs.ADVANTAGE,
    "habs-dqn": habs.DQN,
    "habs-large": habs.LARGE,
    "public-skills": public.SKILLS_STUDY,
    "public-search": public.SEARCH_STUDY,
    "public-transfer": transfer.TRANSFER,
}
STUDY_GROUPS = {
    "public": ("public-skills", "public-search", "public-transfer"),
    "thesis": ("overall", "skill-quality", "integration"),
    "habs": ("habs-advantage", "habs-dqn", "habs-large"),
}


def find_studies(experiment: str) -> list[Study]:
    """Return the study or the group of studies named `experiment`, ignoring case.

    Raises:
        AsaError: If the name is in neither `STUDIES` nor `STUDY_GROUPS`.
    """
    name = experiment.strip().lower().replace("_", "-")
    if name not in STUDIES | STUDY_GROUPS:
        raise make_unknown_name_error("experiment", experiment, [*STUDY_GROUPS, *STUDIES])
    return [STUDIES[member] for member in STUDY_GROUPS.get(name, [name])]
